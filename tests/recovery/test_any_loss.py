"""The real drainer, archiver and catch-up on a real Redis, stepped in a seeded order, with losses between."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing, suppress

import msgspec
import pytest

from allocator.core.errors import Unavailable
from allocator.core.outcome import Entry
from allocator.service.control.admin import Author
from allocator.service.events.ingest import Ingester
from allocator.service.log.archiver import Archiver
from allocator.service.log.cut_writer import CutWriter
from allocator.service.log.drainer import Drainer
from allocator.service.node import Node
from allocator.service.recovery.rebuilding import rebuild
from allocator.service.recovery.reconciler import Reconciler
from allocator.service.settings import Settings
from allocator.store.disk.journal import Frame, Journal
from allocator.store.redis import identity, keys, splice
from allocator.store.redis.cuts import Cuts
from loadtest.faults import audit

ENTRY = msgspec.msgpack.encode(Entry("key", "generation", None, "a", "draft", False, *[None] * 5))


class Deployment:
    def __init__(self, folder, redis, rng):
        settings = Settings(data_dir=folder, redis_url=redis.url, journal_limit="64MiB")
        self.node = Node(settings.model_copy(update={"archive_every": "0s"}))
        self.redis, self.rng = redis.client, rng
        self.answers, self.events, self.snapshots = [], [], []
        self.journal = Journal(self.node.data.journal, settings.journal_limit)
        self.ingester, self.writer = Ingester(self.node), CutWriter(self.node)
        self.drainer = Drainer(self.node)

    async def answer(self):
        for _ in range(self.rng.randint(1, 3)):
            self.answers.append(user := f"u{len(self.answers)}")
            self.journal.append(Frame(1_800_000_000_000, len(self.answers), [ENTRY], [user.encode()], {}))

    async def send(self):
        await self.ingester.ingest([{"event": "e", "user_id": (user := f"u{len(self.events)}")}])
        self.events.append(user)

    async def seal(self):
        self.journal.close()
        self.ingester.close()

    async def drain(self):
        await self.drainer.step()

    async def write(self):
        await self.writer.step()

    async def look(self):
        """As a process that has just started does."""
        reconciler = Reconciler(self.node)
        await reconciler.step()
        return reconciler

    async def archive(self):
        await self.write()
        self.writer.written.set()
        await Archiver(self.node, await self.look(), self.writer.written).step()

    async def snapshot(self):
        lasting = (key for key in self.redis.scan_iter(count=1_000) if b":lease:" not in key)
        self.snapshots.append({key: self.redis.dump(key) for key in lasting})

    async def go_back(self):
        await asyncio.sleep(0.002)  # no Redis comes back within the millisecond
        self.redis.flushall()
        for key, value in self.rng.choice(self.snapshots).items():
            self.redis.restore(key, 0, value)

    async def flush_and_rebuild(self):
        self.redis.flushall()
        await rebuild(self.node, Author("test"))

    async def die_while_catching_up(self):
        async def die(client, limit):
            if self.redis.hexists(keys.shared("log:state"), "splice:boundary"):
                raise Unavailable("killed")

        await self.go_back()
        with pytest.MonkeyPatch.context() as patch, suppress(Unavailable):
            patch.setattr(splice, "finish", die)
            await self.look()
        self.redis.delete(keys.shared(keys.lease("fence")))
        await self.look()

    async def settle(self):
        for step in (self.seal, self.look, self.look, self.drain, self.archive):
            await step()
        while (await self.node.stream.state()).bytes:
            await self.archive()


@pytest.mark.parametrize("seed", range(8))
def test_each_fact_is_archived_once_whatever_redis_loses(tmp_path, redis, seed):
    async def run():
        one = Deployment(tmp_path / "data", redis, random.Random(seed))
        steps = {
            one.answer: 6,
            one.send: 6,
            one.drain: 6,
            one.seal: 2,
            one.write: 2,
            one.archive: 4,
            one.look: 1,
        }
        steps |= {one.snapshot: 2, one.go_back: 2, one.flush_and_rebuild: 0.5, one.die_while_catching_up: 0.5}
        async with aclosing(one.node.client):
            await identity.join(one.node.client)
            await one.node.snapshot.refresh()
            await one.look()
            await one.snapshot()
            for step in one.rng.choices(list(steps), list(steps.values()), k=120):
                await step()
            await one.settle()
        return one

    one = asyncio.run(run())
    for kind, sent in (("assignments", one.answers), ("events", one.events)):
        found = audit.archived(one.node.settings.archive_uri, kind)["user_id"].to_pylist()
        assert Counter(found) == Counter(sent)


def test_a_volume_is_not_taken_for_another_that_has_the_same_numbers(tmp_path, redis):
    """Redis goes back, and its heartbeat hides that, as after a restore that was given another archive."""

    async def run():
        one = Deployment(tmp_path / "data", redis, random.Random(0))
        async with aclosing(one.node.client):
            await identity.join(one.node.client)
            await one.node.snapshot.refresh()
            for step in (
                one.look,
                one.snapshot,
                one.send,
                one.seal,
                one.archive,
                one.drain,
                one.drain,
                one.go_back,
            ):
                await step()
            assert not any(one.node.data.journal.iterdir())
            redis.client.hset(keys.shared("log:state"), "heartbeat", 1 << 50)
            await one.send()
            with pytest.raises(Unavailable, match="behind the archive"):
                await one.archive()
            await one.settle()
        return one.node.settings.archive_uri

    assert sorted(audit.archived(asyncio.run(run()), "events")["user_id"].to_pylist()) == ["u0", "u1"]


def test_several_writers_share_a_backlog_and_the_volumes_are_listed_in_order(tmp_path, redis):
    async def run():
        one = Deployment(tmp_path / "data", redis, random.Random(0))
        async with aclosing(one.node.client):
            await identity.join(one.node.client)
            await one.node.snapshot.refresh()
            await one.look()
            for _ in range(3):
                await one.send()
                await Cuts(one.node.client).oldest(0)
            assert await asyncio.gather(*(CutWriter(one.node).step() for _ in range(3))) == [True] * 3
            await one.archive()
            return await one.node.stream.volumes()

    assert [(volume.first, volume.last) for volume in asyncio.run(run())] == [(1, 1), (2, 2), (3, 3)]
