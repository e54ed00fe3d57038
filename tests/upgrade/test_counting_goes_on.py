"""New events and answers meet the release's. The tests share a node, so each takes users of its own.

To show that an event did not count, it is followed by one that does.
"""

import pytest

from tests.harness.api import ids, variants
from tests.harness.waiting import eventually
from tests.upgrade import reading
from tests.upgrade.old_data import ARCHIVED, DRAINED, LAST_PRICE, OFFLINE, STREAMED, UNDRAINED


def rows(node, key):
    return eventually(lambda: {row["user_id"]: row for row in reading.export(node, key)})


def total(node, key, field, metric=0):
    return eventually(lambda: node.total(key, field, metric))


def send(node, events):
    assert eventually(lambda: node.send(events))["accepted"] == len(events)


def purchases(users, value, **fields):
    return [{"event": "purchase", "user_id": user, "value": value, **fields} for user in users]


def wait_for_revenue(node, key, before, added):
    """Until each user in `added` has gained that much, and nobody else anything."""
    expected = {user: float(row["revenue"] + added.get(user, 0)) for user, row in before.items()}
    eventually(lambda: reading.assert_same(reading.by_user(node, key, "revenue"), expected, key))


def test_an_event_id_counted_before_counts_once_and_a_new_one_adds_to_the_total(old, upgraded):
    last = [purchases([user], LAST_PRICE, event_id=f"last-{user}")[0] for user in UNDRAINED + OFFLINE]
    retried = old.shop.orders + last
    buyers = {order["user_id"] for order in retried}
    before = {key: rows(upgraded, key) for key in ("plain", "reweighted", "bandit", "weekly")}
    reported = total(upgraded, "weekly", "total", metric=1)

    send(upgraded, retried)
    send(upgraded, purchases(buyers, 100, event_id="after-the-upgrade"))

    for key in before:
        wait_for_revenue(upgraded, key, before[key], dict.fromkeys(buyers, 100))
    expected = pytest.approx(reported + 100 * len(buyers), rel=1e-9)
    eventually(lambda: upgraded.total("weekly", "total", metric=1) == expected)


def test_a_user_who_had_converted_does_not_convert_twice(upgraded):
    before, conversions = rows(upgraded, "weekly"), total(upgraded, "weekly", "conversions")
    converted = [user for user, row in before.items() if row["bought"]]
    newcomer = next(user for user in DRAINED if not before[user]["bought"])

    send(upgraded, purchases([*converted, newcomer], 1))

    wait_for_revenue(upgraded, "weekly", before, dict.fromkeys([*converted, newcomer], 1))
    eventually(lambda: upgraded.total("weekly", "conversions") == conversions + 1)


@pytest.mark.parametrize("key", ["plain", "bandit"])
def test_an_old_assignment_id_still_counts(old, upgraded, key):
    users = {*ARCHIVED[:20], *STREAMED[:20], *UNDRAINED[:20]}
    given = {
        one["user_id"]: one for one in old.shop.given[key] if one["user_id"] in users and one["enrolled"]
    }
    before = rows(upgraded, key)

    events = [
        {"event": "purchase", "assignment_id": one["assignment_id"], "value": 3} for one in given.values()
    ]
    send(upgraded, events)

    wait_for_revenue(upgraded, key, before, dict.fromkeys(users, 3))


def test_an_old_per_request_assignment_id_still_counts_but_its_old_click_not_again(old, upgraded):
    clicked = {click["assignment_id"] for click in old.shop.clicks}
    unclicked = [one for one in old.shop.given["per-request"] if one["assignment_id"] not in clicked][::10]
    clicks, dwell = (
        {row["key"]: row["total"] for row in metric["variants"]}
        for metric in old.shown.reports["per-request", "live"]["metrics"]
    )
    for answer in unclicked:
        clicks[answer["variant"]] += 1
        dwell[answer["variant"]] += 4

    send(upgraded, old.shop.clicks)
    send(
        upgraded, [{"event": "click", "assignment_id": one["assignment_id"], "value": 4} for one in unclicked]
    )

    eventually(lambda: upgraded.counts("per-request", "total", metric=1) == dwell)
    assert upgraded.counts("per-request", "total") == clicks


@pytest.mark.parametrize("key", ["shadowed", "reweighted", "bandit"])
def test_a_returning_user_is_not_enrolled_again(old, upgraded, key):
    before, users = rows(upgraded, key), total(upgraded, key, "users")

    found = reading.answers(upgraded, key, [user for user in before if user in old.draws[key]])
    reading.answers(upgraded, key, ["newcomer"])

    reading.assert_same(old.draws[key], reading.draws(found), key)
    eventually(lambda: "newcomer" in rows(upgraded, key))
    reading.assert_same(rows(upgraded, key), before, key)
    eventually(lambda: upgraded.total(key) == users + 1)


def test_the_first_weight_edit_of_an_old_split_moves_nobody(old, upgraded):
    key = "late-metric"
    upgraded.edit(key, variants=variants(a=0, b=1))

    assert {one["variant"] for one in reading.answers(upgraded, key, ids(50, "new-")).values()} == {"b"}
    found = reading.answers(upgraded, key, list(old.draws[key]))
    reading.assert_same(reading.draws(found), old.draws[key], key)
