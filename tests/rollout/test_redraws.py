"""`unit: request` and `reshuffle_every`: credit goes to the right draw, and no unit is kept for ever."""

import time
from collections import Counter
from datetime import UTC, datetime

from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import about, assert_counts, assert_shares, generation, redis_of, served, visit

_WHOLE_EXPERIMENT = ("counted", "notes", "history", "epochs")


def draws(node, key, count, user="u1"):
    answers = ok(node.http.post("/assign/batch", json=[{"experiment": key, "user_id": user}] * count))
    return {answer["assignment_id"]: answer["variant"] for answer in answers}


def unit_lifetimes(node, key):
    with redis_of(node) as client:
        names = client.keys(f"*{generation(node, key)}*")
        return [client.ttl(name) for name in names if not name.endswith(_WHOLE_EXPERIMENT)]


def test_each_request_draws_afresh_and_is_credited_by_its_assignment_id(node, event):
    metrics = [{"key": "click", "event": event}, {"key": "spend", "event": event, "type": "value"}]
    key = node.create(unit="request", metrics=metrics)
    first = draws(node, key, 1_000)
    assert len(first) == 1_000
    assert set(first.values()) == {"a", "b"}
    assert_counts(node, key, first)
    assert unit_lifetimes(node, key) == []

    # A draw keeps its variant and epoch, whatever the weights have become by the time of its click.
    ok(node.try_edit(key, variants=variants(a=1, b=0, c=1)))
    second = draws(node, key, 1_000)
    assert set(second.values()) == {"a", "c"}
    clicked = dict(list((first | second).items())[::7])
    node.send([{"assignment_id": one, "event": event, "value": 2} for one in clicked] * 2)
    assert_counts(node, key, clicked, "conversions")
    eventually(lambda: node.total(key, "total", metric=1) == 4 * len(clicked))
    assert Counter(
        (row["variant"], row["epoch"]) for row in node.export(key) if row["click"] == "1"
    ) == Counter((variant, "1" if one in first else "2") for one, variant in clicked.items())

    assert unit_lifetimes(node, key) == []
    receipt = node.http.post("/events", json={"user_id": "u1", "event": event})
    assert receipt.status_code == 422
    assert "assignment_id" in receipt.text


def test_who_enters_is_decided_by_user_even_per_request(node):
    key = node.create(salt="enters", unit="request", holdout=20, traffic=50)
    first, second = (
        {user: one["reason"] for user, one in visit(node, key, ids(1_000)).items()} for _ in "12"
    )
    assert first == second
    assert_shares(first, holdout=0.2, split=0.4, outside_traffic=0.4)


def test_a_reshuffle_draws_again_and_credits_the_period_of_the_event(node, event):
    key = node.create(salt="periods", reshuffle_every="2s", metrics=[{"key": "m", "event": event}])
    users = ids(300)
    visit(node, key, users)
    opened = ok(node.http.get(f"/admin/experiments/{key}/epochs"))[0]["opened_at"]

    def period(time):
        return (datetime.fromisoformat(time) - datetime.fromisoformat(opened)).total_seconds() // 2

    def units():
        return {(row["user_id"], period(row["enrolled_at"])): row for row in node.export(key)}

    visited = period(datetime.now(UTC).isoformat())
    eventually(lambda: period(datetime.now(UTC).isoformat()) > visited)
    visit(node, key, users)
    node.do(key, "pause")
    enrolled = eventually(lambda: len(found := units()) == 600 and found)
    first, last = (
        {user: enrolled[user, n] for user, n in sorted(enrolled, reverse=back)} for back in (True, False)
    )
    assert about(sum(first[user]["variant"] != last[user]["variant"] for user in users), 300, 0.5)

    # Each converts in one of their periods. The events come late, and some periods have ended.
    chosen = {user: (first if at % 2 else last)[user] for at, user in enumerate(users)}
    node.send(
        [{"user_id": user, "event": event, "timestamp": row["enrolled_at"]} for user, row in chosen.items()]
    )
    assert_counts(node, key, {user: row["variant"] for user, row in chosen.items()}, "conversions")
    assert {unit for unit, row in units().items() if row["m"] == "1"} == {
        (user, period(row["enrolled_at"])) for user, row in chosen.items()
    }

    # A window ends with its period.
    late = time.time() + 20
    node.send([{"user_id": user, "event": event, "timestamp": late} for user in users])
    node.send([{"user_id": "u0", "event": event, "timestamp": first["u0"]["enrolled_at"]}])
    eventually(lambda: node.total(key, "conversions") == 301)
    assert unit_lifetimes(node, key) == []


def test_a_reshuffled_bandit_keeps_users_within_a_period_and_lets_its_claims_expire(node):
    key = node.create(strategy="bandit", reshuffle_every="1h")
    first = served(visit(node, key, ids(3_000)))
    assert served(visit(node, key, ids(3_000))) == first
    assert_counts(node, key, first)
    lifetimes = unit_lifetimes(node, key)
    assert lifetimes
    assert all(0 < seconds <= 25 * 3_600 for seconds in lifetimes)
