"""One experiment's trouble, or its cost, neither blinds the updater to the others nor goes untold."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from redis import Redis

from allocator.service import clock
from allocator.service.control import steering, watch
from allocator.service.control.updater import Updater
from allocator.service.node import Node, alongside
from allocator.service.settings import Settings
from allocator.store.disk.datadir import DataDir
from allocator.store.redis import keys
from tests.harness.api import ids, ok, variants
from tests.harness.cli import Cli
from tests.harness.dashboard import Visitor
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.rollout.crowd import allocation, generation, visit


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """One of its own, whose log may have tracebacks."""
    with Serve(tmp_path_factory.mktemp("failing"), workers=1) as serve:
        yield serve


@pytest.fixture
def redis(node):
    with Redis.from_url(DataDir(node.data_dir).private_redis_url()) as client:
        yield client


def guarded(node, **definition):
    crash = {"key": "crash", "goal": "lower", "guardrail": True}
    return node.create(metrics=[{"key": "sale"}, crash], **definition)


def harm(node, key):
    answers = visit(node, key, ids(300, key))
    crashes = [{"user_id": user, "event": "crash"} for user, one in answers.items() if one["variant"] == "b"]
    return node.send(crashes)["accepted"]


def is_paused(node, key):
    return node.show(key)["state"] == "paused"


def others_are_guarded(node):
    harm(node, key := guarded(node))
    eventually(lambda: is_paused(node, key))


def own(node, key, name):
    return keys.shared(keys.owned(generation(node, key), name))


def failing(node, key):
    """Wait for the alarm, and return its sentence."""
    eventually(lambda: "updater_failing" in allocation(node, key)["alarms"])

    (sentence,) = (problem for problem in node.status()["problems"] if f" {key}:" in problem)
    return sentence


def clears(node, key):
    eventually(lambda: "updater_failing" not in allocation(node, key)["alarms"])


@contextmanager
def suspended(node, role):
    (process,) = node.children(role)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@pytest.mark.parametrize("damage", ["contents", "type"])
def test_sums_that_cannot_be_read(node, redis, damage):
    key, other = guarded(node), guarded(node)
    node.assign_all(key, ids(10, key))
    sums = own(node, key, "1:counted")
    with ExitStack() as until_mended:
        with suspended(node, "updater"):
            harmed = harm(node, other)
            eventually(lambda: node.total(other, "conversions", 1) == harmed)
            until_mended.enter_context(suspended(node, "counter"))  # or it would publish them again
            until_mended.callback(redis.restore, sums, 0, redis.dump(sums), replace=True)
            if damage == "type":
                redis.set(sums, "text")
            else:
                redis.hset(sums, mapping={"head": "odd a 1", "a1": "odd and short"})
        eventually(lambda: is_paused(node, other))
        assert f"{key}: its guardrails are not watched" in failing(node, key)
        assert node.status()["alarms"][key] == ["updater_failing"]
        assert node.metric("allocator_alarm", experiment=key, alarm="updater_failing") == 1
        assert "the updater is failing" in Cli(node)("show", key)
        with Visitor(node.url, node.token) as visitor:
            assert "Updater failing alarm" in visitor.get("/ui").text
            page = visitor.get(f"/ui/experiments/{key}").text
            assert "The updater is failing on this experiment" in page and 'id="do-pause"' in page
    clears(node, key)
    assert node.output().count(f"Cannot update {key}:") == 1


def test_weights_that_cannot_be_read_leave_its_guardrail_at_work(node, redis):
    key = guarded(node, strategy="bandit", bandit={"update_every": "1d"})
    ok(node.try_edit(key, variants=variants("a", "b", "c")))
    eventually(lambda: allocation(node, key)["epoch"] == 2)
    epochs = own(node, key, "epochs")
    whole = redis.hgetall(epochs)
    redis.hset(epochs, mapping={1: "{", 2: "{"})
    node.edit(key, variants=variants("a", "b"))
    assert "its earlier weights cannot be read" in failing(node, key)
    harm(node, key)
    eventually(lambda: is_paused(node, key))
    redis.hset(epochs, mapping=whole)
    clears(node, key)


@contextmanager
def unsavable(redis, key):
    """Another holds its range of the layer."""
    layers = keys.shared("layers")
    redis.hset(layers, "squatter", json.dumps({"key": key, "range": [0, 100]}))
    redis.hdel(layers, key)
    yield
    redis.hdel(layers, "squatter")


def test_a_pause_that_cannot_be_saved(node, redis):
    key = guarded(node, key="unsaved", layer={"key": "unsaved", "range": [0, 100]})
    with unsavable(redis, key):
        harm(node, key)
        assert "the pause cannot be saved" in failing(node, key)
        assert allocation(node, key)["alarms"] == ["guardrail", "updater_failing"]
        others_are_guarded(node)
    eventually(lambda: is_paused(node, key))
    clears(node, key)


def test_edited_weights_that_cannot_be_saved(node, redis):
    key = guarded(node, key="pending", layer={"key": "pending", "range": [0, 100]})
    redis.hset(keys.shared("nodes"), "dead", "0 0")
    ok(node.try_edit(key, variants=variants(a=1, b=3)))
    with unsavable(redis, key):
        redis.hdel(keys.shared("nodes"), "dead")
        assert "its edited weights cannot take effect" in failing(node, key)
        others_are_guarded(node)
    eventually(lambda: allocation(node, key)["epoch"] == 2)
    clears(node, key)


@contextmanager
def updater_here(node, redis):
    """In the place of the node's own, and in a thread of this process, where its code can be broken."""
    done = threading.Event()

    async def run():
        here = Node(Settings(data_dir=node.data_dir))
        updater = Updater(here)
        async with here.running(), alongside(clock.repeat("Updating", updater.step, 0.05)):
            await asyncio.to_thread(done.wait)
        await updater.leave()

    with suspended(node, "updater"), ThreadPoolExecutor(1) as pool:
        redis.delete(keys.shared(keys.lease("updater")))
        running = pool.submit(asyncio.run, run())
        try:
            yield
        finally:
            done.set()
        running.result()


@pytest.mark.parametrize(("strategy", "step"), [("bandit", "update_bandit"), ("ramp", "step_ramp")])
def test_a_step_that_raises_leaves_its_guardrail_at_work(node, redis, monkeypatch, strategy, step):
    monkeypatch.setattr(steering, step, lambda *_: 1 / 0)
    with updater_here(node, redis):
        key = guarded(node, strategy=strategy, ramp={"stages": [50]})
        visit(node, key, ids(10, "first"))
        assert "it takes no step (ZeroDivisionError" in failing(node, key)
        harm(node, key)
        eventually(lambda: is_paused(node, key))
    clears(node, key)


def test_a_costly_look_keeps_neither_the_others_nor_the_lease_waiting(node, redis, monkeypatch):
    began, over, health = threading.Event(), threading.Event(), watch.health

    def slow_for_many_variants(evidence):
        if len(evidence.variants) == 100:
            began.set()
            over.wait()
        return health(evidence)

    monkeypatch.setattr(watch, "health", slow_for_many_variants)
    monkeypatch.setattr(watch, "_COSTLY_CELLS", 99)
    lease = keys.shared(keys.lease("updater"))
    with updater_here(node, redis):
        try:
            guarded(node, variants=variants(*ids(100)))
            eventually(began.is_set)
            redis.delete(lease)
            others_are_guarded(node)
            assert redis.exists(lease)
        finally:
            over.set()
