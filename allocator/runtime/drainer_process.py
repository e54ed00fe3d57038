"""The drainer's process: all that moves a node's journals and pauses into Redis."""

import asyncio
import os
import time
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.control.keeper import SnapshotKeeper, forward_pauses
from allocator.service.log.drainer import Drainer
from allocator.service.node import Node, alongside
from allocator.service.recovery.joining import Absence, found_or_adopt
from allocator.service.settings import Settings
from allocator.store.disk.datadir import DataDir, flush
from allocator.store.disk.journal import ANSWERS_SUFFIX


async def run_drainer(settings: Settings, stop: asyncio.Event) -> None:
    parent = os.getppid()
    node = Node(settings, SnapshotKeeper(DataDir(settings.data_dir)))
    chores = _Chores(node)
    async with node.running():
        async with alongside(
            clock.repeat("Draining the journal", chores.drain, chores.drainer.pace),
            clock.repeat("Telling the archive of this node", chores.tell_archive, clock.Pace(0.25, 1)),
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
        self._absence = Absence(node)
        self._drained_at = 0.0
        self._reaches_redis: bool | None = None

    async def drain(self) -> None:
        try:
            await found_or_adopt(self._node)
            await self.drainer.step()
        except Unavailable as error:
            self._reaches_redis = error.code not in ("redis_unavailable", "store_lost")
            raise
        self._drained_at, self._reaches_redis = time.monotonic(), True

    async def tell_archive(self) -> None:
        if self._reaches_redis is not None:
            await self._absence.note(self._reaches_redis)

    async def flush(self) -> None:
        """Whatever holds the only copy. Doing it here leaves Redis and the workers free of the wait."""
        data = self._node.data
        paths = [] if self._node.settings.redis_url else list(data.redis.glob("appendonlydir/*.incr.aof"))
        if time.monotonic() - self._drained_at > 0.5:
            paths += [*data.journal.glob(f"*{ANSWERS_SUFFIX}"), data.journal]
        await asyncio.to_thread(flush, paths)
