"""The archiver: the one process, by lease, that makes written volumes part of the archive, in order.

A volume is described in the archive first, and only then listed in Redis and trimmed from the stream.
"""

import asyncio
import logging
import secrets
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service.node import Node, holding
from allocator.service.recovery.reconciler import Reconciler
from allocator.store.archive.files import Archive, MissingFile, volume_name
from allocator.store.archive.records import Records
from allocator.store.archive.tables import SCHEMAS
from allocator.store.formats import FORMAT
from allocator.store.redis.cuts import Cuts
from allocator.store.redis.stream import Volume

_COMPACTED_AT_ONCE = 10
_MOST_COMPACTED_ROWS = 2_000_000
_LEASE_SECONDS = 10.0
_LOOK_SECONDS = 1.0
_log = logging.getLogger(__name__)


def worth_compacting(newest: list[Volume]) -> bool:
    """Ten small volumes of one day become one, and ten of those become one again."""
    alike = {(volume.folder, volume.level, volume.format) for volume in newest}
    if len(newest) < _COMPACTED_AT_ONCE or len(alike) > 1 or newest[0].format != FORMAT:
        return False
    return sum(volume.rows for volume in newest) <= _MOST_COMPACTED_ROWS


class Archiver:
    def __init__(self, node: Node, reconciler: Reconciler, written: asyncio.Event) -> None:
        self._node, self._reconciler, self._written = node, reconciler, written
        self._cuts = Cuts(node.client)
        self._archive, self._records = Archive(node.settings.archive_uri), Records(node.settings.archive_uri)
        self._name = secrets.token_hex(6)

    async def step(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._written.wait(), _LOOK_SECONDS)
        is_called, log = self._written.is_set(), self._reconciler.log
        self._written.clear()
        if log and (is_called or not log.is_in_sync):
            async with holding(self._node, "archiver", self._name, _LEASE_SECONDS) as is_mine:
                if is_mine:
                    await self._work()

    async def _work(self) -> None:
        node, log = self._node, await self._node.stream.state()
        ledger_version = (await node.catalog.listing()).ledger_version
        await node.stream.note_out_of_sync()
        if not log.is_in_sync:
            await self._match_list(ledger_version)
        while await self._list_written():
            await self._compact()
        await asyncio.to_thread(self._archive.discard_abandoned, log.archived, node.client.store)
        await self._check_not_caught_up(ledger_version)
        await node.stream.note_in_sync()

    async def _match_list(self, ledger_version: str) -> None:
        """Finish what a crash cut short, and set aside what is no part of the log."""
        node, archive = self._node, self._archive
        published = {
            kind: await asyncio.to_thread(archive.names, kind, node.client.store) for kind in SCHEMAS
        }
        # Read second, for a volume is listed before it is published.
        listed = await node.stream.volumes()
        log = await self._reconciler.confirm()
        await self._check_not_caught_up(ledger_version)
        # A volume is described before it is listed. Any beyond those is one that Redis has lost.
        end, written = listed[-1].last if listed else 0, [one for _, one in await self._cuts.next_written()]
        if await asyncio.to_thread(self._records.goes_beyond, log.id, end, written):
            await self._reconciler.catch_up()
            raise Unavailable("Redis was behind the archive.", "not_ready")
        await asyncio.to_thread(self._records.describe_only, log.id, listed)
        for kind, names in published.items():
            for name in names - {volume.name for volume in listed}:
                _log.warning("%s/%s is no part of the log: moving it to superseded/.", kind, name)
                await self._check_lead()
                await asyncio.to_thread(archive.supersede, name, kind)
        for volume in listed:
            if any(volume.name not in published[kind] for kind in volume.kinds):
                await self._check_lead()
                await asyncio.to_thread(archive.publish, volume)

    async def _list_written(self) -> bool:
        """Whether there were any."""
        ready = await self._cuts.next_written()
        if not ready:
            return False
        log = await self._reconciler.confirm()
        if (await self._cuts.next_written())[: len(ready)] != ready:
            raise _another_node()
        for cut, volume in ready:
            await self._check_lead()
            await asyncio.to_thread(self._records.describe, log.id, volume)
            if not await self._cuts.commit(cut, volume):
                raise _another_node()
        await asyncio.gather(*(asyncio.to_thread(self._archive.publish, volume) for _, volume in ready))
        return True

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
        log = await self._reconciler.confirm()
        await self._check_lead()
        for kind in whole.kinds:
            await asyncio.to_thread(self._archive.check, whole, kind)
        await asyncio.to_thread(self._records.describe, log.id, whole)
        if not await self._node.stream.replace(parts, whole):
            raise _another_node()
        await self._reconciler.confirm()
        for part in parts:
            await asyncio.to_thread(self._archive.delete, part)
            await asyncio.to_thread(self._records.forget, log.id, part)
        await asyncio.to_thread(self._archive.publish, whole)

    async def _check_not_caught_up(self, ledger_version: str) -> None:
        await self._check_lead()
        if (await self._node.catalog.listing()).ledger_version != ledger_version:
            raise Unavailable("Redis may have been caught up meanwhile.", "not_ready")

    async def _check_lead(self) -> None:
        if not await self._node.presence.hold("archiver", self._name, _LEASE_SECONDS):
            raise _another_node()


def _another_node() -> Unavailable:
    return Unavailable("Another node is archiving.", "redis_unavailable")
