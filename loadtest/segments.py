"""A report by segment on a million users, and what an attribute with a million values costs."""

import time
from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np

from allocator.store.redis import keys
from loadtest.rig import bench_node, check, finish, node_cpu, redis_of, timed
from loadtest.table import Row, figure
from tests.harness.serve import Serve

METRICS = [
    {"key": "ctr", "event": "click", "type": "ratio", "per": "view"},
    {"key": "clicks", "event": "click", "type": "count"},
    {"key": "purchased", "event": "purchase"},
    {"key": "revenue", "event": "purchase", "type": "value", "cap": 500},
    {"key": "order-value", "event": "purchase", "type": "mean"},
    {"key": "latency", "event": "view", "type": "mean", "goal": "lower"},
    {"key": "slow", "event": "view", "type": "ratio", "per": "view", "where": {"value": {"gt": 100}}},
    {"key": "returned", "event": "view", "after": "1d"},
]
USERS = 1_000_000
_A_CALL = 10_000
_COUNTRIES = 200


def _visit(node: Serve, key: str, users: range, rng: np.random.Generator) -> None:
    """Each user has two events, and a third of those are from before their enrolment."""
    countries = np.minimum(rng.zipf(1.3, len(users)), _COUNTRIES).tolist()
    asks = [
        {"experiment": key, "user_id": user, "attributes": {"country": country, "session": f"s{user}"}}
        for user, country in zip(users, countries, strict=True)
    ]
    node.http.post("/assign/batch", content=msgspec.json.encode(asks)).raise_for_status()
    count = 2 * len(users)
    columns = (
        rng.integers(users.start, users.stop, count),
        rng.choice(["view", "click", "purchase"], count, p=[0.75, 0.2, 0.05]),
        rng.lognormal(4, 1, count).round(),
        time.time() - rng.choice([0, 0, 3_600], count),
    )
    events = [
        {"user_id": user, "event": name, "value": value, "timestamp": timestamp}
        for user, name, value, timestamp in zip(*(column.tolist() for column in columns), strict=True)
    ]
    while (reply := node.http.post("/events", content=msgspec.json.encode(events))).status_code == 503:
        time.sleep(0.5)
    reply.raise_for_status()


def _sums_megabytes(node: Serve) -> float:
    store = redis_of(node)
    return (
        sum(store.memory_usage(key, samples=0) for key in store.scan_iter(keys.shared(keys.sums("*", 1))))
        / 1e6
    )


def segments(_: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    with bench_node() as node:
        key = node.create(metrics=METRICS, dimensions=["country", "session"])
        for start in range(0, USERS, _A_CALL):
            _visit(node, key, range(start, start + _A_CALL), rng)
        finish(node)
        for by, count in (("country", 51), ("session", 1)):
            found = node.results(key, by=by)["segments"]
            check(
                (len(found), sum(one["users"] for one in found)) == (count, USERS), f"By {by}: {len(found)}."
            )
            seconds = sorted(timed(partial(node.results, key, by=by)) for _ in range(3))[1]
            yield Row.at_most(f"A report by {by}, on a million users and 8 metrics", seconds, 0.5, " s")
        yield Row("The same with no segments", figure(timed(lambda: node.results(key)), " s"))
        yield Row.at_most("Their sums in Redis, with a million sessions", _sums_megabytes(node), 2, " MB")
        before = node_cpu(node)["counter"]
        _visit(node, key, range(USERS, USERS + 100), rng)
        finish(node)
        yield Row("The counter's CPU for 100 users more", figure(node_cpu(node)["counter"] - before, " s"))
