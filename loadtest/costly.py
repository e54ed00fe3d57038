"""`python -m loadtest.costly`: what one very large experiment costs Redis, its node and its neighbours."""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import redis

from allocator.core.cells import Cell, Group
from allocator.core.decision import LivePlan
from allocator.core.experiment import Change
from allocator.core.outcomes import Outcomes
from allocator.service import clock
from allocator.service.control.admin import Admin, Author
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.store.disk.datadir import DataDir
from allocator.store.disk.journal import Frame, Journal
from allocator.store.redis import keys
from loadtest.rig import check, download, finish, node_cpu, peak, resident_megabytes, timed
from tests.harness.api import ids, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

_VARIANTS, _METRICS, _EVENT_NAMES = 100, 20, 4
_SLOW_MICROS = 5_000


async def _fill_epochs(settings: Settings, key: str, epochs: int) -> None:
    """A user in every cell. Straight into the catalog and a journal, since a bandit would take hours."""
    node, now, rng = Node(settings), clock.now(), random.Random(0)
    await node.snapshot.refresh()
    experiment = node.snapshot.experiment(key)
    outcomes = Outcomes(experiment, "live", LivePlan(experiment, now).book)
    stored = keys.shared(keys.owned(experiment.generation, "epochs"))
    opened = []
    for number in range(1, epochs + 1):
        # A bandit's weights take all their digits.
        weights = [rng.uniform(0.999, 1.001) / _VARIANTS for _ in range(_VARIANTS)]
        opened.append(experiment.epoch.but(number=number, weights=weights))
        await node.client.atomically(("HSET", stored, number, opened[-1].model_dump_json()))
    await Admin(node).change(key, lambda latest, _: Change(latest.but(epoch=opened[-1])), Author("bench"))
    journal = Journal(node.data.journal, settings.journal_limit)
    for at, epoch in enumerate(opened):
        cells = [Cell(Group.COMPARED, slot, epoch.number) for slot in range(_VARIANTS)]
        records = [outcomes.drawn(cell, epoch).record for cell in cells]
        users = [f"{epoch.number}-{slot}".encode() for slot in range(_VARIANTS)]
        journal.append(Frame(now, at * _VARIANTS, records, users, {}))
    journal.close()
    await node.client.close()


def _build(node: Serve, epochs: int) -> str:
    """Half of its metrics are guardrails, and each metric has a quarter of the users, evenly."""
    metrics = [
        {
            "key": f"m{at}",
            "event": f"e{at % _EVENT_NAMES}",
            "type": "value" if at % 5 == 4 else "conversion",
            "guardrail": at % 2 == 1,
        }
        for at in range(_METRICS)
    ]
    listed = variants(*ids(_VARIANTS, "v"))
    key = node.create(strategy="bandit", bandit={"update_every": "1s"}, variants=listed, metrics=metrics)
    asyncio.run(_fill_epochs(Settings(data_dir=node.data_dir), key, epochs))
    events = [
        {"user_id": f"{epoch}-{slot}", "event": f"e{(epoch + slot) % _EVENT_NAMES}", "value": 1 + epoch % 37}
        for epoch in range(1, epochs + 1)
        for slot in range(_VARIANTS)
    ]
    node.send(events)
    finish(node)
    check(node.total(key) == epochs * _VARIANTS, "The report does not hold what was put in.")
    return key


def _ask(node: Serve, key: str, rest: float, until: float) -> Counter[str]:
    """The reasons of new users' answers."""
    reasons, users = Counter[str](), count()
    with closing(HTTPConnection("127.0.0.1", node.port, timeout=60)) as connection:
        while time.monotonic() < until:
            connection.request("GET", f"/assign?experiment={key}&user_id=new{next(users)}")
            reasons[json.loads(connection.getresponse().read())["reason"]] += 1
            time.sleep(rest)
    return reasons


