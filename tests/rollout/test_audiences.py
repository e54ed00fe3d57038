"""Who enters: the zero bucket, layers, holdouts, the random bucket, targeting and overrides."""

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


def test_the_zero_bucket_exposes_a_pipeline_that_tells_the_groups_apart(node, event):
    key = node.create(start=False, salt="a/a", metrics=[{"key": "m", "event": event, "guardrail": True}])
    node.do(key, "shadow")
    answers = visit(node, key, ids(1_000))
    assert {(one["variant"], one["reason"], one["enrolled"]) for one in answers.values()} == {
        ("a", "shadow", True)
    }
    assert_counts(node, key, {user: one["shadow_variant"] for user, one in answers.items()}, phase="shadow")
    assert node.results(key, phase="shadow")["sound"] == {"split": True, "events": None}

    node.send(
        [{"user_id": user, "event": event} for user in answers if answers[user]["shadow_variant"] == "a"]
    )
    eventually(lambda: node.results(key, phase="shadow")["verdict"]["status"] == "invalid")
    assert node.show(key)["state"] == "shadow"

    node.do(key, "start")
    assert_counts(node, key, served(visit(node, key, ids(1_000))))
    assert node.total(key, "conversions") == 0


def test_the_zero_bucket_counts_afresh_only_if_its_design_changes(node):
    key = node.create(start=False)
    node.do(key, "shadow")
    visit(node, key, ids(300))
    ok(node.try_edit(key, description="words only"))
    eventually(lambda: node.total(key, phase="shadow") == 300)
    ok(node.try_edit(key, variants=variants("x", "y", "z")))
    assert node.counts(key, phase="shadow") == {"x": 0, "y": 0, "z": 0}


def test_no_user_is_in_two_of_a_layers_experiments_and_layers_are_independent(node):
    users = ids(3_000)
    left, right, other = (
        node.create(salt=f"{layer}{span}", layer={"key": layer, "range": span}, random_bucket=10)
        for layer, span in (("page", [0, 30]), ("page", [40, 100]), ("search", [0, 30]))
    )
    lefts, rights, others = (enrolments(visit(node, key, users)) for key in (left, right, other))
    assert not lefts.keys() & rights.keys()
    assert about(len(lefts), 3_000, 0.3)
    assert about(len(rights), 3_000, 0.6)
    assert about(len(lefts.keys() & others.keys()), 3_000, 0.09)

    ok(node.try_edit(left, layer={"key": "page", "range": [0, 40]}))
    wider = enrolments(visit(node, left, users))
    assert lefts.items() < wider.items()
    assert sorted([*wider, *rights]) == sorted(users)


def test_a_group_holds_out_the_same_users_and_still_does_after_ship(node):
    users = ids(3_000)
    one, two, alone = (
        node.create(salt=salt, holdout=10, holdout_group=group)
        for salt, group in (("one", "all"), ("two", "all"), ("alone", None))
    )
    held, held_too, held_alone = (served(visit(node, key, users), "holdout") for key in (one, two, alone))
    assert held == held_too
    assert set(held.values()) == {"a"}
    assert about(len(held), 3_000, 0.1)
    assert about(len(among(held, held_alone)), 3_000, 0.01)
    node.do(one, "ship", variant="b")
    assert served(visit(node, one, users), "holdout") == held


def test_the_holdout_the_random_bucket_and_overrides_teach_a_bandit_nothing(node, event):
    key = node.create(
        salt="apart",
        strategy="bandit",
        bandit={"update_every": "1s"},
        metrics=[{"key": "m", "event": event}],
        holdout=20,
        random_bucket=20,
        traffic=50,
        overrides={"u0": "b"},
    )
    answers = visit(node, key, ids(3_000))
    held, random = served(answers, "holdout"), served(answers, "random")
    assert about(len(held), 3_000, 0.2)
    assert about(len(random), 3_000, 0.2)
    assert_shares(random, a=0.5, b=0.5)
    act(
        node,
        {user: one for user, one in answers.items() if one["reason"] != "bandit"},
        event,
        {"a": 1, "b": 1},
    )

    def counted_apart():
        groups = node.results(key)["metrics"][0]["groups"]
        assert (groups["holdout"]["users"], groups["holdout"]["conversions"]) == (len(held), len(held))
        assert (groups["random"]["users"], groups["random"]["conversions"]) == (len(random), len(random))

    eventually(counted_apart)
    assert_counts(node, key, served(answers, "bandit"))
    assert node.total(key, "conversions") == 0
    assert {beta["alpha"] for beta in allocation(node, key)["posteriors"].values()} == {1}


