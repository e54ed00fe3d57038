"""Memory and time as users, epochs and experiments grow in number."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import redis

from allocator.core.cells import Cell, Group
from allocator.core.decision import LivePlan
from allocator.core.experiment import Change
from allocator.core.outcomes import Outcomes
from allocator.service import clock
from allocator.service.control.admin import Admin, Author
from allocator.service.control.updater import Updater
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.store.batches import digests_of
from allocator.store.disk.datadir import DataDir
from allocator.store.redis import keys
from allocator.store.redis.ledger import ENROLMENT
from loadtest.assigning import enrol, get
from loadtest.dashboard import page_seconds
from loadtest.ingesting import event_bodies
from loadtest.rig import bench_node, download, finish, load_node, timed
from loadtest.table import Row, figure
from tests.harness.api import ids
from tests.harness.serve import Serve


class Size(NamedTuple):
    bytes_per_user: float
    micros: float
    report_seconds: float
    log_rate: float
    export_rate: float
    backoffice_megabytes: float


def _peak_megabytes(node: Serve, work: Callable[[], object]) -> float:
    (process,), peak = node.children("backoffice"), 0
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    return peak / 1e6


def _size(node: Serve, key: str, store: redis.Redis, empty: int, seconds: int) -> Size:
    users = node.total(key)
    used = store.info("memory")["used_memory"] - empty
    # Before the load, whose users would count too.
    report = min(timed(lambda: node.results(key)) for _ in range(3))
    rates = []

    def stream() -> None:
        for path in ("assignments", "export"):
            rates.append(users / timed(lambda path=path: download(node, f"/admin/experiments/{key}/{path}")))

    peak = _peak_megabytes(node, stream)
    return Size(used / users, load_node(node, get(key), seconds).micros(), report, *rates, peak)


def users(seconds: int) -> Iterator[Row]:
    sizes = []
    with bench_node() as node:
        store = redis.Redis.from_url(DataDir(node.data_dir).private_redis_url())
        key, empty = node.create(), store.info("memory")["used_memory"]
        for added in (range(10**6), range(10**6, 10**7)):
            enrol(node, key, added)
            for body in event_bodies("conversion", added[::20]):
                node.http.post("/events", content=body).raise_for_status()
            finish(node)
            sizes.append(_size(node, key, store, empty, seconds))
    small, large = sizes
    for name, size in (("1", small), ("10", large)):
        yield Row.at_most(
            f"Redis memory at {name} million users, 5% converting", size.bytes_per_user, 40, " B a user"
        )
    yield Row.at_most("CPU per answer, 10 million users against 1", large.micros / small.micros, 1.5, "x")
    yield Row.at_most(
        "Report time, 10 million users against 1", large.report_seconds / small.report_seconds, 1.5, "x"
    )
    peaks = f"{small.backoffice_megabytes:.0f} and {large.backoffice_megabytes:.0f} MB"
    constant = large.backoffice_megabytes <= 1.5 * small.backoffice_megabytes
    yield Row(
        "Memory while streaming the log and the export, at 1 and 10 million", peaks, "constant", constant
    )
    yield Row("The log as NDJSON, 10 million rows", figure(large.log_rate, " rows/s"))
    yield Row("The export as CSV, 10 million rows", figure(large.export_rate, " rows/s"))


async def _fill_epochs(settings: Settings, key: str, epochs: int, users: int) -> None:
    """Straight into the store, since a bandit that updates once a second takes hours to open so many."""
    node, now = Node(settings), clock.now()
    await node.snapshot.refresh()
    experiment = node.snapshot.experiment(key)
    outcomes = Outcomes(experiment, "live", LivePlan(experiment, now).book)
    digests = np.array_split(digests_of([user.encode() for user in ids(users)]), 2 * epochs)
    jobs, weights = [], []
    for number in range(1, epochs + 1):
        epoch = experiment.epoch.but(number=number)
        weights.append(
            (
                "HSET",
                keys.shared(keys.owned(experiment.generation, "epochs")),
                number,
                epoch.model_dump_json(),
            )
        )
        for slot in (0, 1):
            entry, some = outcomes.drawn(Cell(Group.COMPARED, slot, number), epoch).entry, digests.pop()
            rows = np.zeros(len(some), ENROLMENT)
            rows["digest"], rows["time_high"], rows["time_low"], rows["cell"] = (
                some,
                *divmod(now, 1 << 32),
                entry.cell,
            )
            jobs.append((entry, rows))
    await node.client.atomically(*weights)
    await Admin(node).change(key, lambda latest, _: Change(latest.but(epoch=epoch)), Author("bench"))
    await node.ledger.enrol(jobs)
    await node.client.close()


def epochs(_: int) -> Iterator[Row]:
    with bench_node() as node:
        key = node.create(strategy="bandit", bandit={"update_every": "1d"})
        asyncio.run(_fill_epochs(Settings(data_dir=node.data_dir), key, 10_000, 10**6))
        for body in event_bodies("conversion", range(0, 10**6, 20)):
            node.http.post("/events", content=body).raise_for_status()
        finish(node)
        yield Row.at_most(
            "A report on a million users and 10,000 epochs", timed(lambda: node.results(key)), 0.5, " s"
        )
        yield Row.at_most("Its page in the dashboard", page_seconds(node, key), 1, " s")
        if (node.total(key), node.total(key, "conversions")) != (10**6, 50_000):
            raise RuntimeError("The report does not hold what was put in.")


async def _one_pass(settings: Settings) -> float:
    node = Node(settings)
    await node.snapshot.refresh()
    began = time.perf_counter()
    await Updater(node).look_at_all()
    await node.client.close()
    return time.perf_counter() - began


def experiments(_: int) -> Iterator[Row]:
    metrics = [{"key": "sale"}, {"key": "crash", "goal": "lower", "guardrail": True}]
    with bench_node() as node:
        for strategy in ("split", "ramp", "bandit", "bandit") * 125:
            node.assign_all(node.create(strategy=strategy, metrics=metrics), ids(300))
        node.send([{"user_id": user, "event": "sale"} for user in ids(300)[::10]])
        finish(node)
        # A new updater has seen nothing, so it reads every experiment and updates every bandit.
        seconds = asyncio.run(_one_pass(Settings(data_dir=node.data_dir)))
        yield Row.at_most("An updater pass over 500 running experiments", seconds, 2, " s")
        yield Row(
            "Listing them",
            figure(timed(lambda: node.http.get("/admin/experiments").raise_for_status()), " s"),
        )
