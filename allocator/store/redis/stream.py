"""The log's newest part, in a Redis stream, and the list of the archive's volumes, which hold the rest."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, cast

import msgspec

from allocator.core.errors import Unavailable
from allocator.store.batches import Kind
from allocator.store.disk.event_journal import Place
from allocator.store.formats import FORMAT
from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_APPEND, _READ = Script("log", "tally", "append"), Script("read")
_COMMIT, _COMPACT = Script("commit"), Script("compact")
_BYTES_PER_READ = 512 << 10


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

    @property
    def first(self) -> int:
        return int(self.name.rpartition("/")[2].partition("-")[0])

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


class Page(NamedTuple):
    """What follows some batch: volumes while there are any, and then the stream's batches."""

    volumes: list[Volume]
    batches: list[Batch]


def entry_field(kind: Kind) -> str:
    """Answers were the stream's only kind in format 1, and keep the name that they had."""
    return "batch" if kind == "assignments" else kind


class Stream:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def append(
        self, place: Place | None, kind: Kind, batches: Sequence[bytes], limit: int, tallies: Tallies
    ) -> Appended:
        """All of the batches or none. With a `place`, none unless it begins at its journal's offset."""
        result, offset = await self._client.run(
            _APPEND,
            *(place or Place("", 0, 0)),
            limit,
            tallies.stored,
            msgspec.json.encode(tallies.outcomes),
            msgspec.json.encode(tallies.refused),
            entry_field(kind),
            *batches,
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
        )

    async def read(self, after: int, last: int) -> Page:
        volumes, entries = await self._client.run(_READ, after, last, _BYTES_PER_READ)
        batches = [
            Batch(int(name.partition(b"-")[0]), _kind(field), data)
            for name, field, data in zip(entries[::3], entries[1::3], entries[2::3], strict=True)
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

    async def commit(self, archived: int, size: int, volume: Volume, archive_id: str) -> bool:
        arguments = (archived, volume.last, size, msgspec.json.encode(volume), archive_id)
        return bool(await self._client.run(_COMMIT, *arguments, replicate=True))

    async def replace(self, parts: Sequence[Volume], whole: Volume) -> bool:
        described, names = msgspec.json.encode(whole), [part.name for part in parts]
        return bool(
            await self._client.run(_COMPACT, whole.first, whole.last, described, *names, replicate=True)
        )

    async def archive_id(self) -> str | None:
        """The id of the archive that the listed volumes are in, once there are any."""
        (archive,) = await self._client.atomically(("HGET", keys.shared("log:state"), "archive"))
        return archive.decode() if archive else None


def _kind(field: bytes) -> Kind:
    return "assignments" if field == b"batch" else cast(Kind, field.decode())


def _volumes(listed: Sequence[bytes]) -> list[Volume]:
    return [msgspec.json.decode(volume, type=Volume) for volume in listed]
