"""Moving the log from Redis's stream to the archive: write a volume, list it, and only then trim."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain

import pyarrow as pa

from allocator.core.errors import Unavailable
from allocator.core.fields import seconds
from allocator.service import clock
from allocator.service.log.archive_check import checked_archive
from allocator.service.node import Node, alongside
from allocator.store.archive.files import Archive, MissingFile, day_folder, volume_name
from allocator.store.archive.tables import SCHEMAS, tables_of
from allocator.store.batches import Kind
from allocator.store.formats import FORMAT
from allocator.store.redis.client import HeldStill
from allocator.store.redis.stream import Batch, LogState, Volume

_VOLUME_BYTES = 32 << 20
_COMPACTED_AT_ONCE = 10
_MOST_COMPACTED_ROWS = 2_000_000
_PAUSE_SECONDS = 0.001  # between pages, for a worker that shares the core
_LEASE_SECONDS = 10.0
_CHECK_SECONDS = 10.0
_NOT_THE_ARCHIVES_FAULT = ("redis_unavailable", "store_lost", "backup_running")
_log = logging.getLogger(__name__)


def worth_compacting(newest: list[Volume]) -> bool:
    """Ten small volumes of one day become one, and ten of those become one again."""
    alike = {(volume.folder, volume.level, volume.format) for volume in newest}
    if len(newest) < _COMPACTED_AT_ONCE or len(alike) > 1 or newest[0].format != FORMAT:
        return False
    return sum(volume.rows for volume in newest) <= _MOST_COMPACTED_ROWS


class Archiver:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._archive = Archive(node.settings.archive_uri)
        self._name = secrets.token_hex(6)
        self._archived_at = time.monotonic()
        self._checked_at: float | None = None
        self._last_read: Batch | None = None
        self._bytes_read = 0
        self._matched: list[Volume] | None = None  # the newest volume when the files last matched the list
        self._marked = ""

    async def step(self) -> None:
        node = self._node
        node.snapshot.check_ready()
        state, now = await node.stream.state(), time.monotonic()
        if state.last == state.archived:
            self._archived_at = now
        large = state.bytes >= min(_VOLUME_BYTES, node.settings.stream_limit // 2)
        due = large or now - self._archived_at >= seconds(node.settings.archive_every)
        checked_lately = self._checked_at and now - self._checked_at < _CHECK_SECONDS
        if not state.is_listed or (checked_lately and not due):
            return
        self._checked_at = None
        try:
            archive_id = await checked_archive(node, self._archive)
            if await self._work(state, archive_id, due):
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

    async def _work(self, state: LogState, archive_id: str | None, due: bool) -> bool:
        """Whether a volume was written."""
        newest = await self._node.stream.newest_volumes(1)
        in_doubt = newest != self._matched
        has_work = due or (in_doubt and bool(newest))
        if not has_work or not await self._lead():
            return False
        self._matched = None
        async with alongside(clock.repeat("Holding the archiver's lease", self._check_lead, 1)):
            if in_doubt:
                await self._match_list()
            if due:
                await self._archive_some(state, await self._mark(archive_id))
                await self._compact()
        self._matched = await self._node.stream.newest_volumes(1)
        return due

    async def _mark(self, archive_id: str | None) -> str:
        """Give the archive an id if it has none, and this format."""
        if archive_id != self._marked:
            archive_id = archive_id or await asyncio.to_thread(self._archive.id) or secrets.token_hex(8)
            await asyncio.to_thread(self._archive.mark, archive_id)
            self._marked = archive_id
        return self._marked

    async def _match_list(self) -> None:
        """Finish what a crash cut short. And after a restore, a reset or a lossy failover, facts may be
        about to be archived again."""
        archive, store = self._archive, self._node.client.store
        published = {kind: await asyncio.to_thread(archive.names, kind, store) for kind in SCHEMAS}
        # Read second, for a volume is listed before it is published.
        listed = await self._node.stream.volumes()
        for kind, names in published.items():
            for name in names - {volume.name for volume in listed}:
                _log.warning("Redis no longer lists %s/%s: moving it to superseded/.", kind, name)
                await self._check_lead()
                await asyncio.to_thread(archive.supersede, name, kind)
        for volume in listed:
            if any(volume.name not in published[kind] for kind in volume.kinds):
                await self._check_lead()
                await asyncio.to_thread(archive.publish, volume)

    async def _archive_some(self, state: LogState, archive_id: str) -> None:
        archive, store = self._archive, self._node.client.store
        await asyncio.to_thread(archive.discard_pending, state.archived, store)
        self._last_read, self._bytes_read = None, 0
        volume = await asyncio.to_thread(self._write, state, asyncio.get_running_loop())

        async def commit() -> bool:
            await self._read(volume.last, volume.last)
            return await self._node.stream.commit(state.archived, self._bytes_read, volume, archive_id)

        await _once_no_backup_runs(commit)
        await asyncio.to_thread(archive.publish, volume)

    async def _compact(self) -> None:
        archive, stream = self._archive, self._node.stream
        while worth_compacting(parts := await stream.newest_volumes(_COMPACTED_AT_ONCE)):
            name = volume_name(parts[0].folder, parts[0].first, self._node.client.store)
            try:
                whole = await asyncio.to_thread(archive.merge, name, parts)
            except MissingFile as error:
                _log.error("Some files stay uncompacted, for the archive's %s.", error)
                return
            await self._replace(parts, whole)

    async def _replace(self, parts: list[Volume], whole: Volume) -> None:
        async def commit() -> bool:
            await self._check_lead()
            for kind in whole.kinds:
                await asyncio.to_thread(self._archive.check, whole, kind)
            return await self._node.stream.replace(parts, whole)

        await _once_no_backup_runs(commit)
        for part in parts:
            await asyncio.to_thread(self._archive.delete, part)
        await asyncio.to_thread(self._archive.publish, whole)

    def _write(self, state: LogState, loop: asyncio.AbstractEventLoop) -> Volume:
        facts = self._facts(state, loop)
        kind, table = first = next(facts)
        # A backlog is filed under the day of its first answer. An event's own time may be any.
        began = table["timestamp"][0].value if kind == "assignments" else clock.now()
        name = volume_name(day_folder(began), state.archived + 1, self._node.client.store)
        return self._archive.write(name, chain([first], facts))

    def _facts(self, state: LogState, loop: asyncio.AbstractEventLoop) -> Iterator[tuple[Kind, pa.Table]]:
        """For the writer's thread: a volume's worth, fetched a page at a time."""
        after = state.archived
        while after < state.last and self._bytes_read < _VOLUME_BYTES:
            batches = asyncio.run_coroutine_threadsafe(self._read(after, state.last), loop).result(30)
            yield from tables_of(batches)
            after = batches[-1].number
            self._bytes_read += sum(len(batch.data) for batch in batches)
            time.sleep(_PAUSE_SECONDS)

    async def _read(self, after: int, last: int) -> list[Batch]:
        """Each read overlaps the one before: a Redis that has gone back in time gives its numbers to other
        batches, and a volume of both would lose facts."""
        overlap = [self._last_read] if self._last_read else []
        volumes, batches = await self._node.stream.read(after - len(overlap), last)
        if volumes:
            raise _another_node()
        await self._check_lead()
        is_cut_short = after < last and batches == overlap
        if is_cut_short or batches[: len(overlap)] != overlap:
            raise Unavailable("Redis lost the end of the log while it was being read.", "redis_unavailable")
        self._last_read = batches[-1]
        return batches[len(overlap) :]

    async def _lead(self) -> bool:
        return await self._node.presence.hold("archiver", self._name, _LEASE_SECONDS)

    async def _check_lead(self) -> None:
        if not await self._lead():
            raise _another_node()


async def _once_no_backup_runs(commit: Callable[[], Awaitable[bool]]) -> None:
    while True:
        try:
            if await commit():
                return
            raise _another_node()
        except HeldStill:
            await asyncio.sleep(1)


def _another_node() -> Unavailable:
    return Unavailable("Another node is archiving.", "redis_unavailable")
