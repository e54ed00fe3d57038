"""Memory and time as users, epochs and experiments grow in number."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

from allocator.core.cells import Cell, Group
from allocator.core.decision import LivePlan
from allocator.core.experiment import Change
from allocator.core.outcomes import Outcomes
from allocator.service import clock
from allocator.service.control.admin import Admin, Author
from allocator.service.control.updater import Updater
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.store.disk.journal import Frame, Journal
from allocator.store.redis import keys
from loadtest.assigning import enrol, get
from loadtest.dashboard import page_seconds
from loadtest.ingesting import event_bodies
from loadtest.rig import (
    bench_node,
    download,
    finish,
    load_node,
    peak,
    redis_megabytes,
    resident_megabytes,
    timed,
)
from loadtest.table import Row, figure
from tests.harness.api import ids
from tests.harness.serve import Serve


class Size(NamedTuple):
    redis_megabytes: float
    micros: float
    report_seconds: float
    log_rate: float
    export_rate: float
    backoffice_megabytes: float


def _size(node: Serve, key: str, seconds: int) -> Size:
    users, used = node.total(key), redis_megabytes(node)()
    # Before the load, whose users would count too.
    report = min(timed(lambda: node.results(key)) for _ in range(3))
    rates = []
    with peak(lambda: resident_megabytes(node, "backoffice")) as megabytes:
        for path in ("assignments", "export"):
            rates.append(users / timed(lambda path=path: download(node, f"/admin/experiments/{key}/{path}")))
    return Size(used, load_node(node, get(key), seconds).micros(), report, *rates, megabytes())


def _ledger_bytes_per_user(users: int) -> float:
    with bench_node() as node:
        key, used = node.create(strategy="bandit"), redis_megabytes(node)
        empty = used()
        enrol(node, key, range(users))
        return 1e6 * (used() - empty) / users


def users(seconds: int) -> Iterator[Row]:
    sizes = []
    with bench_node() as node:
        key = node.create()
        for added in (range(10**6), range(10**6, 10**7)):
            enrol(node, key, added)
            for body in event_bodies("conversion", added[::20]):
                node.http.post("/events", content=body).raise_for_status()
            finish(node)
            sizes.append(_size(node, key, seconds))
    small, large = sizes
    growth = (large.redis_megabytes - small.redis_megabytes) / 9
    yield Row.at_most("Redis memory of a split, from 1 to 10 million users", growth, 1, " B a user")
    yield Row.at_most("... of a bandit, at 1 million", _ledger_bytes_per_user(10**6), 40, " B a user")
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
    """Straight into the catalog and a journal, since a bandit would take hours to open so many."""
    node, now = Node(settings), clock.now()
    await node.snapshot.refresh()
    experiment = node.snapshot.experiment(key)
    outcomes = Outcomes(experiment, "live", LivePlan(experiment, now).book)
    people = [user.encode() for user in ids(users)]
    frames, weights, each = [], [], users // (2 * epochs)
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
            record = outcomes.drawn(Cell(Group.COMPARED, slot, number), epoch).record
            serial = each * len(frames)
            frames.append(Frame(now, serial, [record] * each, people[serial : serial + each], {}))
    await node.client.atomically(*weights)
    await Admin(node).change(key, lambda latest, _: Change(latest.but(epoch=epoch)), Author("bench"))
    journal = Journal(node.data.journal, settings.journal_limit)
    for frame in frames:
        journal.append(frame)
    journal.close()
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
