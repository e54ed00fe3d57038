"""A phase's units, a range at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LOWEST_UNIT, HIGHEST_UNIT = -(1 << 63), (1 << 63) - 1
MEMORY_PER_ROW = 2_500

KEPT_FROM = "SELECT max(kept_from) AS kept_from FROM remainder WHERE phase IN (SELECT phase FROM metrics)"


class Totals(NamedTuple):
    """One metric's, as in rules/totals.sql. Null for a unit that it does not cover."""

    total: pa.Array
    per: pa.Array
    before: pa.Array
    per_before: pa.Array


class Units(NamedTuple):
    enrolments: pa.Table  # as in rules/units.sql
    totals: list[Totals]  # by metric


def unit_ranges(rows: int, rows_at_once: int) -> Iterator[tuple[int, int]]:
    """The lowest and highest unit of each. Digests are spread evenly."""
    ranges = -(-rows // rows_at_once)
    for index in range(ranges):
        lowest, beyond = (LOWEST_UNIT + (edge << 64) // ranges for edge in (index, index + 1))
        yield lowest, beyond - 1


def totals_by_metric(enrolments: pa.Table, query: Callable[[str], pa.Table]) -> list[Totals]:
    """Once rules/totals.sql has run."""
    metrics = query("SELECT DISTINCT metric, covers_from FROM metrics ORDER BY metric")
    found = query("SELECT enrolment, metric, total, per, before, per_before FROM totals")
    rows = pc.index_in(found["enrolment"], enrolments["enrolment"])
    found = found.append_column("row", rows).drop_null()
    totals = np.zeros((len(metrics), len(Totals._fields), len(enrolments)))
    for at, name in enumerate(Totals._fields):
        totals[found["metric"].to_numpy(), at, found["row"].to_numpy()] = found[name].to_numpy()
    times = enrolments["enrolled_at"].to_numpy()
    return [
        Totals(*(pa.array(amounts, mask=times < covers_from) for amounts in of_metric))
        for of_metric, covers_from in zip(totals, metrics["covers_from"].to_pylist(), strict=True)
    ]
