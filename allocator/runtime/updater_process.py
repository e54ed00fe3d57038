"""The updater's process. Every node has one, and leases say whose updater and archiver act."""

import asyncio

from allocator.service import clock
from allocator.service.control.updater import Updater
from allocator.service.log.archive_check import watched
from allocator.service.log.archiver import Archiver
from allocator.service.log.cut_writer import CutWriter
from allocator.service.node import Node, alongside
from allocator.service.recovery.reconciler import Reconciler
from allocator.service.settings import Settings


async def run_updater(settings: Settings, stop: asyncio.Event) -> None:
    node = Node(settings)
    updater, reconciler, writer = Updater(node), Reconciler(node), CutWriter(node)
    archiver = Archiver(node, reconciler, writer.written)
    async with node.running():
        async with alongside(
            clock.repeat("Updating experiments", updater.step, updater.pace),
            clock.repeat(
                "Checking Redis against the archive", watched(node, "reconciling", reconciler.step), 1
            ),
            clock.repeat("Writing volumes", watched(node, "writing", writer.step), 1),
            clock.repeat("Archiving the log", watched(node, "listing", archiver.step), 0.1),
        ):
            await stop.wait()
        await updater.leave()
