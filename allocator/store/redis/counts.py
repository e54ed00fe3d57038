"""Reading a phase's sums, which the scripts keep by epoch on every route."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script

_READ = Script("read_sums")
_PAGE = 32
_FIELD = np.dtype(
    [("column", "u1"), ("metric", "u1"), ("group", "u1"), ("slot", "u1"), ("page", ">u4"), ("length", "u1")]
)
_GROUPS = 4
_PHASES_PER_CALL = 50


class Column(IntEnum):
    USERS = 0
    NONZERO = 1
    TOTAL = 2
    SQUARES = 3
    DELAYS = 4  # by delay bucket, where the others are by epoch
    LARGE_SQUARES = 5  # a part of SQUARES, kept apart for precision


class Counts:
    def __init__(self, stamp: int, fields: bytes, pages: bytes) -> None:
        self.stamp = stamp
        table = np.frombuffer(fields, _FIELD)
        lengths = table["length"].astype(np.intp)
        values = np.frombuffer(pages, "<f8")
        indexes = np.repeat(table["page"].astype(np.intp) * _PAGE - (np.cumsum(lengths) - lengths), lengths)
        indexes += np.arange(len(values))
        used = np.flatnonzero(values)
        self._values, self._indexes = values[used], indexes[used]
        owners = np.repeat(np.arange(len(table)), lengths)[used]
        self._series = (table["column"].astype(np.intp) * 256 + table["metric"])[owners]
        self._groups = table["group"].astype(np.intp)[owners]
        self._slots = table["slot"].astype(np.intp)[owners]

    def table(self, column: Column, metric: int, length: int, slots: int) -> NDArray[np.float64]:
        """[group, epoch number or delay bucket, slot]. What is newer than the caller knows of is left out."""
        mine = (self._series == column * 256 + metric) & (self._indexes < length) & (self._slots < slots)
        places = (self._groups[mine] * length + self._indexes[mine]) * slots + self._slots[mine]
        sums = np.bincount(places, self._values[mine], _GROUPS * length * slots)
        table = sums.astype(np.float64).reshape(_GROUPS, length, slots)
        return (
            table + self.table(Column.LARGE_SQUARES, metric, length, slots)
            if column == Column.SQUARES
            else table
        )


async def read_counts(client: Client, phases: Sequence[tuple[str, int]]) -> list[Counts]:
    """For each generation and phase id."""
    return [
        Counts(sum(stamps), b"".join(fields), b"".join(pages))
        for stamps, fields, pages in (
            zip(*routes, strict=True) for routes in await _read(client, phases, whole=True)
        )
    ]


async def read_stamps(client: Client, phases: Sequence[tuple[str, int]]) -> list[int]:
    return [sum(stamp for stamp, _, _ in routes) for routes in await _read(client, phases, whole=False)]


async def _read(client: Client, phases: Sequence[tuple[str, int]], whole: bool) -> list[list[Any]]:
    names = [keys.sums(*phase) for phase in phases]
    replies: list[list[Any]] = [[] for _ in names]
    for route, shards in enumerate(await client.shards_by_route()):
        for start in range(0, len(names), _PHASES_PER_CALL):
            some = names[start : start + _PHASES_PER_CALL]
            for at, reply in enumerate(
                await client.run(_READ, bytes(shards) if whole else b"", *some, route=route), start
            ):
                replies[at].append(reply)
    return replies
