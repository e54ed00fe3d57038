"""Faults of a lone Redis."""

import shutil
import signal
import time
from contextlib import contextmanager

from allocator.core import lifecycle
from allocator.core.experiment import Experiment
from allocator.store.redis import keys
from loadtest.faults.processes import kill
from loadtest.faults.rig import crowded, external, fault, two_nodes
from tests.harness.redis import free_port
from tests.harness.waiting import eventually


@contextmanager
def stopped(redis):
    redis.stop()
    yield
    redis.start()


def empty(rig):
    with stopped(rig.redis):
        shutil.rmtree(rig.redis.folder / "appendonlydir")
    rig.reports("came back empty")
    assert rig.node.metric("allocator_store_lost") == 1
    rig.degraded()


def succeeds(node, *arguments):
    done = node.command(*arguments)
    assert done.returncode == 0, done
    return done.stdout


def reasons(node, key):
    """On new connections, so as to meet every worker."""
    asks = {"experiment": key, "user_id": "probe", "peek": True}
    answers = (node.anonymous.get("/assign", params=asks, headers={"Connection": "close"}) for _ in range(12))
    return {answer.json()["reason"] for answer in answers}


@fault(external)
def redis_stopped(rig):
    with stopped(rig.redis):
        rig.degraded()
        assert rig.node.metric("allocator_redis_up") == 0


@fault(external)
def redis_paused(rig):
    rig.redis.process.send_signal(signal.SIGSTOP)
    rig.degraded()
    rig.redis.process.send_signal(signal.SIGCONT)


@fault(external)
def redis_full(rig):
    rig.redis.client.config_set("maxmemory", 1)
    rig.degraded()
    rig.reports("maxmemory")
    rig.redis.client.config_set("maxmemory", 0)


@fault(external)
def redis_read_only(rig):
    rig.redis.client.replicaof("127.0.0.1", free_port())
    rig.degraded()
    rig.reports("read only")
    rig.redis.client.replicaof("NO", "ONE")


@fault(external)
def scripts_flushed(rig):
    for _ in range(3):
        rig.redis.client.script_flush()
        rig.expect(200)


@fault(external)
def worker_starts_without_redis(rig):
    with stopped(rig.redis):
        with rig.excusing("kills", "outages"):
            rig.node.kill_all()
            rig.node.start()
        rig.degraded()


@fault(external)
def pause_without_redis(rig):
    node, key = rig.node, rig.traffic.keys["split"]
    with stopped(rig.redis):
        assert node.try_do(key, "pause", note="It is doing harm.").status_code == 202
        eventually(lambda: reasons(node, key) == {"paused"})
        with rig.excusing("kills"):
            kill(node, "worker")
        assert reasons(node, key) == {"paused"}
        assert node.status()["local_pauses"] == [key]
    while node.status()["local_pauses"]:
        assert reasons(node, key) == {"paused"}
    eventually(lambda: node.show(key)["state"] == "paused")
    assert node.history(key)[-1]["note"] == "It is doing harm."
    node.do(key, "start")


@fault(external)
def missed_notification(rig):
    """The pause is saved without ringing the bell that workers wait on."""
    redis, key = rig.redis.client, rig.traffic.keys["split"]
    experiment = Experiment.model_validate_json(redis.hget(keys.shared("experiments"), key))
    paused = lifecycle.pause(experiment, int(1000 * time.time())).experiment
    with redis.pipeline() as together:
        together.hset(keys.shared("experiments"), key, paused.model_dump_json())
        together.hset(keys.shared("tokens"), key, "unrung").hset(keys.shared("catalog"), "token", "unrung")
        together.execute()
    saved_at = time.monotonic()
    eventually(lambda: reasons(rig.node, key) == {"paused"})
    rig.expect("paused", rig.amount // 4)
    running = (told for told in list(rig.traffic.told) if told.answer["experiment"] == key)
    last = max(told.asked_at for told in running if told.answer["reason"] == "split")
    rig.notes.append(f"obeyed in {max(last - saved_at, 0):.2f} s")
    rig.late = last - saved_at > 1
    rig.node.do(key, "start")


@fault(external)
def redis_empty_then_reset(rig):
    empty(rig)
    assert "Put back" in succeeds(rig.node, "reset")


@fault(external)
def events_replayed_after_reset(rig):
    """The journal brings them back, and so does a pipeline that cannot know it."""
    redis_empty_then_reset(rig)
    rig.traffic.replay_events()


@fault(external)
def redis_empty_then_restore(rig):
    succeeds(rig.node, "backup", rig.folder / "backup")
    rig.working()
    empty(rig)
    assert "Restored" in succeeds(rig.node, "restore", rig.folder / "backup")


@fault(crowded)
def large_backup_and_restore(rig):
    file, began = rig.folder / "backup", time.monotonic()
    succeeds(rig.node, "backup", file)
    rig.notes.append(f"backed up in {time.monotonic() - began:.1f} s")
    assert not rig.traffic.counts[503]
    rig.working()
    began = time.monotonic()
    succeeds(rig.node, "restore", file, "--force")
    rig.notes.append(f"restored, with the ledger, in {time.monotonic() - began:.1f} s")
    eventually(lambda: rig.node.total(rig.crowd) == 1_000_000, 60)


@fault(external)
def redis_goes_back_in_time(rig):
    """As after a power cut, or a start from an old snapshot. A pause made since must stand, and the
    events since must come back from the journal."""
    node, key, files = rig.node, rig.traffic.keys["split"], rig.redis.folder / "appendonlydir"
    rollbacks = node.metric("allocator_rollbacks_total")
    shutil.copytree(files, rig.folder / "earlier")
    # Until the journal has been read again, Redis has no row for the users whom it has forgotten.
    with rig.excusing("failovers"):
        rig.working()
        newer = node.create()
        node.do(key, "pause")
        with stopped(rig.redis):
            shutil.rmtree(files)
            (rig.folder / "earlier").rename(files)
        while node.metric("allocator_rollbacks_total") == rollbacks:
            assert (reasons(node, key), reasons(node, newer)) == ({"paused"}, {"split"})
        eventually(lambda: node.show(key)["state"] == "paused" and node.show(newer)["state"] == "running")
    assert node.history(key)[-1]["action"] == "recover"
    node.do(key, "start")


@fault(two_nodes)
def node_cut_off(rig):
    """Its users' events reach Redis through the other node, long before their enrolments do."""
    rig.redis.client.execute_command("ACL", "SETUSER", "second", "off")
    rig.redis.client.client_kill_filter(user="second")
    rig.degraded()
    rig.reports("is silent")
    rig.redis.client.execute_command("ACL", "SETUSER", "second", "on")
    rig.healthy()
