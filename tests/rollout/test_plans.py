"""A look at the data cannot choose the test, and a plan can end it early."""

import pytest

from tests.harness.api import ids, ok
from tests.harness.waiting import eventually
from tests.rollout.crowd import act_on_time, refused, settled_verdict, visit


def with_users(node, count, **analysis):
    key = node.create(analysis=analysis)
    visit(node, key, ids(count))
    eventually(lambda: node.total(key) == count)
    return key


def check(node, key, **changes):
    return node.http.post(f"/admin/experiments/{key}/check", json=node.show(key) | changes)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, {"planned_users": 500}, "the new plan is 100% met"),
        ({"planned_users": 5_000}, {"planned_users": 1_000}, "the new plan is 50% met"),
        ({"planned_users": 800}, {"planned_users": 5_000}, "the present plan is 62% met"),
        ({"planned_users": 800}, {}, "the present plan is 62% met"),
        ({}, {"alpha": 0.2}, "analysis.alpha is fixed"),
    ],
)
def test_the_test_cannot_be_chosen_after_a_look(node, before, after, words):
    key = with_users(node, 1_000, **before)
    was = node.show(key)["analysis"]
    refused(check(node, key, analysis=after), 409, words)
    refused(node.try_edit(key, analysis=after), 409, words)
    assert node.show(key)["analysis"] == was


def test_a_plan_may_be_made_changed_and_dropped_early(node):
    key = with_users(node, 1_000)
    for planned, method in ((1_001, "fixed_horizon"), (9_000, "fixed_horizon"), (None, "sequential")):
        assert check(node, key, analysis={"planned_users": planned}).status_code == 204
        edited = ok(node.try_edit(key, analysis={"planned_users": planned}))
        assert edited["analysis"]["planned_users"] == planned
        assert node.results(key)["verdict"]["method"] == method


@pytest.mark.parametrize(("rate", "status"), [(0.35, "winner"), (0.23, "collecting")])
def test_only_a_large_effect_ends_a_plan_early(node, event, rate, status):
    metrics = [{"key": "buy", "event": event, "window": "1s"}]
    key = node.create(salt="plan", metrics=metrics, analysis={"planned_users": 5_000})
    act_on_time(node, key, visit(node, key, ids(4_000)), event, {"a": 0.2, "b": rate})
    found = settled_verdict(node, key)
    assert (found["status"], found["method"], found["users"]) == (status, "fixed_horizon", 4_000)
    effect = node.results(key)["metrics"][0]["variants"][1]["effect"]
    assert effect["p_value"] < 0.05
    assert (effect["verdict_interval"][0] > 0) == (status == "winner")
