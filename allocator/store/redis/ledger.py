"""The ledger: each unit's first enrolment, and its state in each metric."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocator.core.cells import CLOCK_SKEW, Book
from allocator.core.outcome import Entry
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import Argument

Rows = NDArray[Any]

# Digests are big-endian everywhere, so the last byte that picks the shard in Lua is the lowest here.
ENROLMENT = np.dtype([("digest", ">u8"), ("time_high", ">u2"), ("time_low", ">u4"), ("cell", "V5")])
EVENT = np.dtype([("digest", ">u8"), ("time", "<f8"), ("value", "<f8"), ("token", ">u8"), ("row", "V11")])
UNIT = np.dtype(
    [
        ("time_high", ">u2"),
        ("time_low", ">u4"),
        ("group", "u1"),
        ("slot", "u1"),
        ("epoch_high", "u1"),
        ("epoch_low", ">u2"),
    ]
)
STATE = np.dtype([("total", "<f8"), ("group", "u1"), ("slot", "u1"), ("delay", "u1")])
_DIGEST = np.dtype([("digest", ">u8")])

NO_CELL, REFUSED = bytes(5), b"\xff" * 5
UNMATCHED, MATCHED, DUPLICATE = range(3)

_CLAIM, _ENROL = Script("table", "claim"), Script("table", "sums", "enrol")
_FOLD, _LOOKUP = Script("table", "sums", "fold"), Script("table", "lookup")
_SCAN = Script("table", "scan")

# Redis runs one script at a time, so each is kept to about a millisecond: claims wait behind it.
_ENROLMENTS_PER_CALL, _EVENTS_PER_CALL, _LOOKUPS_PER_CALL = 300, 250, 1_000
_JOB_COST = 8  # in rows


class Measure(NamedTuple):
    """One metric in one book."""

    book: Book
    metric: int
    type: str
    window: int
    source: str  # of the enrolments, "ledger" or "ticket"; or "seen", only to ask for duplicates


class Ledger:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.between_calls: Callable[[], None] = lambda: None  # of one job, which may have hundreds

    async def claim(self, route: int, offers: Iterable[tuple[Book, bytes]]) -> bytes:
        """The cells of units on one route. Each book comes with its units' digests and offered cells."""
        arguments = [part for book, rows in offers for part in (keys.book(book), book.expires_at, rows)]
        cells: bytes = await self._client.run(_CLAIM, *arguments, route=route, timeout=None)
        return cells

    async def enrol(self, jobs: Iterable[tuple[Entry, Rows]]) -> None:
        headed: list[tuple[Sequence[Argument], Rows]] = [
            ((*_book_arguments(entry.book), entry.cell, int(entry.claimed)), rows)
            for entry, rows in jobs
            if entry.book and entry.cell
        ]
        await self._spread(_ENROL, headed, _ENROLMENTS_PER_CALL, None)

    async def fold(self, jobs: Iterable[tuple[Measure, Rows]], again: bool) -> list[Rows]:
        """Each job's statuses. Events that are tried `again` mostly miss, which is quick."""
        headed = [((*_book_arguments(one.book), *one[1:], CLOCK_SKEW), rows) for one, rows in jobs]
        return await self._spread(
            _FOLD, headed, _LOOKUPS_PER_CALL if again else _EVENTS_PER_CALL, np.dtype("u1")
        )

    async def units(self, book: Book, digests: Rows) -> Rows:
        return await self._look_up(f"{keys.book(book)}u", digests, UNIT)

    async def states(self, book: Book, metric: int, digests: Rows) -> Rows:
        return await self._look_up(f"{keys.book(book)}m{metric}:", digests, STATE)

    async def sample_states(self, books: Sequence[Book], metric: int, most: int) -> Rows:
        """Every unit's state, or about `most` of them. Digests are random, so any part is a fair sample."""
        chunks: list[bytes] = []
        size = 0
        for shard, prefix in enumerate(keys.PREFIXES):
            for book in books:
                cursor, stride = 0, 0
                while size < most * STATE.itemsize:
                    table = f"{prefix}{keys.book(book)}m{metric}:"
                    cursor, stride, chunk = await self._client.run(_SCAN, table, cursor, stride, route=shard)
                    chunks.append(chunk)
                    size += len(chunk)
                    if not cursor:
                        break
        return np.frombuffer(b"".join(chunks), STATE)

    async def _look_up(self, table: str, digests: Rows, value: np.dtype[Any]) -> Rows:
        rows = digests.astype(">u8").view(_DIGEST)
        (values,) = await self._spread(_LOOKUP, [((table,), rows)], _LOOKUPS_PER_CALL, value, write=False)
        return values

    async def _spread(
        self,
        script: Script,
        jobs: Sequence[tuple[Sequence[Argument], Rows]],
        per_call: int,
        reply: np.dtype[Any] | None,
        write: bool = True,
    ) -> list[Rows]:
        """Send each row to its route, in short calls, and put the replies back in the rows' order."""
        routes = await self._client.routes()
        results = [np.zeros(len(rows), reply) for _, rows in jobs] if reply else []
        for route in range(routes):
            calls: list[list[tuple[int, Rows | slice]]] = []
            room = 0
            for job, (_, rows) in enumerate(jobs):
                mine = np.flatnonzero(rows["digest"] % routes == route) if routes > 1 else None
                start, count = 0, len(rows if mine is None else mine)
                while start < count:
                    if room <= 0:
                        calls.append([])
                        room = per_call
                    stop = min(start + room, count)
                    calls[-1].append((job, slice(start, stop) if mine is None else mine[start:stop]))
                    room -= stop - start + _JOB_COST
                    start = stop
            for call in calls:
                pieces = [(job, which, jobs[job][1][which]) for job, which in call]
                arguments = [part for job, _, rows in pieces for part in (*jobs[job][0], rows.tobytes())]
                answer = await self._client.run(script, *arguments, route=route, replicate=write)
                self.between_calls()
                if reply:
                    values = np.frombuffer(answer, reply)
                    for job, which, rows in pieces:
                        results[job][which], values = values[: len(rows)], values[len(rows) :]
        return results


def _book_arguments(book: Book) -> tuple[Argument, ...]:
    return keys.sums(book.generation, book.phase), keys.book(book), book.expires_at
