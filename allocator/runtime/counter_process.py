"""The counter's process. Every node has one, and a lease says whose counts."""

import asyncio

from allocator.service import clock
from allocator.service.count.counter import Counter
from allocator.service.count.exporter import Exporter
from allocator.service.ledger.backfill import Backfiller
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings
from allocator.service.upgrade.upgrader import Upgrader


async def run_counter(settings: Settings, stop: asyncio.Event) -> None:
    node = Node(settings)
    counter = Counter(node)
    upgrader, backfiller = Upgrader(node), Backfiller(node)

    async def tend_ledger() -> None:
        """One after the other, for an upgrade ends by deleting the ledgers that are not needed."""
        await upgrader.finish_when_alone()
        await backfiller.step()

    async with node.running():
        async with alongside(
            clock.repeat("Upgrading the stored data", upgrader.convert, 1),
            clock.repeat("Holding the counter's lease", counter.hold_lease, clock.Pace(busy=0.25, idle=1.5)),
            clock.repeat("Counting", counter.step, counter.pace),
            clock.repeat("Exporting", Exporter(node, counter).step, 0),
            clock.repeat("Tending the ledger", tend_ledger, 0.5),
        ):
            await stop.wait()
        await counter.leave()
