"""A person's change against the updater's."""

import asyncio

import pytest

from allocator.core.experiment import Change
from allocator.service import clock
from allocator.service.control import steering
from allocator.service.control.admin import Admin
from allocator.service.node import Node
from allocator.service.settings import Settings
from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.rollout.crowd import HEALTHY, act, allocation, let_the_updater_look, visit


def ramp_step(experiment):
    return steering.step_ramp(experiment, HEALTHY, clock.now() + 2 * 3_600_000)


def bandit_update(experiment):
    return Change(experiment.but(epoch=experiment.epoch.but(number=2, weights=[0.9, 0.1])))


@pytest.mark.parametrize(
    ("strategy", "automatic", "verb", "body"),
    [
        ("ramp", ramp_step, "pause", {}),
        ("ramp", ramp_step, "ramp", {"percent": 1}),
        ("bandit", bandit_update, "pause", {}),
    ],
)
def test_a_step_worked_out_before_a_persons_change_is_not_saved(node, strategy, automatic, verb, body):
    key = node.create(strategy=strategy, ramp={"hold": "1h"})

    async def race():
        second = Node(Settings(data_dir=node.data_dir))
        async with second.running():
            (stored,) = await second.catalog.read([key])
            theirs = await asyncio.to_thread(node.do, key, verb, **body)
            return theirs, await Admin(second).save_automatic(stored, automatic(stored.experiment))

    theirs, saved = asyncio.run(race())
    assert not saved
    now = node.show(key)
    assert (now["state"], now["version"], now["allocation"]["epoch"]) == (
        theirs["state"],
        theirs["version"],
        1,
    )


def test_pauses_stand_among_busy_ramps_and_bandits(node, event):
    ramp = {"strategy": "ramp", "ramp": {"stages": list(range(30, 51)), "hold": "1s"}}
    bandit = {
        "strategy": "bandit",
        "bandit": {"update_every": "1s"},
        "metrics": [{"key": "m", "event": event}],
    }
    keys = [node.create(**definition) for definition in (ramp, bandit) * 3]
    for key in keys:
        act(node, visit(node, key, ids(500, key)), event, {"a": 0.1, "b": 0.3})
    eventually(lambda: allocation(node, keys[0])["percent"] > 30)

    paused = [node.do(key, "pause")["allocation"] for key in keys]
    let_the_updater_look(node)
    for key, then in zip(keys, paused, strict=True):
        now = allocation(node, key)
        assert (node.show(key)["state"], now["percent"], now["epoch"]) == (
            "paused",
            then["percent"],
            then["epoch"],
        )
        assert node.history(key)[-1]["action"] == "pause"
