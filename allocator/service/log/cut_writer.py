"""Turning a cut of the stream into a pending volume. This is the costly part of archiving, and every node
takes its share."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from itertools import chain

import msgspec
import pyarrow as pa

from allocator.core.errors import Unavailable
from allocator.core.fields import seconds
from allocator.service import clock
from allocator.service.log.archive_check import checked_archive
from allocator.service.node import Node, holding
from allocator.store.archive.files import Archive, day_folder, volume_name
from allocator.store.archive.records import Records
from allocator.store.archive.tables import tables_of
from allocator.store.batches import Kind
from allocator.store.redis.cuts import Cut, Cuts
from allocator.store.redis.stream import Batch, LogState, Volume

_PAUSE_SECONDS = 0.001  # between pages, for a worker that shares the core
_LEASE_SECONDS = 5.0


class CutWriter:
    def __init__(self, node: Node) -> None:
        self.written = asyncio.Event()  # set whenever any cut is seen to have its volume
        self._node = node
        self._cuts = Cuts(node.client)
        self._archive, self._records = Archive(node.settings.archive_uri), Records(node.settings.archive_uri)
        self._name = secrets.token_hex(6)

    async def step(self) -> bool:
        """Whether it wrote one."""
        node = self._node
        node.snapshot.check_ready()
        cuts = await self._cuts.oldest(1000 * seconds(node.settings.archive_every))
        if any(one.volume for one in cuts):
            self.written.set()
        unwritten = [one.cut for one in cuts if not one.volume]
        if not unwritten or not (log := await self._log_if_it_may_write()):
            return False
        for cut in unwritten:
            async with holding(node, f"cut:{cut.first}", self._name, _LEASE_SECONDS) as is_mine:
                if is_mine and await self._cuts.is_unwritten(cut):
                    await self._write(cut, log)
                    return True
        return False

    async def _log_if_it_may_write(self) -> LogState | None:
        await checked_archive(self._node, self._records)
        owner, log = await asyncio.to_thread(self._records.owner), await self._node.stream.state()
        is_owner = owner is not None and owner.log == log.id and owner.heartbeat <= log.heartbeat
        return log if is_owner and log.archive and log.is_listed and not log.is_read_only else None

    async def _write(self, cut: Cut, log: LogState) -> None:
        volume = await asyncio.to_thread(self._volume_of, cut, asyncio.get_running_loop())
        if log.upgraded_at and log.upgraded <= cut.last:
            volume = msgspec.structs.replace(volume, upgraded=log.upgraded, upgraded_at=log.upgraded_at)
        if await self._cuts.note_written(cut, volume):
            self.written.set()
        else:
            await asyncio.to_thread(self._archive.discard, volume.name)

    def _volume_of(self, cut: Cut, loop: asyncio.AbstractEventLoop) -> Volume:
        """In a thread, which fetches a page at a time."""
        offsets: dict[str, int] = {}

        def facts() -> Iterator[tuple[Kind, pa.Table]]:
            after = cut.first - 1
            while after < cut.last:
                batches = asyncio.run_coroutine_threadsafe(self._read(after, cut.last), loop).result(30)
                offsets.update({place.segment: place.end for batch in batches if (place := batch.place)})
                yield from tables_of(batches)
                after = batches[-1].number
                time.sleep(_PAUSE_SECONDS)

        tables = facts()
        kind, table = first = next(tables)
        # A backlog is filed under the day of its first answer. An event's own time may be any.
        began = table["timestamp"][0].value if kind == "assignments" else clock.now()
        name = volume_name(day_folder(began), cut.first, self._node.client.store)
        volume = self._archive.write(name, cut.last, chain([first], tables))
        return msgspec.structs.replace(volume, offsets=offsets)

    async def _read(self, after: int, last: int) -> list[Batch]:
        batches = (await self._node.stream.read(after, last)).batches
        if not batches:
            raise Unavailable("Another node archived the batches, or Redis lost them.", "redis_unavailable")
        return batches
