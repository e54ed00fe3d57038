"""Faults of Sentinel and Cluster. Both speak TLS here, to two nodes that sign in with the least rights."""

from redis.crc import key_slot

from allocator.store.redis import keys
from loadtest.faults.rig import cluster, fault, sentinel
from tests.harness import topologies
from tests.harness.topologies import has_replicas, is_primary
from tests.harness.waiting import eventually

SLOTS = [key_slot(prefix.encode()) for prefix in keys.PREFIXES]


@fault(sentinel)
def sentinel_failover(rig):
    rig.redis.settle()
    old = rig.redis.primary()
    with rig.excusing("failovers"):
        old.stop()
        rig.degraded()
        eventually(lambda: rig.redis.primary() is not old, 90)
        rig.working()
    # It comes back believing that it is still the primary.
    old.start()


@fault(sentinel)
def sentinel_switchover(rig):
    """The old primary goes on taking writes, with a replica, for a while after the new one is chosen."""
    rig.redis.settle()
    old = rig.redis.primary()
    with rig.excusing("failovers"):
        rig.redis.sentinels[-1].client.sentinel_failover("main")
        eventually(lambda: rig.redis.primary() is not old, 90)
        rig.working()


@fault(sentinel)
def sentinel_stopped(rig):
    rig.redis.sentinels[0].stop()
    with rig.excusing("closings"):
        rig.node.stop()
        rig.node.start()
    rig.healthy()
    rig.redis.sentinels[0].start()


@fault(cluster)
def cluster_failover(rig):
    """Of the primary that the URL names, which also holds the definitions, the log and the sums."""
    old = rig.redis.owner(SLOTS[0])
    eventually(lambda: has_replicas(old, 1))
    with rig.excusing("failovers"):
        old.stop()
        rig.degraded()
        eventually(lambda: len(rig.redis.primaries()) == 3, 90)
        rig.working()
    old.start()
    eventually(lambda: has_replicas(rig.redis.owner(SLOTS[0]), 1))


@fault(cluster)
def cluster_switchover(rig):
    eventually(lambda: all(has_replicas(server, 1) for server in rig.redis.primaries()))
    replica = next(server for server in rig.redis.servers if not is_primary(server))
    topologies.cluster(replica, "FAILOVER")
    eventually(lambda: is_primary(replica))


@fault(cluster)
def slot_migration(rig):
    def spread():
        pattern = keys.owned(generation, "*")
        return all(any(server.client.scan_iter(f"*{pattern}")) for server in rig.redis.primaries())

    generation = rig.node.http.get(f"/admin/experiments/{rig.traffic.keys['bandit']}").headers["ETag"][1:17]
    eventually(spread)
    rig.redis.migrate(SLOTS[9], midway=lambda: rig.expect("fallback"))
    rig.working()
    rig.redis.migrate(SLOTS[0], midway=rig.degraded)
