"""Two nodes share a Redis and an archive, and are upgraded one after the other."""

import pytest

from tests.harness.api import ids
from tests.harness.redis import RedisServer
from tests.harness.waiting import eventually
from tests.upgrade import reading
from tests.upgrade.experiments import STICKY
from tests.upgrade.old_data import wait_until_counted


@pytest.fixture
def nodes(release, old, tmp_path):
    """Both run the release. The first has its data, and what was its private Redis is now everyone's."""
    first = old.copy_to(release.serve(tmp_path / "first", workers=1))
    with RedisServer((first.data_dir / "redis").rename(tmp_path / "redis")) as redis:
        archive = (first.data_dir / "archive").rename(tmp_path / "archive")
        shared = {"redis_url": redis.url, "archive": archive, "archive_every": "2s"}
        first.settings |= shared
        with first:
            wait_until_counted(first)
            with release.serve(tmp_path / "second", workers=1, **shared) as second:
                yield first, second


def buy(node, users):
    events = [{"event": "purchase", "user_id": user, "value": 5, "event_id": "order"} for user in users]
    assert eventually(lambda: node.send(events))["accepted"] == len(users)


def check_logged_once(old, node, key, given):
    expected = [{"assignment_id": one["assignment_id"]} for one in old.shown.logs[key] + given]
    eventually(lambda: reading.assert_same_rows(node.log(key), expected, f"{key}'s log"))


def check_counted(old, node, key, buyers):
    """The release's users as they were, and each buyer with one purchase."""
    before = {row["user_id"]: row["revenue"] for row in old.shown.exports[key, "live"]}
    eventually(
        lambda: reading.by_user(node, key, "revenue") == pytest.approx(before | dict.fromkeys(buyers, 5))
    )
    reported = old.shown.reports[key, "live"]["metrics"][0]["variants"]
    for field in ("users", "conversions"):
        expected = sum(row[field] for row in reported) + len(buyers)
        eventually(lambda field=field, expected=expected: node.total(key, field) == expected)


def test_an_old_node_goes_on_answering_and_its_answers_count_once_it_is_upgraded_too(old, nodes):
    first, second = nodes
    given = {key: [] for key in STICKY}
    during, after = ids(50, "during-"), ids(50, "after-")

    def check_old_users(part):
        for key in STICKY:
            found = reading.answers(second, key, list(old.draws[key])[part::10], peek=True)
            reading.assert_same(old.draws[key], reading.draws(found), key)

    def welcome(users):
        for key in STICKY:
            # Where weights move, a new user needs a write to Redis, which an old node may be refused.
            answers = second.assign_all(key, users)
            assert all("variant" in answer for answer in answers.values())
            given[key] += answers.values()

    assert first.stop() == 0
    first.upgrade(wait=False)
    check_old_users(0)
    welcome(during)
    eventually(first.ready, 60)
    wait_until_counted(first)
    check_old_users(1)
    welcome(after)
    buy(first, during + after)
    assert second.anonymous.get("/readyz").is_success

    assert second.stop() == 0
    second.upgrade()

    for key in STICKY:
        check_logged_once(old, first, key, given[key])
    for key in ("weekly", "reweighted", "bandit"):
        enrolled = {one["user_id"]: one for one in given[key] if one["enrolled"]}
        assert key != "weekly" or len(enrolled) == len(during + after)
        check_counted(old, second, key, list(enrolled))
        found = reading.answers(first, key, list(enrolled), peek=True)
        reading.assert_same(reading.draws(found), reading.draws(enrolled), key)


def test_events_that_waited_for_a_silent_node_count_once_it_is_back_and_upgraded(old, nodes):
    first, second = nodes
    users, probe = ids(50, "unheard-"), "heard"
    eventually(lambda: len(first.status()["nodes"]) == 2)
    (drainer,) = second.children("drainer")
    drainer.suspend()
    given = [*second.assign_all("weekly", users).values(), first.assign("weekly", probe)]
    second.kill_all()
    buy(first, [*users, probe])
    check_counted(old, first, "weekly", [probe])  # so the rest have been looked for, and parked

    assert first.stop() == 0
    wait_until_counted(first.upgrade())
    second.upgrade()

    check_logged_once(old, first, "weekly", given)
    check_counted(old, first, "weekly", [*users, probe])
