"""Re-weighting, dropping, adding and shipping variants."""

import pytest

from allocator.core import editing, lifecycle
from allocator.core.definition import Definition
from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import (
    about,
    act,
    allocation,
    among,
    assert_counts,
    assert_shares,
    enrolments,
    refused,
    served,
    visit,
)


def learnt_bandit(node, event, rates, **definition):
    """A bandit whose weights have moved, and its users' answers from before and after."""
    settings = {"update_every": "1s", "min_users": 50}
    metrics = [{"key": "m", "event": event}]
    key = node.create(
        salt="learnt",
        strategy="bandit",
        bandit=settings,
        variants=variants(*rates),
        metrics=metrics,
        **definition,
    )
    etag = node.http.get(f"/admin/experiments/{key}").headers["ETag"]
    answers = visit(node, key, ids(1_500))
    act(node, answers, event, rates)
    eventually(lambda: allocation(node, key)["weights"]["b"] > 0.7)
    assert node.http.get(f"/admin/experiments/{key}").headers["ETag"] == etag
    return key, answers


def test_new_weights_are_for_new_users_only(node):
    key, users = node.create(salt="weights", variants=variants("a", "b", "c")), ids(2_000)
    before = enrolments(visit(node, key, users))
    node.edit(key, variants=variants("a", "c", "b"))
    assert (enrolments(visit(node, key, users)), allocation(node, key)["epoch"]) == (before, 1)

    node.edit(key, variants=variants(a=75, c=0, b=25))
    assert enrolments(visit(node, key, users)) == before
    answers = visit(node, key, ids(2_000, "new"))
    assert_shares(served(answers), a=0.75, b=0.25)
    assert set(enrolments(answers).values()) == {("a", "split", 0.75, 2), ("b", "split", 0.25, 2)}


def test_a_dropped_variants_users_draw_again_once_and_stay_in_its_row(node, event):
    metrics = [{"key": "m", "event": event}]
    key = node.create(salt="dropped", variants=variants("a", "b", "c"), metrics=metrics, random_bucket=10)
    users = ids(3_000)
    first = visit(node, key, users)
    losers = {user for user in users if first[user]["variant"] == "c"}

    node.edit(key, variants=variants(a=1, b=3))
    second = visit(node, key, users)
    assert enrolments(second) == {user: was for user, was in enrolments(first).items() if user not in losers}
    assert_shares(among(served(second), losers), a=0.25, b=0.75)

    node.edit(key, variants=variants(a=3, b=1, d=4))
    assert served(visit(node, key, users)) == served(second)
    assert_shares(served(visit(node, key, ids(2_000, "new"), peek=True), "split"), a=3 / 8, b=1 / 8, d=0.5)
    act(node, second, event, {"a": 1, "b": 1})
    assert_counts(node, key, served(first, "split"), "conversions")
    assert_counts(node, key, served(first, "split"))
    refused(node.try_edit(key, variants=variants("a", "b", "c")), 409, "'c' was removed", "new key")
    refused(node.try_do(key, "ship", variant="c"), 422, "'c'")


def test_a_bandit_keeps_its_lessons_when_a_variant_goes_and_tries_one_that_comes(node, event):
    key, first = learnt_bandit(node, event, {"a": 0.1, "b": 0.5, "c": 0.1})
    node.edit(key, variants=variants("a", "b"))
    weights = allocation(node, key)["weights"]
    assert weights.keys() == {"a", "b"}
    assert weights["b"] > 0.7

    node.edit(key, variants=variants("a", "b", "d"))
    assert allocation(node, key)["weights"] == pytest.approx({"a": 1 / 3, "b": 1 / 3, "d": 1 / 3})
    kept = {user: was for user, was in enrolments(first).items() if was[0] != "c"}
    assert enrolments(visit(node, key, list(first))) == kept
    act(node, visit(node, key, ids(1_500, "new")), event, {"a": 0.1, "b": 0.5, "d": 0.95})
    eventually(lambda: allocation(node, key)["weights"]["d"] > 0.7)
    assert node.results(key)["srm"]["alarm"] is False


def test_the_default_floor_rises_at_once_when_a_variant_goes():
    def bandit(*keys):
        return Definition.model_validate({"strategy": "bandit", "variants": variants(*keys)})

    started = lifecycle.start(editing.create("x", bandit(*"abcd"), 1, "00", "00").experiment, 2).experiment
    learnt = started.but(epoch=started.epoch.but(number=2, weights=[0.05, 0.85, 0.05, 0.05]))
    dropped = editing.apply_weights(editing.edit(learnt, 3, bandit(*"ab")).experiment, 4)
    assert dropped.epoch.weights == pytest.approx([0.1, 0.9, 0, 0])


def check_holdback(node, key, before):
    node.do(key, "ship", variant="b", holdback=5)
    users = [*before, *ids(2_000, "unseen")]
    answers = visit(node, key, users)
    held, measured = served(answers, "holdback"), enrolments(answers)
    assert {(one["reason"], one["variant"]) for one in answers.values()} == {
        ("holdback", "a"),
        ("shipped", "b"),
    }
    assert set(among(served(before), measured).values()) == {"a"}
    assert about(len(among(held, before)), len(before), 0.05)
    assert about(len(held), len(users), 0.05)
    assert about(len(measured), len(users), 0.10)
    assert enrolments(visit(node, key, users)) == measured
    assert_counts(node, key, among(served(answers), measured), phase="holdback")
    assert node.results(key, phase="holdback")["srm"]["alarm"] is False
    assert_counts(node, key, among(served(before), enrolments(before)))


def test_a_splits_holdback_never_saw_a_treatment_though_traffic_fell(node):
    key = node.create(salt="split", variants=variants(a=1, b=2), traffic=80)
    before = visit(node, key, ids(3_000))
    ok(node.try_edit(key, traffic=10))
    check_holdback(node, key, before)


def test_a_ramps_holdback_never_saw_a_treatment_though_it_stepped_down(node):
    key = node.create(salt="ramp", strategy="ramp", ramp={"stages": [40]})
    before = visit(node, key, ids(3_000))
    node.do(key, "ramp", percent=5)
    check_holdback(node, key, before)


def test_a_bandits_holdback_never_saw_a_treatment(node, event):
    key, before = learnt_bandit(node, event, {"a": 0.1, "b": 0.5})
    check_holdback(node, key, before | visit(node, key, ids(1_500, "later")))


def test_a_harmful_winner_is_paused_in_its_holdback(node, event):
    key = node.create(
        salt="late harm", metrics=[{"key": "m", "event": event, "goal": "lower", "guardrail": True}]
    )
    node.do(key, "ship", variant="b", holdback=20)
    act(node, visit(node, key, ids(2_000)), event, {"a": 0.02, "b": 0.3})
    eventually(lambda: node.show(key)["state"] == "paused")
    assert [node.results(key, phase=phase)["interrupted"] for phase in ("live", "holdback")] == [False, True]
    assert node.do(key, "start")["state"] == "shipped"


def test_shipping_the_control_keeps_no_holdback(node):
    key = node.create()
    assert node.do(key, "ship", variant="a", holdback=5)["allocation"]["shipped"] == {
        "variant": "a",
        "holdback": 0,
    }
    assert set(served(visit(node, key, ids(200)), "shipped").values()) == {"a"}
