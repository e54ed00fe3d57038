"""The log's newest part, in a Redis stream, and the list of the archive's volumes, which hold the rest."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, cast

import msgspec

from allocator.core.errors import Unavailable
from allocator.store.batches import Kind
from allocator.store.disk.following import Place
from allocator.store.formats import FORMAT, store_name
from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_APPEND, _READ = Script("log", "tally", "append"), Script("read")
_COMPACT = Script("compact")
_BYTES_PER_READ = 512 << 10
_MOST_VOLUME_BYTES = 32 << 20


class Volume(msgspec.Struct, frozen=True):
    """A run of batches in the archive: a file of this name for each kind. The defaults are format 1's."""

    name: str
    last: int  # batch
    earliest: int  # of its answers' times
    latest: int
    kinds: tuple[Kind, ...] = ("assignments",)
    rows: int = 0
    level: int = 0  # how many times its rows have been compacted
    written_at: int = 0  # none of its facts arrived later
    format: int = 1
    generations: tuple[str, ...] | None = None  # that its answers are of, if that is known
    # What a Redis that has lost the volume needs, to go on from its end.
    offsets: dict[str, int] = {}  # how far into each journal's segment it reaches
    upgraded: int = 0  # as in `LogState`, once the archive holds all that was carried over
    upgraded_at: int = 0

    @property
    def first(self) -> int:
        return int(self.name.rpartition("/")[2].partition("-")[0])

    def may_have_answers_of(self, generation: str) -> bool:
        return self.generations is None or generation in self.generations

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]


class LogState(NamedTuple):
    last: int
    archived: int
    bytes: int  # in the stream
    events: int  # that it has ever had
    tallied: int  # the last batch whose events a counter has tallied
    upgraded: int  # the last batch of what format 1 had counted
    upgraded_at: int  # events have been kept since then; always, if 0
    old_keys: bool  # of format 1 remain
    is_listed: bool  # the archive's volumes are listed, which an upgrade sees to first
    is_open: bool  # it takes new facts, which an upgrade holds back
    id: str  # a log that begins again, without its archive, gets another
    archive: str | None  # the id of the one that holds it
    heartbeat: int  # rises every few seconds: see service/recovery/standing.py
    is_read_only: bool  # it may not write to the archive, which another Redis did last
    is_in_sync: bool  # the archive's files are just those that are listed, each in its place


class Tallies(NamedTuple):
    """What comes with a batch of events."""

    stored: int = 0
    outcomes: Mapping[str, int] = {}
    refused: Sequence[str] = ()  # notes on a few, as JSON


class Appended(NamedTuple):
    result: Literal["appended", "full", "misplaced"]
    offset: int  # the journal's, in Redis

    def unless_full(self) -> int:
        if self.result == "full":
            raise Unavailable("The log's stream is full, because nothing is being archived.", "stream_full")
        return self.offset


class Batch(NamedTuple):
    number: int
    kind: Kind
    data: bytes
    origin: bytes = b""  # see lua/log.lua

    @property
    def place(self) -> Place | None:
        match self.origin.decode().split():
            case [segment, start, end]:
                return Place(segment, int(start), int(end))
        return None


class Page(NamedTuple):
    """What follows some batch: volumes while there are any, and then the stream's batches."""

    volumes: list[Volume]
    batches: list[Batch]


def entry_field(kind: Kind) -> str:
    """Answers were the stream's only kind in format 1, and keep the name that they had."""
    return "batch" if kind == "assignments" else kind


def volume_bytes(stream_limit: int) -> int:
    return min(_MOST_VOLUME_BYTES, stream_limit // 2)


def as_arguments(batches: Iterable[tuple[Kind, bytes]]) -> list[str | bytes]:
    return [word for kind, batch in batches for word in (entry_field(kind), batch)]


class Stream:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def append(
        self, place: Place | None, batches: Iterable[tuple[Kind, bytes]], limit: int, tallies: Tallies
    ) -> Appended:
        """All of the batches or none. With a `place`, none unless it begins at its journal's offset."""
        result, offset = await self._client.run(
            _APPEND,
            *(place or Place("", 0, 0)),
            limit,
            volume_bytes(limit),
            tallies.stored,
            msgspec.json.encode(tallies.outcomes),
            msgspec.json.encode(tallies.refused),
            *as_arguments(batches),
            replicate=True,
        )
        return Appended(result.decode(), offset)

    async def offsets(self, journals: list[str]) -> list[int]:
        offsets: list[bytes | None] = []
        for start in range(0, len(journals), 1_000):
            command = ("HMGET", keys.shared("offsets"), *journals[start : start + 1_000])
            offsets += (await self._client.atomically(command))[0]
        return [int(offset or 0) for offset in offsets]

    async def forget(self, journal: str) -> None:
        await self._client.atomically(("HDEL", keys.shared("offsets"), journal))

    async def state(self) -> LogState:
        store, fields = await self._client.atomically(
            ("GET", keys.shared("store")), ("HGETALL", keys.shared("log:state"))
        )
        state, old_keys = pairs(fields), not store.startswith(b"%d:" % FORMAT)
        return LogState(
            last=int(state.get(b"last", 0)),
            archived=int(state.get(b"archived", 0)),
            bytes=int(state.get(b"bytes", 0)),
            events=int(state.get(b"events", 0)),
            tallied=int(state.get(b"tallied", 0)),
            upgraded=int(state.get(b"upgraded", 0)),
            upgraded_at=int(state.get(b"upgraded_at", 0)),
            old_keys=old_keys,
            is_listed=not old_keys or b"listed" in state,
            is_open=not old_keys or b"upgraded_at" in state,
            id=state.get(b"id", b"").decode() or store_name(self._client.store),
            archive=state.get(b"archive", b"").decode() or None,
            heartbeat=int(state.get(b"heartbeat", 0)),
            is_read_only=b"read_only" in state,
            is_in_sync=b"in_sync" in state,
        )

    async def read(self, after: int, last: int) -> Page:
        volumes, entries = await self._client.run(_READ, after, last, _BYTES_PER_READ)
        batches = [
            Batch(int(name.partition(b"-")[0]), _kind(field), data, origin)
            for name, field, data, origin in entries
        ]
        return Page(_volumes(volumes), batches)

    async def volumes(self) -> list[Volume]:
        listed: list[Volume] = []
        while volumes := (await self.read(listed[-1].last if listed else 0, 0)).volumes:
            listed += volumes
        return listed

    async def newest_volumes(self, count: int) -> list[Volume]:
        (volumes,) = await self._client.atomically(("ZRANGE", keys.shared("log:volumes"), -count, -1))
        return _volumes(volumes)

    async def note_out_of_sync(self) -> None:
        await self._client.atomically(("HDEL", keys.shared("log:state"), "in_sync"))

    async def note_in_sync(self) -> None:
        """A full Redis judges a script by its first write, and allows a deletion."""
        state = keys.shared("log:state")
        await self._client.atomically(("HDEL", state, "in_sync"), ("HSET", state, "in_sync", 1))

    async def replace(self, parts: Sequence[Volume], whole: Volume) -> bool:
        described, names = msgspec.json.encode(whole), [part.name for part in parts]
        return bool(
            await self._client.run(_COMPACT, whole.first, whole.last, described, *names, replicate=True)
        )


def _kind(field: bytes) -> Kind:
    return "assignments" if field == b"batch" else cast(Kind, field.decode())


def _volumes(listed: Sequence[bytes]) -> list[Volume]:
    return [msgspec.json.decode(volume, type=Volume) for volume in listed]
