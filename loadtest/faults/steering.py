"""Faults that must not keep an edit from taking effect, nor events from being taken."""

import json
import signal
import time
from contextlib import contextmanager

import msgspec

from allocator.service.control.silence import FORGET_NODE_SECONDS
from allocator.store.redis import keys
from loadtest.faults.processes import kill
from loadtest.faults.rig import fault, two_nodes
from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually

_STALL_SECONDS = 6
_UNMATCHED_A_CALL = 45_000


@contextmanager
def second_node_dead(rig):
    """Gives its id."""
    dead = rig.nodes[1]
    with rig.excusing("kills", "closings"):
        dead.kill_all()
        rig.end_lease("archiver")
        yield (dead.data_dir / "node-id").read_text()
        dead.start()


def variants_of(node, key, users):
    """On an overloaded machine Redis can miss its deadline: they are then asked for again."""

    def answered():
        answers = node.assign_all(key, users)
        assert {one["reason"] for one in answers.values()} == {"split"}
        return {user: one["variant"] for user, one in answers.items()}

    return eventually(answered)


def age_silence(rig, node_id, seconds):
    """As if Redis had listened for that long. The updater may write over it, so it is set until it holds."""
    key, aged = keys.shared("silences"), []

    def counted_on():
        silences = json.loads(rig.redis.client.get(key) or "{}")
        heard = silences.get(node_id, {}).get("heard")
        if heard is not None and heard < seconds:
            silences[node_id]["heard"] = seconds
            aged.append(rig.redis.client.set(key, json.dumps(silences)))
        return bool(aged and heard > seconds)

    eventually(counted_on)


@fault(two_nodes)
def variant_removed_while_a_node_is_dead(rig):
    """Redis then stalls, and the updater dies, shortly before the wait for the node is over."""
    node, key = rig.node, rig.node.create(variants=variants("a", "b", "c"))
    earlier, later = ids(600, "earlier"), ids(1_500, "later")
    before = variants_of(rig.nodes[1], key, earlier)
    eventually(lambda: node.total(key) == len(earlier))
    with second_node_dead(rig) as dead:
        ok(node.try_edit(key, variants=variants("a", "b")))
        waiting = variants_of(node, key, earlier + later)
        assert set(waiting.values()) == {"a", "b"}
        assert all(waiting[user] == variant for user, variant in before.items() if variant != "c")

        age_silence(rig, dead, FORGET_NODE_SECONDS - 4)
        assert node.show(key)["allocation"]["weights_pending"]
        rig.redis.process.send_signal(signal.SIGSTOP)
        time.sleep(_STALL_SECONDS)
        rig.redis.process.send_signal(signal.SIGCONT)
        kill(node, "updater")
        rig.end_lease("archiver")
        eventually(lambda: not node.show(key)["allocation"]["weights_pending"], 60)
        assert variants_of(node, key, earlier + later) == waiting
    assert node.counts(key)["c"] == list(before.values()).count("c")
    assert not node.results(key)["srm"]["alarm"]


@fault(two_nodes)
def unmatched_events_while_a_node_is_dead(rig):
    """By default, as many as come in 15 minutes at 5,000 a second. They wait, but not in Redis."""
    node, calls = rig.node, max(rig.amount // 10, 1)
    node.create(metrics=[{"key": "seen"}])
    with second_node_dead(rig):
        for call in range(calls):
            events = [{"user_id": user, "event": "seen"} for user in ids(_UNMATCHED_A_CALL, f"nobody{call}-")]
            posted = ok(node.http.post("/events", content=msgspec.json.encode(events)))
            assert posted["accepted"] == _UNMATCHED_A_CALL

        def wait_in_the_archive():
            status = node.status()
            assert status["inbox_events"] >= calls * _UNMATCHED_A_CALL and status["stream_bytes"] < 500_000

        eventually(wait_in_the_archive, 90)
        rig.working()
    eventually(lambda: node.status()["inbox_events"] < _UNMATCHED_A_CALL, 90)
