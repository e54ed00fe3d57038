import json
import random
from collections import Counter

import pytest

from tests.harness.api import ids, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


def bandit(node, event, window="7d", **fields):
    settings = {"update_every": "1s", **fields.pop("bandit", {})}
    return node.create(
        strategy="bandit", bandit=settings, metrics=[{"key": "m", "event": event, "window": window}], **fields
    )


def allocation(node, key):
    return node.show(key)["allocation"]


def test_traffic_moves_to_the_best_and_a_restart_moves_no_enrolled_user(tmp_path, event):
    rng, rates, told, converted = random.Random(1), {"a": 0.1, "b": 0.3, "c": 0.1}, {}, Counter()
    with Serve(tmp_path) as node:
        key = bandit(node, event, variants=variants("a", "b", "c"))
        etag = node.http.get(f"/admin/experiments/{key}").headers["ETag"]

        def learnt():
            answers = node.assign_all(key, ids(200, f"{len(told)}-"))
            told.update({user: one for user, one in answers.items() if one["enrolled"]})
            buyers = [
                user for user in answers if user in told and rng.random() < rates[told[user]["variant"]]
            ]
            converted.update(told[user]["variant"] for user in buyers)
            node.send([{"user_id": user, "event": event} for user in buyers])
            return any(one["variant"] == "b" and (one["propensity"] or 0) > 0.8 for one in answers.values())

        eventually(learnt)
        assert min(allocation(node, key)["weights"].values()) >= 0.2 / 3 - 1e-9
        assert node.http.get(f"/admin/experiments/{key}").headers["ETag"] == etag
        eventually(lambda: node.counts(key, "conversions") == converted)
        assert node.counts(key) == Counter(one["variant"] for one in told.values())
        epochs = node.http.get(f"/admin/experiments/{key}/epochs").json()
        assert all(
            one["propensity"] == epochs[one["epoch"] - 1]["weights"][one["variant"]] for one in told.values()
        )

        assert node.stop() == 0
        node.start()

        def unmoved():
            again = node.assign_all(key, list(told))
            assert all(
                again[user] | {"assignment_id": ""} == told[user] | {"assignment_id": ""} for user in told
            )

        eventually(unmoved)
        assert "Traceback" not in node.output()


def test_closed_windows_give_the_plain_count_and_outsiders_change_nothing(node, event):
    key = bandit(node, event, "2s", variants=variants(a=1, b=0), holdout=30, overrides={"qa": "a"})
    reasons = {user: one["reason"] for user, one in node.assign_all(key, ids(300), peek=True).items()}
    inside = [user for user in reasons if reasons[user] == "bandit"][:100]
    held_out = [user for user in reasons if reasons[user] == "holdout"]
    node.assign_all(key, [*inside, *held_out, "qa"])
    enrolled_at = eventually(lambda: node.log(key) or False)[0]["timestamp"]
    buyers = [*inside[:90], *held_out, "qa", "stranger"]
    node.send([{"user_id": user, "event": event, "timestamp": enrolled_at} for user in buyers])
    expected = {"a": {"alpha": 91, "beta": 11}, "b": {"alpha": 1, "beta": 1}}
    eventually(lambda: allocation(node, key)["posteriors"] == expected)


def test_a_clear_winner_gets_all_but_the_floors(node, event):
    key = bandit(node, event, variants=variants("a", "b", "c", "d"), bandit={"floor": 5})
    answers = node.assign_all(key, ids(800))
    node.send([{"user_id": user, "event": event} for user, one in answers.items() if one["variant"] == "a"])
    eventually(
        lambda: (
            allocation(node, key)["weights"] == pytest.approx({"a": 0.85, "b": 0.05, "c": 0.05, "d": 0.05})
        )
    )


@pytest.mark.parametrize(("users", "buyers"), [(0, 0), (100, 0), (1, 1), (100, 100)])
def test_a_report_on_next_to_nothing_is_strict_json(node, event, users, buyers):
    metrics = [{"key": "m", "event": event}, {"key": "v", "event": event, "type": "value", "guardrail": True}]
    key = node.create(strategy="bandit", metrics=metrics)
    node.assign_all(key, ids(users))
    node.send([{"user_id": user, "event": event, "value": 2} for user in ids(buyers)])
    eventually(lambda: (node.total(key), node.total(key, "conversions")) == (users, buyers))
    report = json.loads(node.http.get(f"/admin/experiments/{key}/results").text, parse_constant=pytest.fail)
    assert report["verdict"]["status"] == "collecting"
    assert all(row["mean"] is None for row in report["metrics"][0]["variants"] if not row["users"])
