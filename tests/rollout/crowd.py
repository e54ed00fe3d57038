"""Simulated users, and ways to look at what they were answered."""

import math
from collections import Counter
from contextlib import contextmanager
from datetime import datetime

import redis
from xxhash import xxh3_64_intdigest

from allocator.stats.health import Health
from allocator.store.disk.datadir import DataDir
from tests.harness.api import ids
from tests.harness.waiting import eventually

HEALTHY = Health(srm_alarm=False, harmed=(), troubles=(), is_silent=False, waiting_for=())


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


def wait_for_stage(node, key, percent):
    def reached():
        now = allocation(node, key)
        assert now["percent"] == percent, now

    eventually(reached)


def let_the_updater_look(node):
    """To show that it did nothing: wait until it has stepped another ramp, set going only now, twice."""
    key = node.create(strategy="ramp", ramp={"stages": [40, 45, 50], "hold": "1s"})
    for stage in (45, 50):
        visit(node, key, ids(500, f"witness-{stage}-"))
        wait_for_stage(node, key, stage)
    node.do(key, "stop")


def generation(node, key):
    return node.http.get(f"/admin/experiments/{key}").headers["ETag"].strip('"').split("-")[0]


@contextmanager
def redis_of(node):
    with redis.Redis.from_url(DataDir(node.data_dir).private_redis_url(), decode_responses=True) as client:
        yield client


def guardrail(key, event, **fields):
    return {"key": key, "event": event, "guardrail": True, **fields}


def crashes(event):
    return guardrail("crash", event, goal="lower")


def verdict(node, key):
    return node.results(key)["verdict"]


def settled_verdict(node, key):
    """Once every event is counted and every window has closed."""
    node.settle()
    eventually(lambda: node.results(key)["open_windows"] == 0)
    return verdict(node, key)


def enrolled_at(node, key, users):
    """By the log, so that an event can be dated inside a short window however slow the machine is."""

    def logged():
        times = {
            row["user_id"]: datetime.fromisoformat(row["timestamp"]).timestamp() for row in node.log(key)
        }
        assert times.keys() >= set(users)
        return times

    return eventually(logged)


def act_on_time(node, key, answers, event, rates, delay=0.0, habit="buy"):
    """As `act`, with each event dated `delay` seconds after its user enrolled."""
    actors = [user for user, answer in answers.items() if acts(user, habit, rates[answer["variant"]])]
    times = enrolled_at(node, key, actors)
    node.send([{"user_id": user, "event": event, "timestamp": times[user] + delay} for user in actors])
