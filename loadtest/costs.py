"""The CPU that events cost, and that an idle node does."""

import time
from collections import Counter
from collections.abc import Iterator

from loadtest.rig import Maker, bench_node, finish, node_cpu, scaled
from loadtest.shop import Shop
from loadtest.table import Profile, Row, figure
from tests.harness.serve import Serve


def _micros_an_event(make: Maker, users: int, events: int, **shape: int) -> Counter[str]:
    with bench_node(make) as node:
        shop = Shop(node, users, **shape)
        shop.grow(users, 0)
        bodies = list(shop.event_bodies(events))
        before = node_cpu(node)
        shop.post("/events", bodies)
        finish(node)
        cpu = node_cpu(node) - before
        shop.verify()
    return Counter({role: 1e6 * seconds / events for role, seconds in cpu.items()})


def event(scale: float, release: Maker) -> Iterator[Row | Profile]:
    users, events = scaled(scale, 50_000, 500_000)
    ours, theirs = (_micros_an_event(make, users, events) for make in (Serve, release))
    what = f"An event in 20 experiments of 8 metrics, until counted ({events:,} of {users:,} users)"
    yield Row(what, figure(ours.total(), " µs"), release=figure(theirs.total(), " µs"))
    yield Row.at_most("... against the release", ours.total() / theirs.total(), 0.1, "x")
    yield Profile("An event in 20 experiments, µs", ours)
    yield Profile("... the release", theirs)


def storing(scale: float, release: Maker) -> Iterator[Row | Profile]:
    """The release counts as it stores, and so slowly with many experiments that it is sent fewer events."""
    for experiments, their_share in ((1, 0.2), (200, 0.01)):
        users, events, their_events = scaled(scale, 10_000, 1_000_000, 1_000_000 * their_share)
        ours = _micros_an_event(Serve, users, events, experiments=experiments, metrics=2)
        theirs = _micros_an_event(release, users, their_events, experiments=experiments, metrics=2)
        what, unit = f"`/events` in thousands, {experiments} running", " a CPU second"
        stored = 1e6 / (ours.total() - ours["counter"])
        yield Row.at_least(f"{what}: stored and archived", stored, 200_000, unit)
        yield Row(
            "... and counted", figure(1e6 / ours.total(), unit), release=figure(1e6 / theirs.total(), "")
        )
        yield Profile(f"{what}, µs", ours)
        yield Profile("... the release", theirs)


def _idle_percent(make: Maker, seconds: float) -> Counter[str]:
    with bench_node(make) as node:
        shop = Shop(node, 200, experiments=500, metrics=2)
        shop.grow(200, 500)
        time.sleep(max(seconds / 3, 5))  # for the updater's looks at the new sums
        before = node_cpu(node)
        time.sleep(seconds)
        cpu = node_cpu(node) - before
        shop.verify()
    return Counter({role: 100 * used / seconds for role, used in cpu.items()})


def idle(scale: float, release: Maker) -> Iterator[Row | Profile]:
    ours, theirs = (_idle_percent(make, max(30 * scale, 3)) for make in (Serve, release))
    row = Row.at_most("An idle node with 500 started experiments", ours.total(), 3, "% of a core")
    yield row._replace(release=figure(theirs.total(), "%"))
    yield Profile("An idle node, % of a core", ours)
    yield Profile("... the release", theirs)