def test_a_ramps_random_bucket_gets_the_control_and_its_stage_is_of_the_rest(node):
    key = node.create(salt="rest", strategy="ramp", ramp={"stages": [25]}, holdout=30, random_bucket=30)
    answers = visit(node, key, ids(3_000))
    assert set(served(answers, "random").values()) == {"a"}
    assert about(list(served(answers).values()).count("b"), 3_000, 0.4 * 0.25)


def test_every_attribute_must_match_and_an_override_comes_before_all(node):
    targeting = {"country": ["KR", "JP"], "version": [7], "beta": [True]}
    key = node.create(start=False, targeting=targeting, overrides={"qa": "b"})
    matching = {"country": "JP", "version": 7, "beta": True, "other": "x"}

    def reasons(user="u1"):
        asks = [matching, matching | {"country": "kr"}, {"country": "KR", "version": 7}, {}]
        return [node.assign_all(key, [user], attributes=ask)[user]["reason"] for ask in asks]

    for verb, expected in (
        (None, ["draft"] * 4),
        ("shadow", ["shadow"] + ["not_targeted"] * 3),
        ("start", ["split"] + ["not_targeted"] * 3),
        ("pause", ["paused"] * 4),
    ):
        if verb:
            node.do(key, verb)
        assert (reasons(), reasons("qa")) == (expected, ["override"] * 4)
    node.do(key, "start")
    query = {"attr.country": "KR", "attr.version": "7", "attr.beta": "true"}
    assert node.assign(key, "u1", **query)["reason"] == "split"
    assert (node.assign(key, "qa")["variant"], node.assign(key, "qa")["enrolled"]) == ("b", False)
    eventually(lambda: node.total(key) == 1)


def test_narrower_targeting_is_an_interruption_and_wider_is_not(node):
    key = node.create(targeting={"country": ["KR"]})
    ok(node.try_edit(key, targeting={"country": ["KR", "JP"]}))
    assert node.results(key)["interrupted"] is False
    ok(node.try_edit(key, targeting={"country": ["JP"]}))
    assert node.results(key)["interrupted"] is True


def test_the_planned_test_is_made_once_on_the_planned_users(node, event):
    key = node.create(
        salt="planned",
        metrics=[{"key": "m", "event": event, "window": "3s"}],
        analysis={"planned_users": 500},
    )

    def arrive(users, rates):
        # Dated, for on a slow machine the window could close before the events are sent.
        answers = visit(node, key, users)
        times = {row["user_id"]: row["timestamp"] for row in eventually(lambda: logged(users))}
        buyers = [user for at, user in enumerate(users) if at % 100 < rates[answers[user]["variant"]]]
        node.send([{"user_id": user, "event": event, "timestamp": times[user]} for user in buyers])

    def logged(users):
        rows = node.log(key)
        assert set(users) <= {row["user_id"] for row in rows}
        return rows

    arrive(ids(900), {"a": 10, "b": 30})
    assert node.history(key)[-1]["action"] == "start"
    arrive(ids(100, "last"), {"a": 10, "b": 30})
    eventually(lambda: node.history(key)[-1]["action"] == "plan_met")
    refused(node.try_edit(key, analysis={"planned_users": 5_000}), 409, "the present plan is 100% met")
    refused(node.try_edit(key, analysis={"planned_users": 500, "margin": 20}), 409, "made once")
    ok(node.try_edit(key, description="Every worker has heard of it now."))

    arrive(ids(3_000, "beyond"), {"a": 60, "b": 0})
    eventually(lambda: node.results(key)["verdict"]["status"] == "winner")
    verdict = node.results(key)["verdict"]
    assert (verdict["winners"], verdict["method"]) == (["b"], "fixed_horizon")
    assert node.total(key) == 4_000
