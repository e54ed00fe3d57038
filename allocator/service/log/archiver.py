"""Moving the log from Redis's stream to the archive: write a file, list it, and only then trim."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator

from allocator.core.errors import Unavailable
from allocator.core.fields import seconds
from allocator.service.node import Node
from allocator.store.archive.files import Archive
from allocator.store.redis.client import HeldStill
from allocator.store.redis.stream import ArchiveFile, Numbered, StreamState

_FILE_BYTES = 64 << 20
_PAUSE_SECONDS = 0.0005  # between batches, for a worker that shares the core
_LEASE_SECONDS = 10.0
_CHECK_SECONDS = 10.0
_NOT_THE_ARCHIVES_FAULT = ("redis_unavailable", "store_lost", "backup_running")
_log = logging.getLogger(__name__)


async def checked_archive(node: Node, archive: Archive) -> str | None:
    """The archive's id, if it is the one that holds the log's files so far."""
    expected = await node.stream.archive_id()
    try:
        found = await asyncio.to_thread(archive.id)
    except OSError as error:
        if expected is None:
            return None
        raise Unavailable(f"The archive cannot be read: {error}", "archive_unavailable") from error
    if expected is not None and found != expected:
        raise Unavailable(
            f"This node's archive is not the one that holds the log (id {expected} in archive.json): "
            "give every node the same --archive.",
            "wrong_archive",
        )
    return found


class Archiver:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._archive = Archive(node.settings.archive_uri)
        self._name = secrets.token_hex(6)
        self._archived_at = time.monotonic()
        self._checked_at: float | None = None
        self._last_read: Numbered | None = None
        self._committed: ArchiveFile | None = None  # while it is the newest, the folder matches the list

    async def step(self) -> None:
        node = self._node
        node.snapshot.check_ready()
        state, now = await node.stream.state(), time.monotonic()
        if state.last == state.archived:
            self._archived_at = now
        large = state.bytes >= min(_FILE_BYTES, node.settings.stream_limit // 2)
        due = large or now - self._archived_at >= seconds(node.settings.archive_every)
        if not due and self._checked_at and now - self._checked_at < _CHECK_SECONDS:
            return
        self._checked_at = None
        try:
            archive_id = await checked_archive(node, self._archive)
            files = await self._finish_last()
            if due and await self._lead():
                await self._archive_some(state, files, archive_id)
                self._archived_at = now
        except (OSError, Unavailable) as error:
            code = getattr(error, "code", "")
            if code not in _NOT_THE_ARCHIVES_FAULT:
                self._show(failing=True, wrong=code == "wrong_archive")
            raise
        self._show(failing=False, wrong=False)
        self._checked_at = now

    def _show(self, failing: bool, wrong: bool) -> None:
        self._node.meter.gauges.update({("archive_failing",): int(failing), ("archive_wrong",): int(wrong)})

    async def _finish_last(self) -> int:
        """Finish what a crash may have cut short. Returns how many files are listed."""
        files, newest = await self._node.stream.newest_file()
        if newest != self._committed:
            self._committed = None
        if newest:
            await asyncio.to_thread(self._archive.publish, newest)
        return files

    async def _archive_some(self, state: StreamState, files: int, archive_id: str | None) -> None:
        archive, store = self._archive, self._node.client.store
        if archive_id is None:
            archive_id = await asyncio.to_thread(archive.id) or secrets.token_hex(8)
            await asyncio.to_thread(archive.mark, archive_id)
        if self._committed is None:
            await self._match_list()
        await asyncio.to_thread(archive.discard_pending, state.archived, store)
        self._last_read = None
        file, size = await asyncio.to_thread(
            archive.write, self._batches(state, files, asyncio.get_running_loop()), store
        )
        if await self._commit(state.archived, size, file, archive_id, files):
            self._committed = file
            await asyncio.to_thread(archive.publish, file)

    async def _commit(self, archived: int, size: int, file: ArchiveFile, archive_id: str, files: int) -> bool:
        while True:
            try:
                await self._read(file.last, file.last, files)
                return await self._node.stream.commit(archived, size, file, archive_id)
            except HeldStill:
                await asyncio.sleep(1)

    async def _match_list(self) -> None:
        """After a restore, a reset or a lossy failover, answers may be about to be archived again."""
        archive, store = self._archive, self._node.client.store
        published = await asyncio.to_thread(archive.names, "assignments", store)
        superseded = await asyncio.to_thread(archive.names, "superseded", store)
        # Read second, for a file is listed before it is published.
        listed: list[ArchiveFile] = []
        while files := (await self._node.stream.read(0, 0, len(listed)))[0]:
            listed += files
        for name in published - {file.name for file in listed}:
            _log.warning("Redis no longer lists %s: moving it to the archive's superseded/.", name)
            await asyncio.to_thread(archive.supersede, name)
        for file in listed:
            if file.name in superseded:
                await asyncio.to_thread(archive.publish, file)

    def _batches(self, state: StreamState, files: int, loop: asyncio.AbstractEventLoop) -> Iterator[Numbered]:
        """For the writer's thread: a file's worth of batches, fetched a few at a time."""
        after, size = state.archived, 0
        while after < state.last and size < _FILE_BYTES:
            batches = asyncio.run_coroutine_threadsafe(self._read(after, state.last, files), loop).result(30)
            for batch in batches:
                yield batch
                time.sleep(_PAUSE_SECONDS)
            after, size = batches[-1].number, size + sum(len(batch.data) for batch in batches)

    async def _read(self, after: int, last: int, files: int) -> list[Numbered]:
        """Each read overlaps the one before: a Redis that has gone back in time gives its numbers to other
        batches, and a file of both would lose answers."""
        overlap = [self._last_read] if self._last_read else []
        newer, batches = await self._node.stream.read(after - len(overlap), last, files)
        if newer or not await self._lead():
            raise Unavailable("Another node is archiving.", "redis_unavailable")
        if batches[: len(overlap)] != overlap or (after < last and batches == overlap):
            raise Unavailable("Redis lost the end of the log while it was being read.", "redis_unavailable")
        self._last_read = batches[-1]
        return batches[len(overlap) :]

    async def _lead(self) -> bool:
        return await self._node.presence.hold("archiver", self._name, _LEASE_SECONDS)
