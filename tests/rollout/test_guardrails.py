"""A guardrail is healthy only once harm is ruled out, and harm is caught however it comes."""

from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.rollout.crowd import (
    act,
    acts,
    allocation,
    crashes,
    guardrail,
    let_the_updater_look,
    served,
    verdict,
    visit,
)


def status(node, key):
    return node.results(key)["metrics"][1]["guardrail"]


def crash(node, key, event, users, rates):
    """They enrol, some of them crash, and that is counted."""
    before = node.total(key, "conversions", metric=1)
    crashed = act(node, visit(node, key, users), event, rates)
    eventually(lambda: node.total(key, "conversions", metric=1) == before + len(crashed))


def test_one_large_order_does_not_hide_a_fall_in_revenue(node, event):
    metrics = [{"key": "buy", "event": event}, guardrail("revenue", event, type="value")]
    key = node.create(salt="whale", metrics=metrics)
    variant = served(visit(node, key, ids(8_000)))
    # The treatment sells a fifth more orders, and each is so much smaller that it earns 30% less.
    rates, prices = {"a": 0.25, "b": 0.3}, {"a": 1.0, "b": 0.7 / 1.2}
    orders = {
        user: prices[variant[user]] * (20 + at % 60)
        for at, user in enumerate(variant)
        if acts(user, "buy", rates[variant[user]])
    }
    orders[next(user for user in orders if variant[user] == "b")] = 50_000
    node.send([{"user_id": user, "event": event, "value": value} for user, value in orders.items()])

    eventually(lambda: node.show(key)["state"] == "paused")
    eventually(lambda: node.total(key, "conversions") == len(orders))
    means = node.counts(key, "mean", metric=1)
    assert means["b"] > means["a"]
    assert status(node, key) == "harmed"
    assert "b" not in verdict(node, key)["winners"]
    assert "b harms the guardrail revenue" in verdict(node, key)["summary"]


def test_half_as_many_crashes_again_are_never_healthy(node, event):
    key, seen = node.create(salt="half", metrics=[{"key": "buy"}, crashes(event)]), []
    while "harmed" not in seen:
        assert len(seen) < 20, seen
        crash(node, key, event, ids(500, f"batch{len(seen)}-"), {"a": 0.06, "b": 0.09})
        seen.append(status(node, key))
    assert set(seen) == {"collecting", "harmed"}
    eventually(lambda: node.show(key)["state"] == "paused")


def test_late_harm_pauses_stays_shown_and_pauses_again_only_if_it_goes_on(node, event):
    clean, harmful = {"a": 0.1, "b": 0.1}, {"a": 0.1, "b": 0.25}
    key = node.create(salt="late", metrics=[{"key": "buy"}, crashes(event)])
    crash(node, key, event, ids(20_000), clean)
    assert status(node, key) == "healthy"
    let_the_updater_look(node)

    crash(node, key, event, ids(1_200, "late"), harmful)
    eventually(lambda: node.show(key)["state"] == "paused")
    assert "on the latest" in allocation(node, key)["paused_because"]
    let_the_updater_look(node)
    assert (status(node, key), allocation(node, key)["alarms"]) == ("harmed", ["guardrail"])

    node.do(key, "start")
    crash(node, key, event, ids(2_000, "mended"), clean)
    let_the_updater_look(node)
    assert (node.show(key)["state"], allocation(node, key)["paused_because"]) == ("running", None)

    # So much that it shows among all the users too.
    crash(node, key, event, ids(2_400, "again"), {"a": 0.1, "b": 0.4})
    eventually(lambda: node.show(key)["state"] == "paused")
    assert [entry["action"] for entry in node.history(key)][2:] == ["pause", "start", "pause"]
