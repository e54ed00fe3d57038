"""The ledger: the cell that each unit was first given, kept only where weights move."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocator.core.cells import Book
from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import Argument

LEASE, LEASE_SECONDS = "ledger", 5.0  # for filling it, or deleting parts of it
NO_CELL, REFUSED = bytes(5), b"\xff" * 5

# Digests are big-endian, so the last byte that picks the shard in Lua is the lowest here.
_ROW = np.dtype([("digest", ">u8"), ("time_high", ">u2"), ("time_low", ">u4"), ("cell", "V5")])
_CLAIM, _ENROL, _REFILLED = Script("table", "claim"), Script("table", "enrol"), Script("refilled")

# Redis runs one script at a time, so each is kept to about a millisecond: claims wait behind it.
_ROWS_PER_CALL = 300
_AT_ONCE = 500


class Offers(NamedTuple):
    book: Book
    after_backfill: bool  # without which a user's absence says nothing
    rows: bytes  # of digest and offered cell


class Enrolments(NamedTuple):
    book: Book
    digests: NDArray[np.uint64]
    times: NDArray[np.int64]
    cells: ArrayLike  # packed


class Ledger:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.between_calls: Callable[[], None] = lambda: None  # of one job, which may have hundreds

    async def claim(self, route: int, offers: Iterable[Offers], heartbeat: int = 0) -> bytes:
        """The cells of units on one route. `heartbeat` is the highest that the caller has seen."""
        arguments: list[Argument] = [0 if route else heartbeat]
        for book, after_backfill, rows in offers:
            required = keys.backfilled(book.generation) if after_backfill else ""
            arguments += (book.generation, keys.book(book), book.expires_at, required, rows)
        cells: bytes = await self._client.run(_CLAIM, *arguments, route=route, timeout=None)
        return cells

    async def enrol(self, enrolments: Sequence[Enrolments]) -> None:
        """A unit keeps the cell of its earliest answer."""
        routes = await self._client.routes()
        books = [(some.book, _rows(some)) for some in enrolments]
        for route in range(routes if books else 0):
            mine = [(book, rows[rows["digest"] % routes == route]) for book, rows in books]
            for arguments in _calls(mine):
                if await self._client.run(_ENROL, *arguments, route=route, replicate=True):
                    await self.change_version()
                self.between_calls()

    async def change_version(self) -> None:
        """Have every worker forget what the ledger has told it."""
        token = secrets.token_hex(6)
        await self._client.atomically(
            ("HSET", keys.shared("catalog"), "ledger_version", token, "token", token)
        )

    async def call_for_refill(self, generations: Sequence[str]) -> None:
        """Until it is done, their units that the ledger does not know get no cell."""
        token = secrets.token_hex(6)
        for route in range(await self._client.routes()):
            for start in range(0, len(generations), _AT_ONCE):
                fields = (word for one in generations[start : start + _AT_ONCE] for word in (one, token))
                await self._client.atomically(
                    ("HSET", f"{keys.PREFIXES[route]}refills", *fields), route=route
                )

    async def refills(self) -> dict[str, str]:
        """The token of each that is called for, by generation."""
        (found,) = await self._client.atomically(("HGETALL", keys.shared("refills")))
        return {generation.decode(): token.decode() for generation, token in pairs(found).items()}

    async def note_refilled(self, generation: str, token: str) -> None:
        for route in reversed(range(await self._client.routes())):
            await self._client.run(_REFILLED, generation, token, route=route, replicate=True)

    async def backfilled(self, generations: Sequence[str]) -> list[bool]:
        """On every route, since a Cluster's shards fail over one by one."""
        found = [True] * len(generations)
        for route in range(await self._client.routes() if generations else 0):
            commands = [("EXISTS", keys.PREFIXES[route] + keys.backfilled(one)) for one in generations]
            here = []
            for start in range(0, len(commands), _AT_ONCE):
                here += await self._client.atomically(*commands[start : start + _AT_ONCE], route=route)
            found = [elsewhere and bool(exists) for elsewhere, exists in zip(found, here, strict=True)]
        return found

    async def note_backfilled(self, generation: str) -> None:
        for shard, prefix in enumerate(keys.PREFIXES):
            await self._client.atomically(("SET", prefix + keys.backfilled(generation), 1), route=shard)


def packed_cells(groups: ArrayLike, slots: ArrayLike, epochs: ArrayLike) -> NDArray[np.void]:
    """As `Cell.pack` does, for many."""
    cells = np.asarray(groups, np.int64) << 32 | np.asarray(slots, np.int64) << 24 | np.asarray(epochs)
    packed: NDArray[np.void] = cells.astype(">i8").view([("unused", "V3"), ("cell", "V5")])["cell"]
    return packed


def _rows(some: Enrolments) -> NDArray[Any]:
    rows = np.empty(len(some.digests), _ROW)
    rows["digest"], rows["cell"] = some.digests, some.cells
    rows["time_high"], rows["time_low"] = some.times >> 32, some.times & 0xFFFFFFFF
    # In order of shard, a call opens few tables. As plain bytes, rows move whole, not field by field.
    order = np.argsort((some.digests % keys.SHARDS).astype(np.uint8), kind="stable")
    return rows.view(f"V{_ROW.itemsize}")[order].view(_ROW)


def _calls(books: Iterable[tuple[Book, NDArray[Any]]]) -> Iterable[list[Argument]]:
    arguments: list[Argument] = []
    room = _ROWS_PER_CALL
    for book, rows in books:
        while len(rows):
            some, rows = rows[:room], rows[room:]
            arguments += (keys.book(book), book.expires_at, some.tobytes())
            room -= len(some)
            if not room:
                yield arguments
                arguments, room = [], _ROWS_PER_CALL
    if arguments:
        yield arguments
