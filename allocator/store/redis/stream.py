"""The log's newest part, in a Redis stream, and the list of the archive files that hold the rest."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from allocator.core.errors import Unavailable
from allocator.core.outcome import Entry
from allocator.store.batches import Answers
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script

_APPEND, _COMMIT = Script("sums", "append"), Script("commit")
_BATCHES_PER_READ = 10
_decode = msgspec.msgpack.Decoder(Answers).decode


class ArchiveFile(msgspec.Struct):
    name: str
    last: int  # batch
    earliest: int
    latest: int


class StreamState(NamedTuple):
    last: int
    archived: int
    bytes: int


class Appended(NamedTuple):
    offset: int  # the journal's, in Redis: the stretch's end, unless Redis expected another start
    number: int  # the batch's, or 0 if none was added


class Numbered(NamedTuple):
    number: int
    data: bytes

    def answers(self) -> Answers:
        return _decode(self.data)


class Stream:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def append(
        self, journal: str, stretch: range, batch: Answers, draws: Iterable[tuple[Entry, int]], limit: int
    ) -> Appended:
        counts = [
            part
            for entry, count in draws
            if entry.book and entry.cell
            for part in (keys.sums(entry.book.generation, entry.book.phase), entry.cell, count)
        ]
        data = msgspec.msgpack.encode(batch) if batch.codes else b""
        offset, number = await self._client.run(
            _APPEND, journal, stretch.start, stretch.stop, data, limit, *counts, replicate=True
        )
        if offset < 0:
            raise Unavailable("The log's stream is full, because nothing is being archived.", "stream_full")
        return Appended(offset, number)

    async def offsets(self, journals: list[str]) -> list[int]:
        offsets: list[bytes | None] = []
        for start in range(0, len(journals), 1_000):
            command = ("HMGET", keys.shared("offsets"), *journals[start : start + 1_000])
            offsets += (await self._client.atomically(command))[0]
        return [int(offset or 0) for offset in offsets]

    async def forget(self, journal: str) -> None:
        await self._client.atomically(("HDEL", keys.shared("offsets"), journal))

    async def state(self) -> StreamState:
        (state,) = await self._client.atomically(("HMGET", keys.shared("log:state"), *StreamState._fields))
        return StreamState(*(int(value or 0) for value in state))

    async def read(self, after: int, last: int, files_seen: int) -> tuple[list[ArchiveFile], list[Numbered]]:
        """Some batches, and as of the same instant the files that follow the first `files_seen`."""
        files, entries = await self._client.atomically(
            ("LRANGE", keys.shared("log:files"), files_seen, files_seen + 999),
            ("XRANGE", keys.shared("log"), f"{after + 1}-0", f"{last}-0", "COUNT", _BATCHES_PER_READ),
        )
        return (
            [msgspec.json.decode(file, type=ArchiveFile) for file in files],
            [Numbered(int(name.partition(b"-")[0]), fields[1]) for name, fields in entries],
        )

    async def newest_file(self) -> tuple[int, ArchiveFile | None]:
        """How many files there are, and the last."""
        files = keys.shared("log:files")
        count, file = await self._client.atomically(("LLEN", files), ("LINDEX", files, -1))
        return count, msgspec.json.decode(file, type=ArchiveFile) if file else None

    async def commit(self, archived: int, size: int, file: ArchiveFile, archive_id: str) -> bool:
        arguments = (archived, file.last, size, msgspec.json.encode(file), archive_id)
        return bool(await self._client.run(_COMMIT, *arguments, replicate=True))

    async def archive_id(self) -> str | None:
        """The id of the archive that the listed files are in, once there are any."""
        (archive,) = await self._client.atomically(("HGET", keys.shared("log:state"), "archive"))
        return archive.decode() if archive else None
