"""What format 1 kept in Redis: reading it for the upgrade, keeping its nodes off it, and deleting it."""

import re
from collections.abc import AsyncIterator, Container
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.store.batches import NO_ROWS, Kind
from allocator.store.redis import identity, keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.dump import scan
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import Volume, entry_field

# A book had a table of each of these: `u`, and for each metric `m<position>:` and `e<position>:`.
ENROLMENT = np.dtype(
    [
        ("unit", ">i8"),
        ("time_high", ">u2"),
        ("time_low", ">u4"),
        ("group", "u1"),
        ("slot", "u1"),
        ("epoch_high", "u1"),
        ("epoch_low", ">u2"),
    ]
)
TOTAL = np.dtype([("unit", ">i8"), ("total", "<f8"), ("group", "u1"), ("slot", "u1"), ("delay", "u1")])
TOKEN = np.dtype([("token", ">i8")])

SUM = np.dtype([(name, "i8") for name in ("column", "metric", "group", "slot", "key")] + [("amount", "f8")])
USERS, NONZERO, TOTALS, SQUARES, DELAYS, LARGE_SQUARES = range(6)

WAITING_EVENT = np.dtype(
    [
        ("channel", "<u8"),  # the digest of the event's name, and of its phase if it is for a draw
        ("time", "<i8"),
        ("value", "<f8"),
        ("user", "<i8"),
        ("anonymous", "<i8"),
        ("event_id", "<i8"),  # random where there was none
        ("unused", "V13"),
    ]
)

_TABLE, _CARRY = Script("table", "old_table"), Script("log", "carry")
_SUMS_PER_PAGE = 32
_FENCE = "upgrade"
_FENCES = ("lease:backup", "lease:updater", "lease:archiver", "inbox:state")
_SHARED = (b"inbox:batches", b"inbox:fresh", b"inbox:parked", b"inbox:claims", b"log:files")
_OWNED = re.compile(rb"x:(?P<phase>\w+:\d+):(sums|\d+:(?P<table>[ume]).*)")


class WaitingEvents(msgspec.Struct, array_like=True):
    rows: bytes
    # For each metric that was still looking for some of them, a bit for each row. If empty, all were.
    wanted: dict[str, bytes] = {}


class OldStore:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def fence(self) -> None:
        """Old nodes go on answering and claiming, but take it that a backup is running, that another node
        updates and archives, and that the inbox is full. So nothing of theirs changes any more."""
        for route in range(await self._client.routes()):
            lease = f"{keys.PREFIXES[route]}lease:backup"
            _, holder = await self._client.atomically(
                ("SET", lease, _FENCE, "NX"), ("GET", lease), route=route
            )
            if holder != _FENCE.encode():
                raise Unavailable("The upgrade waits for a backup to end.", "not_ready")
        await self._client.atomically(
            ("SET", keys.shared("lease:updater"), _FENCE),
            ("SET", keys.shared("lease:archiver"), _FENCE),
            ("HSET", keys.shared("inbox:state"), "bytes", 1 << 50),
        )

    async def list_volumes(self) -> None:
        start = 0
        while files := (
            await self._client.atomically(("LRANGE", keys.shared("log:files"), start, start + 499))
        )[0]:
            scored = [word for file in files for word in (msgspec.json.decode(file, type=Volume).last, file)]
            await self._client.atomically(("ZADD", keys.shared("log:volumes"), *scored))
            start += len(files)
        await self._client.atomically(("HSET", keys.shared("log:state"), "listed", 1))

    async def table(self, name: str, row: np.dtype[Any]) -> AsyncIterator[NDArray[Any]]:
        routes = await self._client.routes()
        for route in range(routes):
            cursor = route
            while cursor >= 0:
                cursor, rows = await self._client.run(_TABLE, name, cursor, routes, route=route)
                yield np.frombuffer(rows, row)

    async def sums(self, generation: str, phase: int) -> NDArray[Any]:
        """Each shard had a hash of pages. A field is column, metric, group, slot and page."""
        rows = []
        for shard, prefix in enumerate(keys.PREFIXES):
            name = prefix + keys.owned(generation, f"{phase}:sums")
            (fields,) = await self._client.atomically(("HGETALL", name), route=shard)
            for field, page in pairs(fields).items():
                if field != b"stamp":
                    first = int.from_bytes(field[4:]) * _SUMS_PER_PAGE
                    amounts = enumerate(np.frombuffer(page, "<f8").tolist(), first)
                    rows += [(*field[:4], key, amount) for key, amount in amounts if amount]
        return np.array(rows, SUM)

    async def waiting_events(self) -> list[WaitingEvents]:
        """A batch at a time, for there may be 256 MB. An old node can still park one under a new name."""
        while True:
            queues = (("ZRANGE", keys.shared(f"inbox:{queue}"), 0, -1) for queue in ("fresh", "parked"))
            fresh, parked = await self._client.atomically(*queues)
            batches = [
                (await self._client.atomically(("HGET", keys.shared("inbox:batches"), name)))[0]
                for name in fresh + parked
            ]
            if all(batches):
                return [msgspec.msgpack.decode(batch, type=WaitingEvents) for batch in batches]

    async def carry(self, kind: Kind, batch: bytes, *origin: str) -> None:
        await self._client.run(_CARRY, "append", entry_field(kind), batch, *origin, replicate=True)

    async def carry_offsets(self) -> None:
        """Its batches did not say which journal they came from, and a rebuild must not drain them again."""
        (offsets,) = await self._client.atomically(("HGETALL", keys.shared("offsets")))
        for segment, offset in pairs(offsets).items():
            await self.carry("definitions", NO_ROWS, f"{segment.decode()} 0 {int(offset)}")

    async def carried(self) -> dict[str, Experiment]:
        """Each as it was then, by generation."""
        (documents,) = await self._client.atomically(("LRANGE", keys.shared("upgrade"), 0, -1))
        return {one.generation: one for one in map(Experiment.model_validate_json, documents)}

    async def note_carried(self, experiment: Experiment) -> None:
        await self._client.atomically(("RPUSH", keys.shared("upgrade"), experiment.model_dump_json()))

    async def end_counted_data(self) -> None:
        await self._client.run(_CARRY, "counted", replicate=True)

    async def open_log(self, now: int) -> None:
        await self._client.run(_CARRY, "open", now, replicate=True)

    async def delete(self, kept_ledgers: Container[str]) -> None:
        """All but the ledgers of some phases, each given as `generation:id`. Old nodes lose the store."""
        async for route, names in scan(self._client):
            if doomed := [name for name in names if _is_obsolete(keys.without_prefix(name), kept_ledgers)]:
                await self._client.call("UNLINK", *doomed, route=route)
        await identity.stamp(self._client, self._client.store)
        for shard, prefix in enumerate(keys.PREFIXES):
            await self._client.atomically(
                ("DEL", *(prefix + name for name in (*_FENCES, "upgrade"))), route=shard
            )


def _is_obsolete(name: bytes, kept_ledgers: Container[str]) -> bool:
    if owned := _OWNED.fullmatch(name):
        return owned["table"] != b"u" or owned["phase"].decode() not in kept_ledgers
    return name in _SHARED
