"""A phase's sums in one long table, as counting gives them and Redis holds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from allocator.core.cells import Group
from allocator.stats.sums import ROUNDING, Floats, Ints

EVERY_METRIC = 255
ROW = np.dtype(
    [
        ("axis", "u1"),
        ("metric", "u1"),
        ("grp", "u1"),
        ("slot", "u1"),
        ("key", "<i8"),
        ("units", "<f8"),
        ("total", "<f8"),
        ("squares", "<f8"),
    ]
)
_MOST_PAYERS = 200_000


class Axis(IntEnum):
    """What a row's `key` is, and which units it adds up. `sums.sql` has the same numbers."""

    USERS = 0  # by epoch: all, under EVERY_METRIC, and under a metric those whom it covers
    TOTALS = 1  # by epoch: those whose total is not 0
    DELAYS = 2  # by the delay bucket of their first event
    AMOUNTS = 3  # by the size of their total
    COHORTS = 4  # by a time at which they had all enrolled


@dataclass(frozen=True)
class Counts:
    metrics: int  # how many of the definition's have been counted
    rows: NDArray[Any]

    def pack(self) -> bytes:
        return bytes([self.metrics]) + self.rows.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(packed[0] if packed else 0, np.frombuffer(memoryview(packed)[1:], ROW))

    def on(self, axis: Axis, metric: int = EVERY_METRIC) -> NDArray[Any]:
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

    def cohorts(self, slots: int) -> tuple[NDArray[np.int64], Floats]:
        """Their times, rising, and their users as [cohort, slot]."""
        rows = self.on(Axis.COHORTS)
        times, rows["key"] = np.unique(rows["key"], return_inverse=True)
        return times, grid(rows, "units", len(times), slots)

    def payers(self, metric: int, slots: list[int]) -> tuple[Floats, ...]:
        """By slot, stand-ins for the units' totals. Beyond `_MOST_PAYERS` they stand for an even sample."""
        rows = self.on(Axis.AMOUNTS, metric)
        rows = rows[rows["units"] > 0]
        share = min(_MOST_PAYERS / max(rows["units"].sum(), 1), 1.0)
        return tuple(_stand_ins(np.sort(rows[rows["slot"] == slot], order="key"), share) for slot in slots)


def as_rows(columns: Mapping[str, Any]) -> NDArray[Any]:
    rows = np.empty(len(columns["key"]), ROW)
    for name in ROW.names or ():
        rows[name] = columns[name]
    return rows


def of_groups(rows: NDArray[Any], groups: Collection[Group]) -> NDArray[Any]:
    is_wanted = np.array([group in groups for group in Group])
    return rows.compress(is_wanted[rows["grp"]])


def grid(rows: NDArray[Any], column: str, keys: int, slots: int) -> Floats:
    """[key, slot]. Epochs and variants that are newer than the caller knows of are left out."""
    known = (rows["key"] < keys) & (rows["slot"] < slots)
    places = rows["key"] * slots + rows["slot"]
    sums = np.bincount(places[known], rows[column][known], keys * slots)
    return sums.astype(np.float64, copy=False).reshape(keys, slots)


def spread(rows: NDArray[Any], column: str, keys: int, slots: int) -> Floats:
    """[group, key, slot]"""
    return np.array([grid(of_groups(rows, [group]), column, keys, slots) for group in Group])


def _stand_ins(buckets: NDArray[Any], share: float) -> Floats:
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
