"""The drainer's process: all that moves a node's journals and pauses into Redis."""

import asyncio
import logging
import os
import time
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.control.keeper import SnapshotKeeper, forward_pauses
from allocator.service.log.drainer import Drainer
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings
from allocator.store.disk.datadir import DataDir, flush
from allocator.store.disk.journal import ANSWERS_SUFFIX
from allocator.store.redis.client import StoreLost

_log = logging.getLogger(__name__)


async def run_drainer(settings: Settings, stop: asyncio.Event) -> None:
    parent = os.getppid()
    node = Node(settings, SnapshotKeeper(DataDir(settings.data_dir)))
    chores = _Chores(node)
    async with node.running():
        async with alongside(
            clock.repeat("Draining the journal", chores.drain, chores.drainer.pace),
            clock.repeat("Flushing to disk", chores.flush, 1),
            clock.repeat("Recording local pauses", lambda: forward_pauses(node), 0.5),
        ):
            await stop.wait()
        # What cannot be drained now stays in the journal for the next start.
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(10):
                await chores.drainer.leave()
        if not settings.redis_url and os.getppid() != parent:
            # `serve` was killed, and nobody else is left to end its Redis.
            with suppress(Unavailable):
                await node.client.call("SHUTDOWN")


class _Chores:
    def __init__(self, node: Node) -> None:
        self.drainer = Drainer(node)
        self._node = node
        self._last_batch = 0
        self._drained_at = 0.0

    async def drain(self) -> None:
        with suppress(Unavailable):
            await self._notice_rollback()
        await self.drainer.step()
        self._drained_at = time.monotonic()

    async def flush(self) -> None:
        """Whatever holds the only copy. Doing it here leaves Redis and the workers free of the wait."""
        data = self._node.data
        paths = [] if self._node.settings.redis_url else list(data.redis.glob("appendonlydir/*.incr.aof"))
        if time.monotonic() - self._drained_at > 0.5:
            paths += [*data.journal.glob(f"*{ANSWERS_SUFFIX}"), data.journal]
        await asyncio.to_thread(flush, paths)

    async def _notice_rollback(self) -> None:
        try:
            last = (await self._node.stream.state()).last
        except StoreLost:
            self._last_batch = 0  # that has an alarm of its own
            raise
        if last < self._last_batch:
            _log.error("Redis has lost recent writes. What the journals still hold comes back from them.")
            self._node.meter.count("rollbacks")
        self._last_batch = last
