"""A process that only writes volumes, for a node with more workers than its updater's process can archive."""

import asyncio

from allocator.service import clock
from allocator.service.log.archive_check import watched
from allocator.service.log.cut_writer import CutWriter
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings


async def run_archiver(settings: Settings, stop: asyncio.Event) -> None:
    node = Node(settings)
    writing = watched(node, "writing", CutWriter(node).step)
    async with node.running(), alongside(clock.repeat("Writing volumes", writing, 1)):
        await stop.wait()
