"""The counter with a long history behind it: under steady load, after a kill, and from an empty cache."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection
from itertools import cycle
from typing import NamedTuple

from allocator.store.disk.datadir import DataDir
from loadtest.rig import (
    LOAD_CORE,
    ROLES,
    SERVER_CORE,
    Maker,
    bench_node,
    check,
    finish,
    is_counted,
    move,
    node_cpu,
    peak,
    redis_megabytes,
    resident_megabytes,
    scaled,
)
from loadtest.shop import Shop
from loadtest.table import Profile, Row, figure
from tests.harness.waiting import eventually

_USERS, _EVENTS = 2_000_000, 20_000_000
_RATE = 2_000  # of answers, and of events
_EVENTS_A_CALL = 100
_CONNECTIONS = 16
_SAME_MEMORY = 1.2


class Load(NamedTuple):
    rate: float
    cores: Counter[str]
    age: float
    counter_megabytes: float
    redis_megabytes: float


class Restart(NamedTuple):
    seconds: float
    cpu: Counter[str]
    megabytes: float


def _seed(shop: Shop, users: int, events: int) -> None:
    """On both cores, since nothing is measured meanwhile."""
    move(shop.node, ROLES, {SERVER_CORE, LOAD_CORE})
    shop.grow(users, events)
    finish(shop.node)  # again, since a long pass leaves sums that are as old as it was long
    move(shop.node, ROLES, {SERVER_CORE})


def _paced(port: int, calls: Sequence[tuple[str, str, bytes | None]], seconds: float) -> None:
    began = time.monotonic()
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for number, call in enumerate(calls, 1):
            connection.request(*call)
            reply = connection.getresponse()
            body = reply.read()
            check(reply.status == 200, f"{call[1]} answered {reply.status}: {body!r}")
            time.sleep(max(began + seconds * number / len(calls) - time.monotonic(), 0))


def _report_ages(shop: Shop) -> Callable[[], float]:
    keys = cycle(shop.keys)

    def age_on_arrival() -> float:
        as_of = datetime.fromisoformat(shop.node.results(next(keys))["as_of"])
        return time.time() - as_of.timestamp()

    return age_on_arrival


def _load(shop: Shop, seconds: int) -> Load:
    """Status gives the sums' age cheaply, so it is asked often. A real report is read every 10 s."""
    node = shop.node
    events = [("POST", "/events", body) for body in shop.event_bodies(_RATE * seconds, _EVENTS_A_CALL)]
    visits = [("GET", path, None) for path in shop.visits(_RATE * seconds)]
    shares = [events, *(visits[start::_CONNECTIONS] for start in range(_CONNECTIONS))]
    with (
        peak(lambda: node.status().get("counter_age_seconds") or 0, 0.25) as sums_age,
        peak(_report_ages(shop), 10) as report_age,
        peak(lambda: resident_megabytes(node, "counter")) as counter,
        peak(redis_megabytes(node)) as redis,
        ThreadPoolExecutor(len(shares)) as pool,
    ):
        before, began = node_cpu(node), time.monotonic()
        list(pool.map(lambda calls: _paced(node.port, calls, seconds), shares))
        cpu, took = node_cpu(node) - before, time.monotonic() - began
    shop.verify()
    cores = Counter({role: used / took for role, used in cpu.items()})
    return Load(_RATE * seconds / took, cores, max(sums_age(), report_age()), counter(), redis())


def _restart(shop: Shop, empty_cache: bool) -> Restart:
    """From `kill -9` until the new counter is current."""
    node = shop.node
    (counter,) = node.children("counter")
    counter.suspend()
    if empty_cache:
        shutil.rmtree(DataDir(node.data_dir).cache)
    if shop.users:
        shop.post("/events", shop.event_bodies(100))  # so that the sums left in Redis will not do
    before, began = node_cpu(node), time.time()
    del before["counter"]
    counter.kill()
    counter.wait(60)
    with peak(lambda: resident_megabytes(node, "counter")) as megabytes:
        eventually(lambda: is_counted(node, began) or time.sleep(0.1) or False, 3_600)
        seconds, cpu = time.time() - began, node_cpu(node) - before
    if shop.users:
        shop.verify()
    return Restart(seconds, cpu, megabytes())


def history(scale: float, release: Maker) -> Iterator[Row | Profile]:
    """The release gets the same load, with a hundredth of the history."""
    users, events = scaled(scale, _USERS, _EVENTS)
    seconds = max(round(60 * scale), 5)
    with bench_node(release, archive_every=f"{seconds}s") as node:
        shop = Shop(node, users + _RATE * seconds)
        _seed(shop, max(users // 100, 1), events // 100)
        theirs = _load(shop, seconds)
    # The whole load waits in Redis, as it would by default, and is then archived.
    with bench_node(archive_every=f"{seconds}s") as node:
        shop = Shop(node, users + _RATE * seconds)
        finish(node)
        empty = _restart(shop, True)
        _seed(shop, users // 10, events // 10)
        tenth = _restart(shop, True)
        _seed(shop, users - users // 10, events - events // 10)
        ours = _load(shop, seconds)
        killed, whole = _restart(shop, False), _restart(shop, True)
    restarts = {"`kill -9`": killed, "losing its cache": whole, "losing a tenth of that": tenth}

    what = f"Answers, and events, for {seconds} s after {users:,} users and {events:,} events"
    yield Row.at_least(what, ours.rate, 0.98 * _RATE, "/s")._replace(release=figure(theirs.rate, "/s"))
    yield Row.at_most("... the reports' greatest age", ours.age, 10, " s")
    row = Row.at_most("... cores in all", ours.cores.total(), 0.5, "")
    yield row._replace(release=figure(theirs.cores.total(), ", on 1% of the history"))
    yield Row.at_most("... the counter's peak", ours.counter_megabytes, 1_500, " MB")
    row = Row.at_most("... Redis's peak", ours.redis_megabytes, 100, " MB")
    yield row._replace(release=figure(theirs.redis_megabytes, " MB, on 1%"))
    yield Profile("Steady load, cores", ours.cores)
    yield Profile("... the release", theirs.cores)
    for name, restart in restarts.items():
        measured = f"{figure(restart.seconds, ' s')}, in {restart.megabytes:,.0f} MB"
        yield Row(f"The counter is current after {name}", measured)
        yield Profile(f"After {name}, s", restart.cpu)
    # What a counter costs to start is taken off, or it would flatter the ratio.
    small, large = (max(one.cpu["counter"] - empty.cpu["counter"], 0.01) for one in (tenth, whole))
    yield Row.at_most("Ten times the history: the counter's CPU, less its start", large / small, 10, "x")
    yield Row.at_most("... its peak memory", whole.megabytes / tenth.megabytes, _SAME_MEMORY, "x")
