"""The inbox: events that have been acknowledged and are not yet counted."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.ledger import Rows
from allocator.store.redis.scripts import Script

Queue = Literal["fresh", "parked"]

ROW = np.dtype(
    [
        ("channel", "<u8"),  # the digest of the event's name, and of its experiment if it has a ticket
        ("time", "<i8"),
        ("value", "<f8"),
        ("user", "<u8"),
        ("anonymous", "<u8"),
        ("event_id", "<u8"),
        ("has_id", "?"),  # otherwise `event_id` is random, so that counting again after a crash adds nothing
        ("tallied", "?"),
        ("ticket", "V11"),
    ]
)

_PUT, _TAKE, _FINISH = Script("inbox", "put"), Script("inbox", "take"), Script("inbox", "finish")
_BATCH_BYTES = 10_000 * ROW.itemsize
_NOTES = 100
_LOAN_MS = 3_000
MOST_FRESH = 150_000  # about a second's work, so that what is acknowledged soon shows
_MOST_BYTES = 256 << 20


class Batch(msgspec.Struct, array_like=True):
    rows: bytes
    # Once parked: for each metric still looking for some of the events, a bit for each row.
    wanted: dict[str, bytes] = {}
    wait: int = 0  # milliseconds, the last time that it was parked
    logged: int = 0  # the log's last batch before that look, whose users it therefore saw

    @property
    def events(self) -> Rows:
        return np.frombuffer(self.rows, ROW)


class Delivery(NamedTuple):
    """One request's events, and what became of those that are not among the rows."""

    rows: bytes
    arrival: int
    tallies: Mapping[str, int]
    refused: Sequence[Mapping[str, Any]]


class Backlog(NamedTuple):
    fresh: int
    parked: int
    bytes: int
    oldest: int | None  # when the oldest fresh events arrived


class Inbox:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: list[tuple[Delivery, asyncio.Future[str]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def put(self, delivery: Delivery) -> str:
        """'stored', or with nothing stored 'busy' or 'full'. Calls that overlap share a round trip."""
        status: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting.append((delivery, status))
        self._writer = self._writer or asyncio.create_task(self._write_waiting())
        return await status

    async def _write_waiting(self) -> None:
        while self._waiting:
            sizes = accumulate(len(delivery.rows) for delivery, _ in self._waiting)
            count = max(sum(size <= _BATCH_BYTES for size in sizes), 1)
            some, self._waiting = self._waiting[:count], self._waiting[count:]
            try:
                result: str | Exception = await self._write([delivery for delivery, _ in some])
            except Exception as error:
                # Those behind would each wait out the same failure in turn.
                result, some, self._waiting = error, some + self._waiting, []
            for _, status in some:
                if not status.done():
                    status.set_result(result) if isinstance(result, str) else status.set_exception(result)
        self._writer = None

    async def _write(self, deliveries: Sequence[Delivery]) -> str:
        rows, tallies = b"".join(one.rows for one in deliveries), Counter[str]()
        for delivery in deliveries:
            tallies.update(delivery.tallies)
        pieces = (rows[at : at + _BATCH_BYTES] for at in range(0, len(rows), _BATCH_BYTES))
        notes = [msgspec.json.encode(note).decode() for one in deliveries for note in one.refused][-_NOTES:]
        reply: bytes = await self._client.run(
            _PUT,
            MOST_FRESH,
            _MOST_BYTES,
            max(one.arrival for one in deliveries),
            msgspec.json.encode(tallies),
            msgspec.json.encode(notes),
            *(part for piece in pieces for part in _named(Batch(piece))),
            replicate=True,
        )
        return reply.decode()

    async def take(self, queue: Queue, enrolled_until: int, events: int) -> dict[bytes, Batch]:
        taken = await self._client.run(_TAKE, queue, enrolled_until, events, _LOAN_MS)
        return {name: msgspec.msgpack.decode(batch, type=Batch) for name, batch in pairs(taken).items()}

    async def finish(
        self, queue: Queue, names: Sequence[bytes], tallies: Mapping[str, int], parked: Batch | None, due: int
    ) -> None:
        name, batch = _named(parked) if parked else ("", b"")
        await self._client.run(_FINISH, queue, msgspec.json.encode(tallies), name, due, batch, *names)

    async def backlog(self) -> Backlog:
        state, oldest = await self._client.atomically(
            ("HMGET", keys.shared("inbox:state"), "fresh", "parked", "bytes"),
            ("ZRANGE", keys.shared("inbox:fresh"), 0, 0, "WITHSCORES"),
        )
        fresh, parked, size = (int(count or 0) for count in state)
        return Backlog(fresh, parked, size, int(float(oldest[1])) if oldest else None)

    async def tallies(self, hours: range) -> list[dict[str, int]]:
        """Outcomes in each of some hours since 1970."""
        found = await self._client.atomically(*(("HGETALL", keys.shared(f"inbox:tally:{h}")) for h in hours))
        return [{outcome.decode(): int(count) for outcome, count in pairs(hour).items()} for hour in found]

    async def refused(self) -> list[dict[str, Any]]:
        (notes,) = await self._client.atomically(("LRANGE", keys.shared("inbox:refused"), 0, -1))
        return [msgspec.json.decode(note) for note in notes]


def _named(batch: Batch) -> tuple[str, bytes]:
    return f"{secrets.token_hex(8)}-{len(batch.rows) // ROW.itemsize}", msgspec.msgpack.encode(batch)
