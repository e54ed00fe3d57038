"""A replica that stays connected and says nothing. The server's clock is the test's."""

import asyncio
import signal
from types import SimpleNamespace

import pytest

from allocator.store.redis import server as server_module
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import Server, Unreplicated
from tests.harness.redis import RedisServer
from tests.harness.topologies import has_replicas, user
from tests.harness.waiting import eventually

PROMISED_SECONDS = 15
# It writes only where the key is new.
FOUND = Script("found", guarded=False)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    with RedisServer(folder / "0", "--repl-diskless-sync-delay", "0", *user("app", "secret")) as primary:
        follow = ("--replicaof", "127.0.0.1", str(primary.port))
        with RedisServer(folder / "1", *follow), RedisServer(folder / "2", *follow) as second:
            eventually(lambda: primary.client.incr("writes") and has_replicas(primary, 2))
            yield primary, second.process


@pytest.fixture
def play(servers, monkeypatch):
    """Runs a scene from the moment that a replica, which the server has counted, goes silent."""
    primary, replica = servers
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(server_module, "time", clock)

    async def run(scene):
        server = Server({"host": "127.0.0.1", "port": primary.port, "username": "app", "password": "secret"})
        # These stay in the pool, each with a place in the stream from before the silence.
        await asyncio.gather(*(server.count_replicas() for _ in range(3)))
        replica.send_signal(signal.SIGSTOP)
        try:
            await scene(server, clock)
        finally:
            await server.close()

    yield lambda scene: asyncio.run(run(scene))
    replica.send_signal(signal.SIGCONT)
    primary.client.flushall()
    eventually(lambda: primary.client.incr("writes") and primary.client.wait(2, 100) == 2)


async def is_acknowledged(server, key):
    try:
        await server.run(FOUND, (0, "", f"allocator:{key}", 1), replicate=True)
    except Unreplicated:
        return False
    return True


async def count_on_an_old_connection(server):
    """The first call takes the connection that was used last."""
    await asyncio.gather(server.call("TIME"), server.count_replicas())


def test_old_connections_neither_lengthen_the_wait_nor_begin_another(play):
    async def scene(server, clock):
        assert not await is_acknowledged(server, "first")
        clock.now += 10
        await count_on_an_old_connection(server)
        assert not await is_acknowledged(server, "second")
        clock.now += PROMISED_SECONDS - 10
        assert await is_acknowledged(server, "third")
        await server.close()
        await server.count_replicas()
        assert await is_acknowledged(server, "fourth")

    play(scene)


def test_a_process_that_writes_nothing_waits_at_the_same_time_as_the_rest(play):
    async def scene(server, clock):
        await count_on_an_old_connection(server)
        clock.now += PROMISED_SECONDS
        assert await is_acknowledged(server, "first")

    play(scene)


def test_a_replica_that_returns_is_waited_for_again(play, servers):
    primary, replica = servers

    async def scene(server, clock):
        await server.count_replicas()
        clock.now += PROMISED_SECONDS
        assert await is_acknowledged(server, "first")
        replica.send_signal(signal.SIGCONT)
        eventually(lambda: primary.client.incr("writes") and primary.client.wait(2, 100) == 2)
        await server.count_replicas()
        replica.send_signal(signal.SIGSTOP)
        assert not await is_acknowledged(server, "second")

    play(scene)
