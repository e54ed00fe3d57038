import asyncio

import numpy as np
import pytest

from allocator.core.errors import Unavailable
from allocator.stats.counts import ROW, Counts
from allocator.store.redis import identity, keys
from allocator.store.redis.client import Client
from allocator.store.redis.presence import Presence
from allocator.store.redis.stream import Stream, Tallies
from allocator.store.redis.sums import LEASE, Publisher, Sums
from tests.harness.redis import RedisServer

PHASE, ME = ("generation", 1), Publisher("me", "cache", 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as running:
        yield running


def on_sums(server, scenario):
    async def main():
        server.client.flushall()
        client = Client(server.url, replicas=False)
        client.store = await identity.join(client)
        await Presence(client).hold(LEASE, ME.holder, 600)
        try:
            await scenario(Sums(client), client)
        finally:
            await client.close()

    asyncio.run(main())


def counts(version, rows=30_000):
    """Several pieces' worth, in which every row tells the version."""
    table = np.zeros(rows, ROW)
    table["units"] = version
    return Counts(1, table)


def test_a_reader_never_sees_half_an_update(server):
    async def scenario(sums, _):
        async def publish():
            for version in range(2, 30):
                await sums.publish(ME, PHASE, counts(version, 30_000 + 1_000 * (version % 9)))
                await asyncio.sleep(0.002)

        await sums.publish(ME, PHASE, counts(1, 31_000))
        publishing, seen = asyncio.create_task(publish()), set()
        while not publishing.done():
            rows = (await sums.read(PHASE)).rows
            (version,) = set(rows["units"].tolist())
            assert len(rows) == 30_000 + 1_000 * (version % 9)
            seen.add(version)
        await publishing
        assert len(seen) > 1
        await sums.publish(ME, PHASE, counts(30, 1))
        assert server.client.hlen(keys.shared(keys.sums(*PHASE))) == 2

    on_sums(server, scenario)


def test_a_dimension_is_read_only_when_it_is_asked_for(server):
    async def scenario(sums, _):
        segments = {
            "day": {"2027-01-02": counts(2, 20_000).rows},
            "country": {"KR": counts(3, 9_000).rows, "US": counts(4, 1).rows},
        }
        await sums.publish(ME, PHASE, Counts(1, counts(1, 8_000).rows, segments))
        assert (await sums.read(PHASE)).segments == (await sums.read(PHASE, "device")).segments == {}
        found = await sums.read(PHASE, "country")
        assert list(found.segments) == ["country"]
        assert found.rows["units"].sum() == 8_000
        assert {value: rows["units"].sum() for value, rows in found.segments["country"].items()} == {
            "KR": 27_000,
            "US": 4,
        }

    on_sums(server, scenario)


def test_only_the_holder_of_the_lease_publishes(server):
    async def scenario(sums, _):
        with pytest.raises(Unavailable, match="lease"):
            await sums.publish(ME._replace(holder="another"), PHASE, counts(1))
        assert len((await sums.read(PHASE)).rows) == 0

    on_sums(server, scenario)


def test_a_cache_is_disowned_when_redis_has_reused_its_batches_numbers(server):
    async def scenario(sums, client):
        async def append(count):
            await Stream(client).append(None, [("events", b"x")] * count, 1 << 20, Tallies(count))

        await append(2)
        assert await sums.mark("cache", 0) == (2, 2)
        earlier = {
            name: server.client.dump(keys.shared(name)) for name in ("log", "log:state", "counter:marks")
        }
        await append(1)
        assert await sums.mark("cache", 2) == (3, 3)
        for name, dumped in earlier.items():
            server.client.restore(keys.shared(name), 0, dumped, replace=True)
        await append(5)

        assert await sums.mark("cache", 3) is None
        with pytest.raises(Unavailable, match="lost writes"):
            await sums.publish(ME._replace(batch=3), PHASE, counts(1))
        assert await sums.mark("cache", 2) == (7, 7)

    on_sums(server, scenario)
