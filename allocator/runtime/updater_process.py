"""The updater's process. Every node has one, and leases say whose updater and archiver act."""

import asyncio

from allocator.service import clock
from allocator.service.control.updater import Updater
from allocator.service.log.archiver import Archiver
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings


async def run_updater(settings: Settings, stop: asyncio.Event) -> None:
    node = Node(settings)
    updater = Updater(node)
    async with node.running():
        async with alongside(
            clock.repeat("Updating experiments", updater.step, updater.pace),
            clock.repeat("Archiving the log", Archiver(node).step, 1),
        ):
            await stop.wait()
        await updater.leave()
