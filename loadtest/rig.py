"""The bench: every server on one core, the load on another, and CPU time read from the kernel."""

import itertools
import json
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import redis

from allocator.store.disk.datadir import DataDir
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ON_SERVER_CORE = ("taskset", "-c", str(SERVER_CORE))
BOTH_CORES = ("taskset", "-c", f"{SERVER_CORE},{LOAD_CORE}")
CONNECTIONS = 64
USER = "@" * 12
ROLES = ("worker", "drainer", "redis", "counter", "updater", "backoffice")

Maker = Callable[..., Serve]  # `Serve`, or a release's `serve`

_first_users = itertools.count(10**8, 10**8)


@dataclass
class Run:
    answers: int
    seconds: float
    p50_ms: float
    p99_ms: float
    cpu: Counter[str]  # seconds, by role

    @property
    def rate(self) -> float:
        return self.answers / self.seconds

    def micros(self, *roles: str) -> float:
        """CPU per answer, of some roles or of all."""
        return 1e6 * sum(self.cpu[role] for role in roles or self.cpu) / self.answers


def request(target: str, body: object = None, headers: str = "") -> str:
    head = f"{target} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}"
    if body is None:
        return f"GET {head}\r\n"
    text = json.dumps(body, ensure_ascii=False)
    return f"POST {head}Content-Type: application/json\r\nContent-Length: {len(text.encode())}\r\n\r\n{text}"


def wrk(port: int, template: str | list[str], seconds: int, users: int = 0, pause_ms: float = 0) -> Run:
    """Every user is new, unless `users` says how few there are. `pause_ms` paces each connection.
    Of several templates, each request is one at random."""
    script = Path(__file__).with_name("requests.lua")
    options = f"-t1 -c{CONNECTIONS} -d{seconds}s -s {script} http://127.0.0.1:{port}".split()
    templates = [template] if isinstance(template, str) else template
    arguments = [str(0 if users else next(_first_users)), str(users), str(pause_ms), *templates]
    command = ["taskset", "-c", str(LOAD_CORE), "wrk", *options, "--", *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    answers, micros, errors, p50, p99 = map(int, output.rpartition("RESULT")[2].split())
    if errors:
        raise RuntimeError(f"{errors} requests failed:\n{output}")
    return Run(answers, micros / 1e6, p50 / 1000, p99 / 1000, Counter())


def cpu_seconds(process: psutil.Process) -> float:
    """Its own, and that of all its children, living or not."""
    return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))


def node_cpu(node: Serve) -> Counter[str]:
    cpu = Counter({role: sum(map(cpu_seconds, node.children(role))) for role in ROLES})
    cpu["serve"] = sum(psutil.Process(node.process.pid).cpu_times()[:2])
    return cpu


def resident_megabytes(node: Serve, role: str) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(process.memory_info().rss for process in node.children(role)) / 1e6
    return 0


def redis_of(node: Serve) -> redis.Redis:
    return redis.Redis.from_url(DataDir(node.data_dir).private_redis_url())


def redis_megabytes(node: Serve) -> Callable[[], float]:
    store = redis_of(node)
    return lambda: store.info("memory")["used_memory"] / 1e6


@contextmanager
def peak(read: Callable[[], float], every: float = 0.1) -> Iterator[Callable[[], float]]:
    """Reads throughout the block. Afterwards, what it gave returns the greatest reading."""
    done = threading.Event()

    def watch() -> float:
        most = read()
        while not done.wait(every):
            most = max(most, read())
        return max(most, read())

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(watch).result
        finally:
            done.set()


@contextmanager
def bench_node(make: Maker = Serve, **settings: object) -> Iterator[Serve]:
    """One worker. It archives every second, so that even a short run pays for its Parquet files."""
    os.sched_setaffinity(0, {LOAD_CORE})
    settings = {"workers": 1, "archive_every": "1s", "prefix": ON_SERVER_CORE, **settings}
    with tempfile.TemporaryDirectory() as folder, make(Path(folder), **settings) as node:
        yield node


def move(node: Serve, roles: Iterable[str], cores: set[int]) -> None:
    for process in (process for role in roles for process in node.children(role)):
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)


def is_counted(node: Serve, until: float, archived: bool = False) -> bool:
    """Whether the sums hold all that was answered or acknowledged before a Unix time."""
    asked_at, found = time.time(), node.status()
    age = found.get("counter_age_seconds", 0)  # the release has no counter
    if not found["redis_up"] or age is None or asked_at - age < until:
        return False
    return not (
        archived and (found["journal_backlog_bytes"] or found["stream_bytes"] or found["inbox_events"])
    )


def finish(node: Serve) -> None:
    """Wait until all that was answered or acknowledged has been archived and counted."""
    began = time.time()
    # Each status call costs the node some CPU, which is charged to the run.
    time.sleep(0.5)
    eventually(lambda: is_counted(node, began, archived=True) or time.sleep(0.4) or False, 3_600)


def load_node(node: Serve, template: str | list[str], seconds: int, users: int = 0) -> Run:
    before = node_cpu(node)
    run = wrk(node.port, template, seconds, users)
    finish(node)
    run.cpu = node_cpu(node) - before
    return run


def download(node: Serve, path: str) -> int:
    """The number of lines, with none kept."""
    with node.http.stream("GET", path, timeout=600) as response:
        return sum(chunk.count(b"\n") for chunk in response.raise_for_status().iter_raw())


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def scaled(scale: float, *sizes: float) -> list[int]:
    return [max(round(scale * size), 1) for size in sizes]


def check(holds: bool, otherwise: str) -> None:
    """A figure is worth nothing if the work was not done."""
    if not holds:
        raise RuntimeError(otherwise)


def median(runs: list[Run]) -> Run:
    return sorted(runs, key=Run.micros)[len(runs) // 2]
