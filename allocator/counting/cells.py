"""The last step alone, for units whose totals are already known."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from numpy.typing import ArrayLike

from allocator.counting.by_phase import counts_of_one
from allocator.counting.duck.statements import Connection, connect, query, run
from allocator.stats.counts import Counts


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


def count_cells(units: UnitColumns) -> Counts:
    with closing(connect()) as connection:
        run(connection, "rules/macros", "duckdb/macros")
        _lend(connection, units)
        run(connection, "rules/cells")
        if units.users:
            run(connection, "rules/user_totals", "files/users", "rules/user_cells", "files/cells_with_users")
        else:
            run(connection, "files/cells")
        return counts_of_one(len(units.metrics), query(connection, "rules/fold"))


def _lend(connection: Connection, units: UnitColumns) -> None:
    """As the tables that the rules read. A column that is not given is a constant."""
    segments, users = units.segments, units.users
    placed = {
        "slot": units.slots,
        "epoch": units.epochs,
        "grp": units.groups,
        "profile": segments and segments.codes,
        "person": users and users.codes,
        "propensity": users and users.propensities,
    }
    _lend_view(connection, "units", placed)
    for position, totals in enumerate(units.metrics):
        _lend_view(connection, f"metric_{position}", placed | totals._asdict())
    by_metric = (
        f"SELECT *, {position} AS metric, {totals.per is not None} AS is_ratio FROM metric_{position}"
        for position, totals in enumerate(units.metrics)
    )
    connection.execute(f"CREATE VIEW unit_totals AS {' UNION ALL '.join(by_metric)}")
    is_ratio = [totals.per is not None for totals in units.metrics]
    connection.register("kinds", pa.table({"metric": range(len(is_ratio)), "is_ratio": is_ratio}))
    connection.register("segments", _segment_table(segments))
    run(connection, "files/units")


def _lend_view(connection: Connection, name: str, columns: dict[str, ArrayLike | None]) -> None:
    given = {column: values for column, values in columns.items() if values is not None}
    connection.register(f"{name}_given", pa.table(given))
    absent = "".join(f", 0 AS {column}" for column in columns if column not in given)
    connection.execute(f"CREATE VIEW {name} AS SELECT *{absent} FROM {name}_given")


def _segment_table(segments: Segments | None) -> pa.Table:
    values = segments.values if segments else [""]
    return pa.table(
        {
            "profile": range(len(values)),
            "dimension": pa.repeat(segments.dimension if segments else "", len(values)),
            "segment": pa.array(values, pa.string()),
            "merges_epochs": pa.repeat(bool(segments and segments.merges_epochs), len(values)),
        }
    )
