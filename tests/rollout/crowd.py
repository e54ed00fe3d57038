"""Simulated users, and ways to look at what they were answered."""

import math
from collections import Counter
from contextlib import contextmanager

import redis
from xxhash import xxh3_64_intdigest

from allocator.store.disk.datadir import DataDir
from tests.harness.waiting import eventually


def acts(user, event, rate):
    """The same user always decides alike."""
    return xxh3_64_intdigest(f"{event}/{user}".encode()) < rate * 2**64


def act(node, answers, event, rates, habit="buy"):
    """Users send `event` at the rate of the variant that they were served. Returns those who did."""
    actors = {user for user, answer in answers.items() if acts(user, habit, rates[answer["variant"]])}
    node.send([{"user_id": user, "event": event} for user in actors])
    return actors


def served(answers, reason=None):
    return {user: one["variant"] for user, one in answers.items() if reason in (None, one["reason"])}


def enrolments(answers):
    return {
        user: (one["variant"], one["reason"], one["propensity"], one["epoch"])
        for user, one in answers.items()
        if one["enrolled"]
    }


def visit(node, key, users, **fields):
    """Each user's answer. On an overloaded machine Redis can miss its deadline: those users come again."""
    answers, waiting = {}, list(users)

    def answered():
        answers.update(node.assign_all(key, waiting, **fields))
        waiting[:] = [user for user in waiting if answers[user]["reason"] == "fallback"]
        return not waiting

    eventually(answered)
    return answers


def about(count, total, share):
    """Within four standard errors."""
    return abs(count - total * share) <= 4 * math.sqrt(total * share * (1 - share))


def assert_shares(variants, **shares):
    counts = Counter(variants.values())
    assert set(counts) == set(shares)
    assert all(about(counts[key], len(variants), share) for key, share in shares.items()), counts


def assert_counts(node, key, variants, field="users", **query):
    """The report comes to hold these users, by variant."""

    def agrees():
        assert +Counter(node.counts(key, field, **query)) == Counter(variants.values())

    eventually(agrees)


def among(variants, users):
    return {user: variant for user, variant in variants.items() if user in users}


def allocation(node, key):
    return node.show(key)["allocation"]


def refused(response, status, *words):
    assert response.status_code == status, response.text
    assert set(response.json()) == {"error", "detail"}
    assert all(word in response.json()["detail"] for word in words), response.text


def let_the_updater_look(node):
    """To show that it did nothing: wait until it has stepped another ramp, set going only now, twice."""
    key = node.create(strategy="ramp", ramp={"stages": [40, 45, 50], "hold": "1s"})
    node.assign_all(key, [f"witness-{number}" for number in range(500)])
    eventually(lambda: allocation(node, key)["percent"] == 50)
    node.do(key, "stop")


def generation(node, key):
    return node.http.get(f"/admin/experiments/{key}").headers["ETag"].strip('"').split("-")[0]


@contextmanager
def redis_of(node):
    with redis.Redis.from_url(DataDir(node.data_dir).private_redis_url(), decode_responses=True) as client:
        yield client
