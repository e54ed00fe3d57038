"""The bench: every server on one core, the load on another, and CPU time read from the kernel."""

import itertools
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.harness.serve import Serve
from tests.harness.waiting import eventually

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ON_SERVER_CORE = ("taskset", "-c", str(SERVER_CORE))
BOTH_CORES = ("taskset", "-c", f"{SERVER_CORE},{LOAD_CORE}")
CONNECTIONS = 64
USER = "@" * 12
ROLES = ("worker", "drainer", "redis", "updater", "backoffice")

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


def wrk(port: int, template: str, seconds: int, users: int = 0, pause_ms: float = 0) -> Run:
    """Every user is new, unless `users` says how few there are. `pause_ms` paces each connection."""
    script = Path(__file__).with_name("requests.lua")
    options = f"-t1 -c{CONNECTIONS} -d{seconds}s -s {script} http://127.0.0.1:{port}".split()
    arguments = [template, str(0 if users else next(_first_users)), str(users), str(pause_ms)]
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


@contextmanager
def bench_node(**settings: object) -> Iterator[Serve]:
    """One worker. It archives every second, so that even a short run pays for its Parquet files."""
    os.sched_setaffinity(0, {LOAD_CORE})
    settings = {"workers": 1, "archive_every": "1s", **settings}
    with tempfile.TemporaryDirectory() as folder, Serve(Path(folder), ON_SERVER_CORE, **settings) as node:
        yield node


def finish(node: Serve) -> None:
    """Wait until all that was answered or acknowledged has been enrolled, counted and archived."""

    def idle() -> bool:
        found = node.status()
        return not (found["journal_backlog_bytes"] or found["stream_bytes"] or found["inbox_events"])

    # Each status call costs the node some CPU, which is charged to the run.
    time.sleep(0.5)
    eventually(lambda: idle() or time.sleep(0.4) or False, 600)


def load_node(node: Serve, template: str, seconds: int, users: int = 0) -> Run:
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


def median(runs: list[Run]) -> Run:
    return sorted(runs, key=Run.micros)[len(runs) // 2]
