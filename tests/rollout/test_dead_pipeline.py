"""Users go on enrolling, and their events stop coming."""

from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.rollout.crowd import act, act_on_time, allocation, crashes, let_the_updater_look, verdict, visit

ALIKE, BETTER = {"a": 0.3, "b": 0.3}, {"a": 0.2, "b": 0.3}


def is_stale(node, key):
    return "stale_metric" in allocation(node, key)["alarms"]


def problems(node, key):
    return [problem for problem in node.status()["problems"] if problem.startswith(f"In {key},")]


def ramp_that_loses_its_pipeline(node, event):
    """At its second stage, with that stage's users, whose events have not come."""
    ramp = {"stages": [30, 40, 50], "hold": "1s"}
    key = node.create(salt="dead", strategy="ramp", ramp=ramp, metrics=[crashes(event)])
    act_on_time(node, key, visit(node, key, ids(5_000)), event, ALIKE)
    eventually(lambda: allocation(node, key)["percent"] == 40)
    let_the_updater_look(node)
    unheard = visit(node, key, ids(4_000, "unheard"))

    eventually(lambda: is_stale(node, key), 60)
    assert allocation(node, key)["percent"] == 40
    assert "events of crash to come again" in allocation(node, key)["waiting_for"]
    (problem,) = problems(node, key)
    assert "the events of crash have stopped coming" in problem
    return key, unheard


def test_a_ramp_holds_until_the_events_come_again(node, event):
    key, unheard = ramp_that_loses_its_pipeline(node, event)
    act_on_time(node, key, unheard, event, ALIKE)
    eventually(lambda: allocation(node, key)["percent"] == 50)
    assert (allocation(node, key)["alarms"], problems(node, key)) == ([], [])


def test_harm_that_a_dead_pipeline_hid_pauses_the_ramp_where_it_held(node, event):
    key, unheard = ramp_that_loses_its_pipeline(node, event)
    act_on_time(node, key, unheard, event, {"a": 0.3, "b": 0.9})
    eventually(lambda: node.show(key)["state"] == "paused")
    assert allocation(node, key)["percent"] == 40


def test_a_bandits_weights_stay(node, event):
    bandit, metrics = {"update_every": "1s"}, [{"key": "buy", "event": event}]
    key = node.create(salt="dead", strategy="bandit", bandit=bandit, metrics=metrics)
    act_on_time(node, key, visit(node, key, ids(2_000)), event, {"a": 0.3, "b": 0.33})
    eventually(lambda: allocation(node, key)["epoch"] > 1)
    unheard = visit(node, key, ids(2_000, "unheard"))
    eventually(lambda: is_stale(node, key), 60)
    let_the_updater_look(node)

    before = allocation(node, key)
    unheard |= visit(node, key, ids(2_000, "more"))
    let_the_updater_look(node)
    assert (allocation(node, key)["epoch"], allocation(node, key)["weights"]) == (
        before["epoch"],
        before["weights"],
    )

    act(node, unheard, event, {"a": 0.6, "b": 0.1})
    eventually(lambda: allocation(node, key)["weights"]["a"] > 0.8)
    assert not is_stale(node, key)


def test_no_verdict_is_final_while_a_guardrail_is_unheard(node, event):
    crash = f"{event}-crash"
    metrics = [{"key": "buy", "event": event, "window": "1s"}, crashes(crash)]
    key = node.create(salt="dead", metrics=metrics)
    act_on_time(node, key, visit(node, key, ids(3_000)), crash, ALIKE, habit="crash")
    let_the_updater_look(node)
    unheard = visit(node, key, ids(3_000, "unheard"))
    eventually(lambda: is_stale(node, key), 60)

    act_on_time(node, key, visit(node, key, ids(3_000)) | unheard, event, BETTER)
    node.settle()
    eventually(lambda: verdict(node, key)["status"] == "leading")
    assert node.results(key)["open_windows"] == 0
    assert "the events of crash have stopped coming" in verdict(node, key)["summary"]

    act_on_time(node, key, unheard, crash, ALIKE, habit="crash")
    eventually(lambda: verdict(node, key)["status"] == "winner")
    assert verdict(node, key)["summary"].startswith("Ship b")
    eventually(lambda: not is_stale(node, key))
