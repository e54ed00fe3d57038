"""A phase's sums in one long table, as counting gives them and Redis holds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.core.cells import Group
from allocator.stats.arrays import ROUNDING, Floats, Ints

Rows = NDArray[Any]  # of ROW

EVERY_METRIC = EVERY_SLOT = 255
ROW = np.dtype(
    [
        ("axis", "u1"),
        ("metric", "u1"),
        ("grp", "u1"),
        ("slot", "u1"),
        ("key", "<i8"),
        ("cohort", "<i8"),  # a time by which its units had all enrolled; 0 if long ago, or not kept
        ("size", "<i2"),  # see `size_of` in rules/macros.sql
        ("units", "<f8"),
        ("total", "<f8"),
        ("squares", "<f8"),
    ]
)
_MOST_PAYERS = 200_000


class Axis(IntEnum):
    """What a row's `key` is, and what it adds up. The SQL has the same numbers."""

    USERS = 0  # by epoch: all, under EVERY_METRIC, and under a metric those whom it covers
    TOTALS = 1  # by epoch: those whose total is not 0
    DELAYS = 2  # by the delay bucket of their first event
    AMOUNTS = 3  # by the size of their total
    FIRST_EVENTS = 4  # with the time as a cohort: when they arrived, under key 0, and happened, under 1
    # As TOTALS, for a unit's other totals:
    PER = 5
    BEFORE = 6
    PER_BEFORE = 7
    UNVALUED = (
        8  # events that add no value. The total is those that have none; the rest are in another currency
    )
    CURRENCIES = 9  # events, by code
    AMOUNTS_PER = 10  # as AMOUNTS, with `per` for the total, and `total * per` for the squares
    # By epoch, with only a total:
    TOTAL_X_PER = 11
    TOTAL_X_BEFORE = 12
    TOTAL_X_PER_BEFORE = 13
    PER_X_BEFORE = 14
    PER_X_PER_BEFORE = 15
    BEFORE_X_PER_BEFORE = 16
    # Where users repeat, with no key, and the three columns that rules/user_cells.sql gives each:
    REPEATERS = 17
    BY_ENROLMENT = 18
    BY_USER = 19
    WITH_CONTROL = 20
    PER_WITH_CONTROL = 21
    NEGATIVE = 22  # events that have a negative value, and count like any other


PRODUCTS = {
    (Axis.TOTALS, Axis.PER): Axis.TOTAL_X_PER,
    (Axis.TOTALS, Axis.BEFORE): Axis.TOTAL_X_BEFORE,
    (Axis.TOTALS, Axis.PER_BEFORE): Axis.TOTAL_X_PER_BEFORE,
    (Axis.PER, Axis.BEFORE): Axis.PER_X_BEFORE,
    (Axis.PER, Axis.PER_BEFORE): Axis.PER_X_PER_BEFORE,
    (Axis.BEFORE, Axis.PER_BEFORE): Axis.BEFORE_X_PER_BEFORE,
}
BY_USER = (Axis.REPEATERS, Axis.BY_ENROLMENT, Axis.BY_USER, Axis.WITH_CONTROL, Axis.PER_WITH_CONTROL)
BY_EPOCH = (Axis.USERS, Axis.TOTALS, Axis.PER, Axis.BEFORE, Axis.PER_BEFORE, *PRODUCTS.values())


@dataclass(frozen=True)
class Counts:
    metrics: int  # how many of the definition's have been counted
    rows: Rows  # of everyone
    segments: Mapping[str, Mapping[str, Rows]] = field(default_factory=dict)  # by dimension and value

    def on(self, axis: Axis, metric: int = EVERY_METRIC) -> Rows:
        order, blocks = self._index
        block = axis << 8 | metric
        start, end = blocks.searchsorted(np.array([block, block + 1], np.uint16))
        return self.rows.take(order[start:end])

    @cached_property
    def _index(self) -> tuple[Ints, NDArray[np.uint16]]:
        """The rows' order by axis and metric, and those two in that order. A report asks for a hundred."""
        blocks = self.rows["axis"].astype(np.uint16) << 8 | self.rows["metric"]
        order = np.argsort(blocks, kind="stable")
        return order, blocks[order]

    def payers(self, metric: int, slots: list[int]) -> tuple[Floats, ...]:
        """By slot, stand-ins for the units' totals. Beyond `_MOST_PAYERS` they stand for an even sample."""
        rows = self.on(Axis.AMOUNTS, metric)
        rows = rows[rows["units"] > 0]
        share = min(_MOST_PAYERS / max(rows["units"].sum(), 1), 1.0)
        return tuple(_stand_ins(np.sort(rows[rows["slot"] == slot], order="key"), share) for slot in slots)


def as_rows(columns: Mapping[str, Any]) -> Rows:
    rows = np.empty(len(columns["key"]), ROW)
    for name in ROW.names or ():
        rows[name] = columns[name]
    return rows


def of_groups(rows: Rows, groups: Collection[Group]) -> Rows:
    is_wanted = np.array([group in groups for group in Group])
    return rows.compress(is_wanted[rows["grp"]])


def grid(rows: Rows, column: str, keys: int, slots: int) -> Floats:
    """[key, slot]. Epochs and variants that are newer than the caller knows of are left out."""
    known = (rows["key"] < keys) & (rows["slot"] < slots)
    places = rows["key"] * slots + rows["slot"]
    sums = np.bincount(places[known], rows[column][known], keys * slots)
    return sums.astype(np.float64, copy=False).reshape(keys, slots)


def _stand_ins(buckets: Rows, share: float) -> Floats:
    """Evenly spaced values with each bucket's mean and variance: for one or two, the very values."""
    means = buckets["total"] / buckets["units"]
    variances = buckets["squares"] / buckets["units"] - means**2
    deviations = np.sqrt(np.where(variances > ROUNDING * means**2, variances, 0.0))
    ends = np.round(np.cumsum(buckets["units"]) * share).astype(np.intp)
    counts = np.diff(ends, prepend=0)
    bucket = np.repeat(np.arange(len(buckets)), counts)
    size = counts[bucket]
    from_middle = np.arange(len(bucket)) - ends[bucket] + (size + 1) / 2
    steps = deviations[bucket] * np.sqrt(12 / np.maximum(size**2 - 1, 1))
    values: Floats = means[bucket] + from_middle * steps
    return values
