"""Ramps moved by hand, and ramps that move themselves."""

from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import (
    about,
    act,
    allocation,
    assert_counts,
    enrolments,
    let_the_updater_look,
    refused,
    served,
    visit,
    wait_for_stage,
)


def self_driving(node, stages=(5, 30, 50), **definition):
    return node.create(
        salt="driven", strategy="ramp", ramp={"stages": list(stages), "hold": "1s"}, **definition
    )


def waits(node, key):
    return [entry["detail"] for entry in node.history(key) if entry["action"] == "wait"]


def test_stages_nest_and_a_step_down_returns_to_the_first(node):
    key, users, seen = node.create(salt="nest", strategy="ramp"), ids(4_000), []
    for stage in (5, 30, 50, 5):
        node.do(key, "ramp", percent=stage)
        seen.append(enrolments(visit(node, key, users)))
        assert about(len(seen[-1]), len(users), 2 * stage / 100)
    assert seen[0].items() < seen[1].items() < seen[2].items()
    assert seen[3] == seen[0]
    assert allocation(node, key)["epoch"] == 1
    assert node.results(key)["interrupted"] is True


def test_a_ramp_steps_only_on_enough_data_and_says_what_it_lacks(node, event):
    crash = {"key": "crash", "event": event, "goal": "lower", "guardrail": True}
    key = self_driving(node, metrics=[crash])
    eventually(lambda: len(waits(node, key)) == 1)
    assert "100 users in b (0 so far)" in waits(node, key)[0]

    # Users enough, but with no crash anywhere the pipeline may as well be dead.
    answers = visit(node, key, ids(10_000))
    lacking = ["enough data on crash to rule out 25% harm in b (too few events so far)"]
    eventually(lambda: allocation(node, key)["waiting_for"] == lacking)
    assert allocation(node, key)["percent"] == 5

    act(node, answers, event, {"a": 0.5, "b": 0.5})
    wait_for_stage(node, key, 30)

    # What the first stage showed does not count for the second.
    eventually(lambda: len(waits(node, key)) == 2)
    assert "100 users in b (0 so far)" in waits(node, key)[1]
    assert lacking[0] in waits(node, key)[1]
    act(node, visit(node, key, ids(4_000, "second")), event, {"a": 0.5, "b": 0.5})
    wait_for_stage(node, key, 50)
    steps = [(one["by"], one["percent"]) for one in node.history(key) if one["action"] == "ramp"]
    assert steps == [("updater", 30), ("updater", 50)]
    assert (allocation(node, key)["waiting_for"], allocation(node, key)["next_stage"]) == ([], None)


def test_the_history_gives_a_new_reason_for_holding(node):
    key = self_driving(node)
    eventually(lambda: len(waits(node, key)) == 1)
    ok(node.try_edit(key, metrics=[{"key": "conversion"}, {"key": "late", "guardrail": True}]))
    eventually(lambda: "enough data on late" in waits(node, key)[-1])


def test_a_variant_of_no_weight_does_not_hold_a_ramp_up(node, event):
    crash = {"key": "crash", "event": event, "goal": "lower", "guardrail": True}
    key = self_driving(node, [40, 50], variants=variants(a=1, b=1, c=0), metrics=[crash])
    act(node, visit(node, key, ids(3_000)), event, {"a": 0.4, "b": 0.4})
    eventually(lambda: allocation(node, key)["percent"] == 50)


def test_no_automatic_step_comes_early_unasked_or_against_a_person(node):
    slow = node.create(strategy="ramp", ramp={"stages": [30, 50], "hold": "1h"})
    manual = node.create(strategy="ramp", ramp={"stages": [30, 50]})
    paused, lowered, skewed = (self_driving(node, [30, 50]) for _ in range(3))
    node.do(paused, "pause")
    stepped = node.do(lowered, "ramp", percent=20)
    assert (stepped["ramp"]["hold"], stepped["allocation"]["stepped_down"]) == (None, True)
    for key in (slow, manual, paused, lowered):
        visit(node, key, ids(1_000))
    # Most of one variant's users never arrive, as when it crashes before the call.
    drawn = served(visit(node, skewed, ids(2_000), peek=True), "ramp")
    visit(node, skewed, [user for at, user in enumerate(drawn) if drawn[user] == "a" or at % 3 == 0])

    let_the_updater_look(node)
    assert [allocation(node, key)["percent"] for key in (slow, manual, paused, lowered, skewed)] == [
        30,
        30,
        30,
        20,
        30,
    ]
    assert node.show(paused)["state"] == "paused"
    assert [reason[:20] for reason in allocation(node, slow)["waiting_for"]] == ["the hold to end, at "]
    assert (allocation(node, manual)["waiting_for"], allocation(node, manual)["health_needs"]) == ([], [])
    assert allocation(node, skewed)["waiting_for"] == ["the sample-ratio alarm to clear"]
    assert node.results(skewed)["verdict"]["status"] == "invalid"

    ok(node.try_edit(lowered, ramp={"stages": [30, 50], "hold": "1s"}))
    visit(node, lowered, ids(1_000, "more"))
    eventually(lambda: allocation(node, lowered)["percent"] >= 30)
    assert allocation(node, lowered)["stepped_down"] is False


def test_weight_edits_in_a_ramp_move_nobody_and_keep_its_stage(node):
    key, users = node.create(salt="reweighed", strategy="ramp", ramp={"stages": [20]}), ids(3_000)
    before = enrolments(visit(node, key, users))

    # With more weight on treatments fewer controls are needed, and those enrolled stay all the same.
    node.edit(key, variants=variants(a=1, b=2, c=1))
    assert enrolments(visit(node, key, users)) == before
    answers = visit(node, key, ids(3_000, "new"))
    assert about(sum(variant != "a" for variant in served(answers).values()), 3_000, 0.2)
    assert about(len(enrolments(answers)), 3_000, 0.2 / 0.75)
    assert_counts(node, key, {user: was[0] for user, was in (before | enrolments(answers)).items()})
    assert node.results(key)["srm"]["alarm"] is False

    node.do(key, "ramp", percent=70)
    assert before.items() < enrolments(visit(node, key, users)).items()
    refused(node.try_edit(key, variants=variants("a", "b")), 422, "present stage 70", "more weight")
