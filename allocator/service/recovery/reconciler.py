"""Keeping Redis and the archive in step, so that whatever Redis loses is noticed and put back unasked."""

import asyncio
import logging
import time
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.log.archive_check import checked_archive, wrong_archive
from allocator.service.node import Node
from allocator.service.recovery.catching_up import FenceHeld, catch_up, fenced
from allocator.service.recovery.ownership import Ownership
from allocator.service.recovery.rebuilding import check_described, refill
from allocator.service.recovery.reinstate import Occasion
from allocator.service.recovery.shards import mind_shards
from allocator.service.recovery.standing import BEAT_MS, Standing, standing
from allocator.store.archive.records import Owner, Records
from allocator.store.formats import format_of
from allocator.store.redis import identity
from allocator.store.redis.client import Recovering, StoreLost
from allocator.store.redis.stream import LogState

_log = logging.getLogger(__name__)


class Reconciler:
    """It runs on every node."""

    def __init__(self, node: Node) -> None:
        self.log: LogState | None = None  # as last seen, while this Redis owns the archive
        self._node = node
        self._ownership = Ownership(node)
        self._heartbeat = 0  # the highest that the archive has been seen to have
        self._look_at = 0.0
        self._looking = asyncio.Lock()

    async def step(self) -> None:
        node = self._node
        if not node.snapshot.store:
            return
        try:
            log = await node.stream.state()
            has_gone_back = log.heartbeat < max(self._heartbeat, node.snapshot.last_seen.heartbeat)
            if self.log is None or has_gone_back or time.monotonic() >= self._look_at:
                await self._look(must_beat=False)
            else:
                self.log = log
        except Recovering:
            await self._resume()
        except StoreLost:
            if not await self._rebuild_private_redis():
                raise

    async def confirm(self) -> LogState:
        """Before any change to what the archive describes. A Redis without the change is then seen to lag."""
        if log := await self._look(must_beat=True):
            return log
        raise Unavailable("This Redis does not own the archive.", "not_ready")

    async def catch_up(self) -> None:
        """For a caller that has found the archive to be ahead, whatever its heartbeat says."""
        async with self._looking:
            self.log = None
            await self._catch_up(await self._ownership.owner())

    async def _look(self, must_beat: bool) -> LogState | None:
        async with self._looking:
            self.log = None
            self.log = await self._keep_in_step(must_beat)
            self._look_at = time.monotonic() + BEAT_MS / 1000
            return self.log

    async def _keep_in_step(self, must_beat: bool) -> LogState | None:
        node = self._node
        # The archive first: whatever it says, Redis said earlier.
        owner = await self._ownership.owner()
        log, here = await node.stream.state(), await self._ownership.here(node.client)
        if log.last or len(here.nodes) > 1:  # until then a node may be given another
            await checked_archive(node, self._ownership.records)
        if owner and owner.store != node.snapshot.store:
            raise wrong_archive("belongs to another deployment")
        found = standing(owner, log, here, clock.now())
        self._heartbeat = owner.heartbeat if owner and found is Standing.OWNER else 0
        if found is Standing.BEHIND:
            await self._catch_up(owner)
        if found is not Standing.OWNER or not log.is_listed:
            return None
        if not await self._ownership.may_claim(node.client):
            return None
        is_fresh = owner and owner.heartbeat == log.heartbeat and clock.now() - owner.written_at < BEAT_MS / 2
        if not must_beat and is_fresh and not log.is_read_only:
            return log
        await self._beat(owner)
        return await node.stream.state()

    async def _beat(self, owner: Owner | None) -> None:
        node = self._node
        self._heartbeat = await self._ownership.claim(node.client, node.snapshot.store, owner)
        with suppress(Unavailable):  # a full Redis refuses these, and only archiving can make room
            await mind_shards(node)
            if node.settings.redis_url:
                await enter_absent_nodes(node, self._ownership.records)

    async def _catch_up(self, owner: Owner | None) -> None:
        node, store = self._node, self._node.snapshot.store
        log = await node.stream.state()
        # An archive that cannot be used must not leave Redis fenced off.
        await check_described(node, log.id, log.archived, store)
        before = await identity.stamped(node.client)
        if not before or identity.checked(before, "The data in Redis") != store:
            return
        with suppress(FenceHeld):  # another node is at it
            async with fenced(node, before, identity.CATCHING_UP, store, format_of(before)) as client:
                await catch_up(node, client, owner, Occasion())
            self._note_rollback("Redis had lost recent writes: it was caught up from the archive.")

    async def _resume(self) -> None:
        """Finish a catch-up whose process has died. Only a node that has the right archive may."""
        node, store = self._node, self._node.snapshot.store
        self.log, before = None, await identity.stamped(node.client)
        kind, owner = identity.interim_kind(before, store), await self._ownership.owner()
        if not before or not owner or owner.store != store:
            return
        with suppress(FenceHeld):
            if kind == identity.CATCHING_UP:
                async with fenced(node, before, kind, store, format_of(before)) as client:
                    await catch_up(node, client, owner, Occasion())
            elif kind == identity.REBUILDING:
                await refill(node, owner, Occasion("rebuild"))

    async def _rebuild_private_redis(self) -> bool:
        """Only if the archive says that it followed one: the node may just lack its URL, or its archive."""
        node, ownership = self._node, self._ownership
        self.log = None
        if node.settings.redis_url or await identity.stamped(node.client):
            return False
        owner = await ownership.owner()
        if not owner or not owner.is_private or owner.store != node.snapshot.store:
            return False
        if not await ownership.has_stopped(owner):
            return False
        with suppress(FenceHeld):  # an operator was quicker
            await refill(node, owner, Occasion("rebuild"))
            await identity.note_rebuilt_unasked(node.client)
            self._note_rollback("The private Redis was empty: it was rebuilt from the archive.")
        return True

    def _note_rollback(self, sentence: str) -> None:
        _log.error(sentence)
        self._node.meter.count("rollbacks")


async def enter_absent_nodes(node: Node, records: Records) -> None:
    """Put on the roll those that answer without Redis, so that they are waited for as a dead one is."""
    if absent := await asyncio.to_thread(records.absent):
        known = await node.presence.nodes.members()
        for name in absent:
            if name not in known:
                await node.presence.nodes.beat(name, 0)
            await asyncio.to_thread(records.forget_absent, name)
