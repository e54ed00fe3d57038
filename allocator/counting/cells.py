"""The last step alone, for units whose totals are already known."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from allocator.counting.by_phase import counts_of_one
from allocator.counting.duck.statements import Connection, connect, query, run
from allocator.stats.counts import Counts

# DuckDB hands out work a batch at a time.
_ROWS_AT_ONCE = 1 << 17


class UnitTotals(NamedTuple):
    """One metric's, with an item for each unit."""

    total: ArrayLike
    per: ArrayLike | None = None  # a ratio's denominator
    before: ArrayLike | None = None
    per_before: ArrayLike | None = None


class Segments(NamedTuple):
    dimension: str  # the values of `day` are never folded
    values: Sequence[str]
    codes: ArrayLike  # each unit's place in `values`
    merges_epochs: bool = False  # as the service does for a bandit, whose epochs must then have its numbers


class Users(NamedTuple):
    """For units of which one user may have many."""

    codes: ArrayLike
    propensities: ArrayLike


@dataclass(frozen=True)
class UnitColumns:
    """Each array has an item for each unit."""

    slots: ArrayLike  # the control's is 0
    metrics: Sequence[UnitTotals]
    epochs: ArrayLike | None = None
    groups: ArrayLike | None = None  # of `Group`; by default all are compared
    segments: Segments | None = None
    users: Users | None = None
    enrolled_at: ArrayLike | None = None  # on any scale from 0 up
    covers_from: Mapping[int, int] = field(default_factory=dict)  # by late metric, on that scale
    sized: Collection[int] = ()  # the metrics that are judged on capped totals


def count_cells(units: UnitColumns) -> Counts:
    with closing(_connect(units.segments)) as connection:
        _lend_units(connection, units)
        run(connection, "files/units", "rules/cells")
        if units.users:
            run(connection, "rules/user_totals", "files/users", "rules/user_cells", "files/cells_with_users")
        else:
            run(connection, "files/cells")
        return counts_of_one(len(units.metrics), query(connection, "rules/fold"))


def count_conversions(rows: UnitColumns, users: ArrayLike, converted: ArrayLike) -> Counts:
    """For rows that each stand for many users, and have no metrics of their own."""
    with closing(_connect(rows.segments)) as connection:
        _lend(connection, "counted", _places(rows), {"users": users, "converted": converted})
        return counts_of_one(1, query(run(connection, "files/counts"), "rules/fold"))


def _connect(segments: Segments | None) -> Connection:
    values = segments.values if segments else [""]
    profiles = {
        "profile": range(len(values)),
        "dimension": pa.repeat(segments.dimension if segments else "", len(values)),
        "segment": pa.array(values, pa.string()),
        "merges_epochs": pa.repeat(bool(segments and segments.merges_epochs), len(values)),
    }
    connection = connect(threads=str(pa.cpu_count())).register("segments", pa.table(profiles))
    return run(connection, "rules/macros", "files/segments")


def _places(units: UnitColumns) -> dict[str, ArrayLike | None]:
    segments, users = units.segments, units.users
    return {
        "slot": units.slots,
        "epoch": units.epochs,
        "grp": units.groups,
        "profile": segments and segments.codes,
        "person": users and users.codes,
        "propensity": users and users.propensities,
        "enrolled_at": units.enrolled_at,
    }


def _lend_units(connection: Connection, units: UnitColumns) -> None:
    _lend(connection, "units", _places(units), {})
    for position, totals in enumerate(units.metrics):
        _lend(connection, f"metric_{position}", _places(units), totals._asdict())
    by_metric = (
        f"SELECT *, {position} AS metric, {totals.per is not None} AS is_ratio, "
        f"{position in units.sized} AS is_sized FROM metric_{position}"
        for position, totals in enumerate(units.metrics)
    )
    connection.execute(f"CREATE VIEW unit_totals AS {' UNION ALL '.join(by_metric)}")
    kinds = [
        {"metric": at, "is_ratio": totals.per is not None, "covers_from": units.covers_from.get(at, 0)}
        for at, totals in enumerate(units.metrics)
    ]
    connection.register("kinds", pa.Table.from_pylist(kinds))


def _lend(
    connection: Connection,
    name: str,
    places: Mapping[str, ArrayLike | None],
    amounts: Mapping[str, ArrayLike | None],
) -> None:
    """As a view, in which a column that is not given is 0. Integer amounts could overflow as squares."""
    given = {column: values for column, values in {**places, **amounts}.items() if values is not None}
    connection.register(f"{name}_given", pa.Table.from_batches(pa.table(given).to_batches(_ROWS_AT_ONCE)))
    columns = {column: column if column in given else "0" for column in places}
    # The remainder changes nothing, but tells DuckDB the range, which spares it a hash table.
    columns["slot"] = f"slot::UTINYINT % {int(np.max(given['slot'])) + 1}"
    columns |= {column: f"{column if column in given else 0}::DOUBLE" for column in amounts}
    selected = ", ".join(f"{expression} AS {column}" for column, expression in columns.items())
    connection.execute(f"CREATE VIEW {name} AS SELECT {selected} FROM {name}_given")
