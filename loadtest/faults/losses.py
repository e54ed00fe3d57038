"""Faults in which Redis loses data, after the journals have let go of some of it."""

import shutil
from contextlib import contextmanager

from redis import Redis

from allocator.store.disk.datadir import DataDir
from allocator.store.redis import keys
from loadtest.faults.failovers import SLOTS
from loadtest.faults.outages import stopped, succeeds
from loadtest.faults.processes import kill
from loadtest.faults.rig import cluster, external, fault, private, s3, sentinel, two_nodes
from tests.harness.waiting import eventually


def leave_only_the_archive(rig):
    """A segment is deleted once it is archived and its writer has ended."""
    rig.working()
    segments = [
        path for node in rig.nodes for path in node.data_dir.glob("journal/*") if path.suffix != ".changes"
    ]
    for node in rig.nodes:
        for role in ("worker", "backoffice"):
            with rig.excusing("kills", "outages"):
                kill(node, role, every=True)
    eventually(lambda: not any(path.exists() for path in segments), 60)
    rig.working()


def rebuilt(rig):
    rig.reports("came back empty")
    rig.degraded()
    assert "The ledger and the reports are complete." in succeeds(rig.node, "rebuild")


@contextmanager
def going_back(redis):
    """Afterwards Redis holds what it held before, as when it starts from an old snapshot."""
    files, earlier = redis.folder / "appendonlydir", redis.folder / "earlier"
    shutil.copytree(files, earlier)
    yield
    with stopped(redis):
        shutil.rmtree(files)
        earlier.rename(files)


@fault(external)
def flushall(rig):
    leave_only_the_archive(rig)
    rig.redis.client.flushall()
    rebuilt(rig)


@fault(external)
def flushall_again_while_rebuilding(rig):
    leave_only_the_archive(rig)
    rig.redis.client.flushall()
    succeeds(rig.node, "rebuild", "--no-wait")
    rig.expect(200)
    rig.redis.client.flushall()
    rebuilt(rig)


@fault(private)
def flushall_private(rig):
    leave_only_the_archive(rig)
    with Redis.from_url(DataDir(rig.node.data_dir).private_redis_url(), protocol=2) as redis:
        redis.flushall()
    eventually(lambda: "was rebuilt from the archive" in rig.node.output())
    rig.healthy()


@fault(private)
def private_redis_deleted(rig):
    leave_only_the_archive(rig)
    with rig.excusing("kills", "outages"):
        rig.node.kill_all()
        shutil.rmtree(rig.node.data_dir / "redis")
        rig.node.start()
    rig.healthy()


@fault(two_nodes)
def flushall_two_nodes(rig):
    leave_only_the_archive(rig)
    rig.redis.client.flushall()
    rebuilt(rig)
    rig.healthy()


@fault(s3)
def s3_flushall(rig):
    flushall_two_nodes(rig)


@fault(sentinel)
def sentinel_flushall(rig):
    leave_only_the_archive(rig)
    rig.redis.primary().client.flushall()
    rebuilt(rig)


@fault(cluster)
def cluster_primaries_flushed(rig):
    """One that holds only some of the ledger, and then the one that holds the log."""
    leave_only_the_archive(rig)
    for slot in (SLOTS[9], SLOTS[0]):
        rig.redis.owner(slot).client.flushall()
        rig.reports("came back empty")
        succeeds(rig.node, "rebuild")
        rig.working()


@fault(external)
def rollback_past_the_journals(rig):
    """Answers and events go on arriving under numbers that the archive has given to others."""
    rollbacks = rig.node.metric("allocator_rollbacks_total")
    with going_back(rig.redis):
        leave_only_the_archive(rig)
    eventually(lambda: rig.node.metric("allocator_rollbacks_total") > rollbacks)
    rig.healthy()


@fault(external)
def rollback_with_the_node_restarted(rig):
    with rig.excusing("kills", "outages"):
        with going_back(rig.redis):
            leave_only_the_archive(rig)
            rig.node.kill_all()
        rig.node.start()
    eventually(lambda: rig.node.metric("allocator_rollbacks_total") > 0)
    rig.healthy()


@fault(two_nodes)
def rollback_two_nodes(rig):
    with going_back(rig.redis):
        leave_only_the_archive(rig)
    eventually(lambda: any("caught up from the archive" in node.output() for node in rig.nodes))
    rig.healthy()


@fault(cluster)
def cluster_shard_rolled_back(rig):
    """Its primary is back before a replica can take over. Until that is noticed, its users can draw again."""
    primary = rig.redis.owner(SLOTS[9])
    with rig.excusing("failovers"):
        with going_back(primary):
            leave_only_the_archive(rig)
            heartbeats = keys.PREFIXES[9] + "heartbeat"
            heartbeat = primary.client.get(heartbeats)
            eventually(lambda: primary.client.get(heartbeats) != heartbeat)
        eventually(lambda: any("A shard of Redis has lost" in node.output() for node in rig.nodes))
    rig.healthy()


@fault(external)
def old_backup_restored(rig):
    succeeds(rig.node, "backup", rig.folder / "backup")
    leave_only_the_archive(rig)
    succeeds(rig.node, "restore", rig.folder / "backup", "--force")
    rig.healthy()
