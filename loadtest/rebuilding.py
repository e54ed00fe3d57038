"""Rebuilding an emptied Redis, on both cores: `python -m loadtest.rebuilding [--scale 1] [--bandit 0.2]`."""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import redis

from allocator.store.disk.datadir import DataDir
from loadtest.rig import (
    BOTH_CORES,
    ROLES,
    bench_node,
    check,
    finish,
    node_cpu,
    peak,
    resident_megabytes,
    scaled,
)
from loadtest.shop import Shop
from loadtest.table import Profile, Row, figure, print_profiles, print_rows
from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

_ANSWERS = _EVENTS = 10_000_000
_EXPERIMENTS = 20
_TARGET_SECONDS = 120


def _keep_asking(node: Serve, keys: dict[str, str], done: Event) -> tuple[int, float]:
    """How many answers there were, and the longest wait. `keys` gives the reason that each must have."""
    answers, longest = 0, 0.0
    while not done.wait(0.02):
        for key, reason in keys.items():
            began = time.monotonic()
            answer = node.assign(key, f"during-{answers}")
            answers, longest = answers + 1, max(longest, time.monotonic() - began)
            check(answer["reason"] == reason, f"{key} answered {answer}.")
    return answers, longest


def _is_rebuilt(node: Serve) -> bool:
    found = node.status()
    time.sleep(0.25)
    return found["redis_up"] and not found["problems"] and found["counter_percent"] is None


def _rebuild(scale: float, bandit_share: float) -> Iterator[Row | Profile]:
    """Every answer enrols a user. The counter's cache is lost too, as on a new machine."""
    answers, events = scaled(scale, _ANSWERS, _EVENTS)
    bandit_users = round(answers * bandit_share)
    users = 2 * (answers - bandit_users) // _EXPERIMENTS
    with bench_node(prefix=BOTH_CORES, archive_every="5s") as node:
        shop, bandit = Shop(node, users, _EXPERIMENTS), node.create(strategy="bandit")
        ramp = node.create(strategy="ramp", ramp={"stages": [50]})  # with two variants, that is everyone
        told = {}
        for start in range(0, bandit_users, 100_000):
            some = node.assign_all(bandit, ids(min(100_000, bandit_users - start), f"{start}-"))
            told |= {user: some[user]["variant"] for user in list(some)[::100]}
        shop.grow(users, events)
        serving = {node.create(): "split", ramp: node.assign(ramp, "u1")["reason"]}

        before, done = node_cpu(node), Event()
        with (
            ThreadPoolExecutor(1) as pool,
            peak(lambda: sum(resident_megabytes(node, role) for role in ROLES), 0.5) as megabytes,
        ):
            asking, began = pool.submit(_keep_asking, node, serving, done), time.monotonic()
            try:
                redis.Redis.from_url(DataDir(node.data_dir).private_redis_url()).flushall(asynchronous=True)
                shutil.rmtree(DataDir(node.data_dir).cache)
                eventually(
                    lambda: node.http.post("/events", json={"event": "x", "user_id": "u"}).is_success, 600
                )
                events_back = time.monotonic() - began
                eventually(lambda: _is_rebuilt(node), 3_600)
                took, cpu = time.monotonic() - began, node_cpu(node) - before
            finally:
                done.set()
        finish(node)
        for key in shop.keys:
            check(shop.reported(key) == shop.expected(key), f"{key} reports other figures than it was sent.")
        again = node.assign_all(bandit, list(told), peek=True)
        check(
            all(again[user]["enrolled"] and again[user]["variant"] == told[user] for user in told),
            "Users moved.",
        )
        check(node.total(bandit) == bandit_users, "The bandit has other users.")

    what = f"A rebuild of {shop.answers + bandit_users:,} answers and {events:,} events"
    yield Row.at_most(what, took, _TARGET_SECONDS, " s")
    yield Row("... until events are taken again", figure(events_back, " s"))
    yield Row(
        f"... the longest of {asking.result()[0]:,} answers meanwhile",
        figure(1000 * asking.result()[1], " ms"),
    )
    yield Row("... the node's peak memory", figure(megabytes(), " MB"))
    yield Profile(f"With {bandit_share:.0%} a bandit's, s", cpu)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the log; the target is for 1")
    parser.add_argument("--bandit", type=float, default=0.2, help="the share of answers that need the ledger")
    options = parser.parse_args()
    found = list(_rebuild(options.scale, options.bandit))
    print_profiles([one for one in found if isinstance(one, Profile)], (*ROLES, "serve"))
    return print_rows([one for one in found if isinstance(one, Row)])


if __name__ == "__main__":
    sys.exit(main())
