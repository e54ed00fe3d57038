import asyncio
import signal
from contextlib import aclosing

import pytest

from allocator.core.errors import Invalid, Unavailable
from allocator.store.redis import identity, keys
from allocator.store.redis.client import Client
from allocator.store.redis.presence import Presence
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import MOST_WORDS
from tests.harness.redis import RedisServer, free_port
from tests.harness.topologies import Cluster, has_replicas
from tests.harness.waiting import eventually


def with_client(url, work):
    async def run():
        async with aclosing(Client(url)) as client:
            client.store = await identity.join(client)
            return await work(client)

    return asyncio.run(run())


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1?no_such_option=1",
        "rediss://:hunter2@127.0.0.1?ssl_cert_reqs=perhaps",
        "redis+sentinel://:hunter2@127.0.0.1",
        "redis+sentinel://:hunter2@127.0.0.1,/main",
        "unix+sentinel://127.0.0.1/main",
    ],
)
def test_a_bad_url_is_refused_at_once_and_keeps_its_password(url):
    with pytest.raises(Invalid, match="The Redis URL") as refusal:
        Client(url)
    assert "hunter2" not in refusal.value.detail


def test_options_in_the_url_cannot_change_the_shape_of_replies(tmp_path):
    with RedisServer(tmp_path) as redis:
        url = f"{redis.url}/3?protocol=3&decode_responses=true&socket_timeout=0.001"
        reply = with_client(url, lambda client: client.atomically(("HSET", "h", "a", 1), ("HGETALL", "h")))
        assert reply == [1, [b"a", b"1"]] and list(redis.client.info("keyspace")) == ["db3"]


def test_a_command_that_some_redis_would_refuse_as_too_long_is_sent_to_none(tmp_path):
    async def push(client):
        assert await client.call("RPUSH", "list", *range(MOST_WORDS - 2)) == MOST_WORDS - 2
        with pytest.raises(ValueError, match="the limit is 3999"):
            await client.call("RPUSH", "list", *range(MOST_WORDS - 1))
        with pytest.raises(ValueError, match="the limit is 3999"):
            await client.atomically(*[("RPUSH", "list", 1)] * 1_000)
        return await client.call("LLEN", "list")

    with RedisServer(tmp_path) as redis:
        assert with_client(redis.url, push) == MOST_WORDS - 2


def test_a_cluster_is_found_through_any_named_node_that_lives(tmp_path):
    with Cluster(tmp_path, replicas=False) as cluster:
        url = f"redis://127.0.0.1:{free_port()},127.0.0.1:{cluster.servers[1].port}"
        assert with_client(url, Client.routes) == keys.SHARDS
        assert all(server.client.keys("*:store") for server in cluster.servers)


def test_a_full_redis_still_leases_the_archiver_that_would_empty_it(tmp_path):
    async def lease(client):
        redis.client.config_set("maxmemory", 1)
        return [await Presence(client).hold("archiver", holder, 60) for holder in ("one", "other", "one")]

    with RedisServer(tmp_path) as redis:
        assert with_client(redis.url, lease) == [True, False, True]


def test_a_write_is_not_acknowledged_while_any_replica_lacks_it(tmp_path):
    async def write_twice(client):
        write = (Script("beat"), "roll", "member", 1)
        await client.count_replicas()
        await client.run(*write, replicate=True)
        second.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match="a replica did not confirm"):
            await client.run(*write, replicate=True)

    with RedisServer(tmp_path / "primary", "--repl-diskless-sync-delay", "0") as primary:
        follow = ("--replicaof", "127.0.0.1", str(primary.port))
        with RedisServer(tmp_path / "first", *follow), RedisServer(tmp_path / "second", *follow) as second:
            eventually(lambda: primary.client.incr("writes") and has_replicas(primary, 2))
            with_client(primary.url, write_twice)
