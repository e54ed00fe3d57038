"""Faults of a replica, under two nodes that sign in with the least rights."""

import signal
import time

from loadtest.faults.rig import fault
from tests.harness.redis import RedisServer
from tests.harness.topologies import has_replicas, signed_in, user
from tests.harness.waiting import eventually

_PROMISED_SECONDS = 15
_WATCHED_SECONDS = 30


def replicated(rig):
    options = ("--repl-diskless-sync-delay", "0", *user("app", "secret"))
    rig.redis = rig.stack.enter_context(RedisServer(rig.folder / "redis", *options))
    follow = ("--replicaof", "127.0.0.1", str(rig.redis.port))
    rig.replicas = [rig.stack.enter_context(RedisServer(rig.folder / name, *follow)) for name in "ab"]
    eventually(lambda: rig.redis.client.incr("writes") and has_replicas(rig.redis, 2))
    for _ in range(2):
        rig.add_node(redis_url=signed_in(rig.redis.url, "app", "secret"), workers=1)


@fault(replicated)
def replica_silent(rig):
    """It stays connected. The back offices first write late in the silence, and must not begin a new wait."""
    silent, counts = rig.replicas[0].process, rig.traffic.counts
    silent.send_signal(signal.SIGSTOP)
    began, cost = time.monotonic(), 0.0
    rig.expect(503)
    while (elapsed := time.monotonic() - began) < _WATCHED_SECONDS:
        refused = counts[503]
        time.sleep(0.1)
        changed = elapsed < 10 or all(_takes_a_change(node) for node in rig.nodes)
        if counts[503] > refused or not changed:
            cost = time.monotonic() - began
    rig.working()
    silent.send_signal(signal.SIGCONT)
    rig.notes.append(f"writes were refused for {cost:.1f} s")
    rig.late = cost > _PROMISED_SECONDS


def _takes_a_change(node):
    definition = {"variants": [{"key": "a"}, {"key": "b"}]}
    return node.http.put(f"/admin/experiments/draft-{time.time_ns()}", json=definition).is_success
