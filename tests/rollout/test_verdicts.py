"""When a verdict is final, and what its summary advises."""

from datetime import datetime

import pytest

from tests.harness.api import ids, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import (
    act,
    act_on_time,
    crashes,
    enrolled_at,
    settled_verdict,
    verdict,
    visit,
)

BETTER = {"a": 0.2, "b": 0.3}


def buying(event, window="2s"):
    return {"key": "buy", "event": event, "window": window}


@pytest.mark.parametrize("strategy", ["split", "bandit"])
def test_converting_sooner_gives_only_a_lead(node, event, strategy):
    key, users = node.create(salt="soon", strategy=strategy, metrics=[buying(event, "1h")]), ids(4_000)
    answers = visit(node, key, users)
    early = act(node, answers, event, {"a": 0.1, "b": 0.3})
    eventually(lambda: node.total(key, "conversions") == len(early))
    lead = verdict(node, key)
    assert (lead["status"], lead["winners"]) == ("leading", ["b"])
    assert lead["summary"].startswith("Wait before deciding")
    first_closes = min(enrolled_at(node, key, users).values()) + 3_600
    assert datetime.fromisoformat(lead["final_from"]).timestamp() >= first_closes - 0.001

    everyone = act(node, answers, event, {"a": 0.3, "b": 0.3})
    eventually(lambda: node.total(key, "conversions") == len(everyone))
    assert (verdict(node, key)["status"], verdict(node, key)["winners"]) == ("collecting", [])


def test_a_lead_is_no_win_when_the_test_is_stopped(node, event):
    key = node.create(salt="soon", metrics=[buying(event, "1h")])
    act(node, visit(node, key, ids(4_000)), event, BETTER)
    eventually(lambda: verdict(node, key)["status"] == "leading")
    node.do(key, "stop")
    ended = verdict(node, key)
    assert (ended["status"], ended["final_from"]) == ("leading", None)
    assert ended["summary"].startswith("Treat this as a lead, not a win")


def test_a_gain_that_converts_later_is_not_called_no_difference(node, event):
    """Two tests of the same users, whose windows close in one and stay open in the other."""
    closed, still_open = (
        node.create(salt="later", metrics=[buying(event, window)], analysis={"margin": 15})
        for window in ("2s", "1h")
    )
    visit(node, still_open, ids(10_000))
    answers = visit(node, closed, ids(10_000))
    act_on_time(node, closed, answers, event, {"a": 0.4, "b": 0.4})
    assert settled_verdict(node, closed)["status"] == "no_difference"
    assert node.counts(still_open, "conversions") == node.counts(closed, "conversions")
    assert verdict(node, still_open)["status"] == "collecting"

    act_on_time(node, closed, answers, event, {"a": 0.4, "b": 0.45}, delay=1.5)
    eventually(lambda: verdict(node, still_open)["status"] == "leading")
    assert (verdict(node, closed)["status"], verdict(node, closed)["winners"]) == ("winner", ["b"])


def test_a_win_waits_for_a_guardrail_that_is_unproven(node, event):
    crash = f"{event}-crash"
    key = node.create(salt="doubt", metrics=[buying(event), crashes(crash)])
    answers = visit(node, key, ids(4_000))
    act_on_time(node, key, answers, event, BETTER)
    act(node, answers, crash, {"a": 0.005, "b": 0.005}, habit="crash")
    doubted = settled_verdict(node, key)
    assert (doubted["status"], doubted["unproven"]) == ("winner", ["crash"])
    assert doubted["summary"].startswith("Wait before deciding: b wins on buy")
    assert doubted["summary"].endswith("but harm to the guardrail crash is not ruled out.")

    act(node, answers, crash, {"a": 0.3, "b": 0.3}, habit="crash")
    eventually(lambda: verdict(node, key)["unproven"] == [])
    assert verdict(node, key)["summary"].startswith("Ship b: it wins on buy")


def test_a_win_names_a_secondary_metric_that_is_clearly_worse(node, event):
    refund = {"key": "refund", "event": f"{event}-refund", "goal": "lower"}
    key = node.create(salt="doubt", metrics=[buying(event), refund])
    answers = visit(node, key, ids(4_000))
    act_on_time(node, key, answers, event, BETTER)
    act(node, answers, refund["event"], {"a": 0.02, "b": 0.1})
    summary = settled_verdict(node, key)["summary"]
    assert summary.startswith("Weigh this before deciding: b wins on buy")
    assert summary.endswith("but b is clearly worse than a on refund.")


def test_one_loser_of_four_makes_no_winners(node, event):
    rates = {"a": 0.3, "b": 0.3, "c": 0.3, "d": 0.1}
    key = node.create(salt="four", variants=variants(*rates), metrics=[buying(event)])
    act_on_time(node, key, visit(node, key, ids(4_000)), event, rates)
    found = settled_verdict(node, key)
    assert (found["status"], found["winners"], found["beaten"]) == ("collecting", [], ["d"])
    assert found["summary"].startswith("Keep collecting: d is beaten on buy")
