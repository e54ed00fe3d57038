"""The drainer's process: all that moves a node's answers, events and pauses into Redis."""

import asyncio
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.drainer import Drainer
from allocator.service.folder import Folder
from allocator.service.keeper import SnapshotKeeper, forward_pauses
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings
from allocator.store.datadir import DataDir


async def run_drainer(settings: Settings, stop: asyncio.Event) -> None:
    node = Node(settings, SnapshotKeeper(DataDir(settings.data_dir)))
    drainer = Drainer(node)
    async with node.running():
        async with alongside(
            clock.repeat("Draining the journal", drainer.step, 0.1),
            clock.repeat("Counting events", Folder(node).step, 0.05),
            clock.repeat("Recording local pauses", lambda: forward_pauses(node), 0.2),
        ):
            await stop.wait()
        # What cannot be drained now stays in the journal for the next start.
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(10):
                await drainer.leave()