def _guardrail_seconds(node: Serve) -> float:
    """From when a small experiment's sums show harm until it is paused."""
    key = node.create(metrics=[{"key": "crash", "event": "crash", "goal": "lower", "guardrail": True}])
    users = ids(400, key)
    treated = [user for user, answer in node.assign_all(key, users).items() if answer["variant"] == "b"]
    node.send([{"user_id": user, "event": "crash"} for user in treated])
    eventually(lambda: node.total(key, "conversions") == len(treated), 60)
    return timed(lambda: eventually(lambda: node.show(key)["state"] == "paused", 60))


def _repeated(measure: Callable[[], float], until: float) -> list[float]:
    readings = []
    while time.monotonic() < until:
        readings.append(measure())
        time.sleep(2)
    return readings


def _measure(node: Serve, epochs: int, seconds: int) -> Iterator[tuple[str, str]]:
    large, neighbour = _build(node, epochs), node.create(strategy="bandit")
    store = redis.Redis.from_url(DataDir(node.data_dir).private_redis_url())
    store.config_set("slowlog-log-slower-than", _SLOW_MICROS)
    store.config_set("slowlog-max-len", 10_000)
    store.slowlog_reset()
    # So that the first reading of every epoch's weights is among the calls.
    for role in ("updater", "backoffice"):
        (process,) = node.children(role)
        process.kill()
        process.wait(60)
    eventually(node.ready)
    eventually(lambda: node.status()["updater_age_seconds"] < 0.5)
    lease, path = keys.shared(keys.lease("updater")), f"/admin/experiments/{large}"
    before, until = node_cpu(node), time.monotonic() + seconds
    with (
        peak(lambda: resident_megabytes(node, "updater")) as updater,
        peak(lambda: resident_megabytes(node, "backoffice")) as backoffice,
        peak(lambda: -store.pttl(lease)) as lease_used,
        ThreadPoolExecutor(4) as pool,
    ):
        reasons = pool.submit(_ask, node, neighbour, 0.004, until)
        pool.submit(_ask, node, large, 0.02, until)
        reports = pool.submit(_repeated, lambda: timed(lambda: download(node, f"{path}/results")), until)
        pauses = _repeated(lambda: _guardrail_seconds(node), until)
        answers, report_seconds = reasons.result(), sorted(reports.result())
        download(node, f"{path}/epochs")
    cpu = node_cpu(node) - before
    slow = sorted(entry["duration"] / 1000 for entry in store.slowlog_get(10_000))
    yield "The other bandit's `fallback` answers", f"{answers['fallback']:,} of {answers.total():,}"
    yield "Redis calls over 5 ms", f"{len(slow):,}" + (f", the longest {slow[-1]:.0f} ms" if slow else "")
    yield "Another's guardrail pauses it within", f"{max(pauses):.2f} s, of {len(pauses)} tries"
    yield "The least that was left of the updater's lease", f"{max(-lease_used(), 0) / 1000:.1f} s"
    yield "Epochs that the large bandit opened", f"{node.show(large)['allocation']['epoch'] - epochs}"
    yield "The updater", f"{cpu['updater'] / seconds:.2f} cores, {updater():,.0f} MB"
    yield "The counter", f"{cpu['counter'] / seconds:.2f} cores"
    yield "A report, median", f"{report_seconds[len(report_seconds) // 2]:.1f} s"
    yield (
        "The back office",
        f"{cpu['backoffice'] / len(report_seconds):.1f} s a report, {backoffice():,.0f} MB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2_000)
    parser.add_argument("--seconds", type=int, default=40, help="of load")
    options = parser.parse_args()
    print(f"A bandit with {_VARIANTS} variants, {_METRICS} metrics and {options.epochs:,} epochs", flush=True)
    with tempfile.TemporaryDirectory() as folder, Serve(Path(folder), workers=1, archive_every="1s") as node:
        for what, measured in _measure(node, options.epochs, options.seconds):
            print(f"{what:50}{measured}")


if __name__ == "__main__":
    main()
