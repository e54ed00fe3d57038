"""One experiment from the zero bucket to a shipped winner, and a harmful one that stops itself."""

from collections import Counter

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
    let_the_updater_look,
    served,
    visit,
    wait_for_stage,
)


def test_shadow_to_ramp_to_dropped_loser_to_ship_with_holdback(node, event):
    users, rates = ids(12_000), {"old": 0.10, "good": 0.20, "poor": 0.05}
    key = node.create(
        start=False,
        salt="whole",
        strategy="ramp",
        variants=variants(*rates),
        metrics=[{"key": "buy", "event": event}],
    )
    assert {one["reason"] for one in visit(node, key, users[:100]).values()} == {"draft"}

    # Everyone is drawn, nobody sees a treatment, and the A/A test finds nothing.
    node.do(key, "shadow")
    answers = visit(node, key, ids(3_000, "early"))
    assert set(served(answers).values()) == {"old"}
    drawn = {user: one["shadow_variant"] for user, one in answers.items()}
    assert_shares(drawn, old=1 / 3, good=1 / 3, poor=1 / 3)
    assert_counts(node, key, among(drawn, act(node, answers, event, rates)), "conversions", phase="shadow")
    assert node.results(key, phase="shadow")["sound"] == {"split": True, "events": True}
    assert node.total(key) == 0

    # Each stage holds the one before, with a matched control.
    enrolled, buyers = {}, set()
    for stage in (5, 30, 50):
        node.do(key, "start") if stage == 5 else node.do(key, "ramp", percent=stage)
        answers = visit(node, key, users)
        assert enrolled.items() < enrolments(answers).items()
        newcomers = {user: answers[user] for user in enrolments(answers).keys() - enrolled.keys()}
        enrolled, variant = enrolments(answers), served(answers, "ramp")
        assert about(sum(one != "old" for one in served(answers).values()), len(users), stage / 100)
        assert_shares(variant, old=1 / 3, good=1 / 3, poor=1 / 3)
        assert set(served(answers, "outside_traffic").values()) == {"old"}
        buyers |= act(node, newcomers, event, rates)
        assert_counts(node, key, variant)
        assert_counts(node, key, among(variant, buyers), "conversions")
        assert node.results(key)["srm"]["alarm"] is False
    assert node.results(key)["verdict"]["status"] in ("leading", "winner")
    effects = {row["key"]: row["effect"] for row in node.results(key)["metrics"][0]["variants"]}
    assert effects["poor"]["sequential_interval"][1] < 0 < effects["good"]["sequential_interval"][0]

    # The loser's users are shared out, and stay in its row. Nobody else moves.
    node.edit(key, variants=variants("old", "good"))
    answers = visit(node, key, users)
    losers = {user for user in variant if variant[user] == "poor"}
    assert {user: was for user, was in enrolled.items() if user not in losers}.items() < enrolments(
        answers
    ).items()
    assert_shares(among(served(answers), losers), old=0.5, good=0.5)
    assert not losers & enrolments(answers).keys()
    newcomers = {user: answers[user] for user in users if user not in enrolled}
    assert {one[2:] for one in enrolments(newcomers).values()} == {(0.5, 2)}
    variant |= served(newcomers)
    buyers |= act(node, newcomers, event, rates)
    assert_counts(node, key, variant)
    assert_counts(node, key, among(variant, buyers), "conversions")
    report = node.results(key)
    assert [row["removed"] for row in report["metrics"][0]["variants"]] == [False, False, True]
    assert report["verdict"]["winners"] == ["good"]
    assert report["srm"]["alarm"] is False

    # The holdback never saw a treatment, and is measured against an equal slice.
    node.do(key, "ship", variant="good", holdback=10)
    answers = visit(node, key, users)
    held, measured = served(answers, "holdback"), among(served(answers), enrolments(answers))
    assert set(held.values()) == {"old"}
    assert set(served(answers, "shipped").values()) == {"good"}
    assert len(held) + len(served(answers, "shipped")) == len(users)
    assert about(len(held), len(users), 0.1)
    assert {variant[user] for user in measured} == {"old"}
    assert_shares(measured, old=0.5, good=0.5)
    later = act(node, answers, event, rates, habit="buy again")
    assert_counts(node, key, measured, phase="holdback")
    assert_counts(node, key, among(measured, later), "conversions", phase="holdback")
    low, high = node.results(key, phase="holdback")["metrics"][0]["variants"][1]["effect"][
        "sequential_interval"
    ]
    assert 0 < low < 0.10 < high
    assert node.counts(key, "conversions") == Counter(among(variant, buyers).values())

    node.do(key, "ship", variant="good", holdback=0)
    assert set(served(visit(node, key, users[:2_000])).values()) == {"good"}
    assert [entry["action"] for entry in node.history(key) if entry["by"] == "admin"] == [
        *("create", "shadow", "start", "ramp", "ramp", "edit", "edit", "ship", "ship")
    ]


def test_a_harmful_variant_pauses_its_ramp(node, event):
    crash = {"key": "crash", "event": event, "goal": "lower", "guardrail": True}
    key = node.create(
        salt="harm", strategy="ramp", ramp={"stages": [20, 50], "hold": "1s"}, metrics=[{"key": "buy"}, crash]
    )
    answers = visit(node, key, ids(4_000))
    act(node, answers, event, {"a": 0.01, "b": 0.08})

    eventually(lambda: node.show(key)["state"] == "paused")
    assert allocation(node, key)["percent"] == 20
    assert "b harms the guardrail crash" in allocation(node, key)["paused_because"]
    last = node.history(key)[-1]
    assert (last["by"], last["action"]) == ("updater", "pause")
    assert "b harms the guardrail crash" in last["detail"]
    eventually(lambda: len(served(visit(node, key, ids(500)), "paused")) == 500)
    report = node.results(key)
    assert report["metrics"][1]["guardrail"] == "harmed"
    assert "b" not in report["verdict"]["winners"]

    # Whoever resumes has seen that evidence. It holds the ramp still, and more of it pauses again.
    node.do(key, "start")
    let_the_updater_look(node)
    assert (node.show(key)["state"], allocation(node, key)["percent"]) == ("running", 20)
    assert allocation(node, key)["waiting_for"][0] == "a decision on b, which harms crash"
    act(node, visit(node, key, ids(5_000, "more")), event, {"a": 0.01, "b": 0.08})
    eventually(lambda: node.show(key)["state"] == "paused")


def test_dropping_the_harmful_variant_lets_the_rest_go_on(node, event):
    crash = {"key": "crash", "event": event, "goal": "lower", "guardrail": True}
    ramp = {"stages": [40, 50], "hold": "1s"}
    key = node.create(
        salt="go on", strategy="ramp", variants=variants("a", "b", "c"), ramp=ramp, metrics=[crash]
    )
    act(node, visit(node, key, ids(4_000)), event, {"a": 0.1, "b": 0.1, "c": 0.3})
    eventually(lambda: node.show(key)["state"] == "paused")

    assert ok(node.try_edit(key, variants=variants("a", "b")))["state"] == "paused"
    eventually(lambda: node.try_do(key, "start").is_success)
    assert "c" not in served(visit(node, key, ids(500))).values()
    act(node, visit(node, key, ids(10_000, "more")), event, {"a": 0.3, "b": 0.3})
    wait_for_stage(node, key, 50)
    assert node.show(key)["state"] == "running"
