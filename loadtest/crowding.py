"""What heavy calls do to `/assign`'s p99, with both on one core and `/assign` at half of its capacity."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from loadtest.assigning import enrol, get
from loadtest.dashboard import page_seconds
from loadtest.ingesting import event_bodies
from loadtest.rig import CONNECTIONS, Run, bench_node, download, finish, load_node, wrk
from loadtest.table import Row

_REFRESH_SECONDS = 3  # as an open page does


def _beside(measure: Callable[[], Run], *jobs: Callable[[], object]) -> Run:
    done = threading.Event()

    def repeat(job: Callable[[], object]) -> None:
        while not done.is_set():
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            return measure()
        finally:
            done.set()
            for job in running:
                job.result()


def crowding(seconds: int) -> Iterator[Row]:
    with bench_node() as node:
        large = node.create(metrics=[{"key": "sale"}, {"key": "revenue", "event": "sale", "type": "value"}])
        enrol(node, large, range(300_000))
        bodies = itertools.cycle(event_bodies("sale", range(240_000), 120_000))
        template = get(node.create())
        capacity = load_node(node, template, seconds).rate

        def measure() -> Run:
            return wrk(node.port, template, 2 * seconds, pause_ms=2_000 * CONNECTIONS / capacity)

        quiet = measure()
        heavy = _beside(
            measure,
            lambda: node.http.post("/events", content=next(bodies)),
            lambda: node.results(large),
            lambda: download(node, f"/admin/experiments/{large}/export"),
        )
        finish(node)
        paged = _beside(measure, lambda: time.sleep(max(_REFRESH_SECONDS - page_seconds(node, large), 0)))
    for what, run, most in (
        ("10 MB event batches, reports and an export", heavy, 3),
        ("an open dashboard", paged, 1.2),
    ):
        change = f"{quiet.p99_ms:.1f} to {run.p99_ms:.1f} ms, at {run.rate:,.0f}/s"
        measured = f"{run.p99_ms / quiet.p99_ms:.2f}x ({change})"
        yield Row(
            f"p99 of `/assign` beside {what}", measured, f"≤ {most}x", run.p99_ms <= most * quiet.p99_ms
        )
