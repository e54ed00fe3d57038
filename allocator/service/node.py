"""What every process of a node has: its settings, its ways to Redis and the disk, and its snapshot."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.settings import Settings
from allocator.service.snapshot import Snapshot
from allocator.store.disk.datadir import DataDir
from allocator.store.disk.following import CHANGES_SUFFIX, FollowingJournal
from allocator.store.disk.meters import Meter
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.store.redis.ledger import Ledger
from allocator.store.redis.presence import Member, Presence
from allocator.store.redis.stream import Stream
from allocator.store.redis.sums import Sums

ALIVE_SECONDS = 2.0  # a node or process that has been silent for longer is not waited for
_TICK_SECONDS = 0.2  # where answers are given, so that a local pause is soon obeyed


class Node:
    def __init__(self, settings: Settings, on_change: Callable[[Snapshot], None] | None = None) -> None:
        self.settings = settings
        self.data = DataDir(settings.data_dir)
        self.data.create()
        self.client = self.new_client()
        self.changes = FollowingJournal(self.data.journal, settings.journal_limit, CHANGES_SUFFIX)
        self.catalog = Catalog(self.client, self.changes)
        self.presence = Presence(self.client)
        self.ledger = Ledger(self.client)
        self.sums = Sums(self.client)
        self.stream = Stream(self.client)
        self.meter = Meter(self.data.run)
        self.snapshot = Snapshot(self.client, self.data, on_change)
        self.on_tick: list[Callable[[], None]] = [self.snapshot.obey_local_pauses]

    def new_client(self) -> Client:
        return connect(self.settings)

    @asynccontextmanager
    async def running(self, serving: bool = False) -> AsyncIterator[None]:
        with suppress(Unavailable, OSError):
            async with asyncio.timeout(1):
                await self.snapshot.refresh()
        try:
            async with alongside(
                clock.repeat("Following the experiments", self._follow, 0.1),
                clock.repeat("Housekeeping", self._tick, _TICK_SECONDS if serving else 1),
                clock.repeat("Counting replicas", self.client.count_replicas, 1),
            ):
                yield
        finally:
            self.changes.seal()
            await self._tick()
            await self.snapshot.leave()
            await self.client.close()

    async def obeyed(self, revision: int) -> bool:
        """Whether every live process, on any node, has this revision of the catalog."""
        return all(member.value >= revision for member in alive(await self.presence.followers.members()))

    async def _follow(self) -> bool:
        await self.snapshot.follow()
        return True

    async def _tick(self) -> None:
        for chore in self.on_tick:
            chore()
        self.meter.publish()


def connect(settings: Settings) -> Client:
    if settings.redis_url:
        return Client(settings.redis_url.get_secret_value())
    return Client(DataDir(settings.data_dir).private_redis_url(), replicas=False)


def alive(members: dict[str, Member]) -> list[Member]:
    return [member for member in members.values() if member.silence < ALIVE_SECONDS]


@asynccontextmanager
async def holding(node: Node, lease: str, holder: str, seconds: float) -> AsyncIterator[bool]:
    """Whether the lease was to be had. If so, it is kept for as long as the work lasts."""

    async def renew() -> None:
        while True:
            await asyncio.sleep(seconds / 5)
            with suppress(Unavailable):
                await node.presence.hold(lease, holder, seconds)

    if not await node.presence.hold(lease, holder, seconds):
        yield False
        return
    try:
        async with alongside(renew()):
            yield True
    finally:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await node.presence.hold(lease, holder, 0.001)


@asynccontextmanager
async def alongside(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
