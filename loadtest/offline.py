"""Time the report and the offline commands against their targets: `python loadtest/offline.py`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from allocator.stats.report import report
from allocator.stats.revenue import revenue_model
from allocator.stats.sums import DELAY_BUCKETS, Cells, Evidence, Metric, Sums, Timing

Row = tuple[str, str, str, bool]

ROWS = 10_000_000
COMMAND = "from allocator.cli.main import app; app()"


def measure() -> list[Row]:
    """Each row is what was timed, the measurement, its target, and whether that was met."""
    return [*_reports(), _revenue(), _simulation(), *_analyses()]


def _seconds(what: str, work: Callable[[], object], target: float) -> Row:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    median = sorted(times)[1]
    return what, f"{median:.3f} s", f"{target:g} s", median <= target


def _reports() -> Iterator[Row]:
    rng, epochs = np.random.default_rng(0), 10_000
    metrics = (
        Metric("purchase", window=86_400),
        Metric("crash", goal="lower", guardrail=True, window=86_400),
    )
    for variants in (2, 5, 50):
        weights = rng.dirichlet(np.full(variants, 20), epochs)
        users = rng.multinomial(100, weights)
        counts = {metric.key: rng.binomial(users, 0.04).astype(float) for metric in metrics}
        delays = {key: np.outer(c.sum(axis=0), np.eye(DELAY_BUCKETS)[5]) for key, c in counts.items()}
        evidence = Evidence(
            variants=tuple(map(str, range(variants))),
            metrics=metrics,
            cells=Cells(users.astype(float), {key: Sums(c, c, c) for key, c in counts.items()}),
            weights=weights,
            timing=Timing(60.0 * np.arange(epochs)[::-1], users.astype(float), delays, 60.0 * epochs),
            bandit=True,
        )
        what = f"Report from sums: a million users, 10,000 epochs, {variants} variants"
        yield _seconds(what, partial(report, evidence), 0.5)


def _revenue() -> Row:
    payers = np.random.default_rng(0).lognormal(3, 1, (2, 50_000))
    sums = Sums(*(np.sum(payers**power, axis=1)[None] for power in (0, 1, 2)))
    metric = Metric("revenue", "value")
    cells = Cells(np.full((1, 2), 1e6), {metric.key: sums})
    evidence = Evidence(("a", "b"), (metric,), cells, payers={metric.key: tuple(payers)})
    return _seconds("Revenue models: 100,000 payers", partial(revenue_model, evidence, metric), 2)


def _run(arguments: list[str]) -> tuple[float, float]:
    """The whole command's seconds, and its peak memory in GB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", COMMAND, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, arguments)
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _simulation() -> Row:
    seconds, _ = _run(["simulate", "--rates", "0.04,0.05", "--users", "22332", "--runs", "2000"])
    return "simulate: 2,000 bandits of 22,332 users", f"{seconds:.1f} s", "15 s", seconds <= 15


def _blocks() -> Iterator[pa.Table]:
    """Small blocks keep this process's memory, from which a child's peak starts, out of the measurement."""
    rng, size = np.random.default_rng(0), 200_000
    for block in range(ROWS // size):
        bought = rng.random(size) < 0.05
        ids = np.frombuffer(rng.bytes(18 * size).hex().encode(), dtype="S36")
        yield pa.table(
            {
                "user_id": pc.cast(pa.array(ids), pa.string()),
                "variant": pa.array(["green", "orange"]).take(rng.integers(2, size=size)),
                "day": np.full(size, block),
                "purchase": bought.astype(int),
                "revenue": bought * rng.lognormal(3, 1, size).round(2),
            }
        )


def _analyses() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        csv, parquet = Path(folder, "users.csv"), Path(folder, "users.parquet")
        schema = next(_blocks()).schema
        with (
            pyarrow.csv.CSVWriter(csv, schema) as text,
            pyarrow.parquet.ParquetWriter(parquet, schema) as binary,
        ):
            for block in _blocks():
                text.write_table(block)
                binary.write_table(block)
        options = ["--variant", "variant", "--metric", "purchase", "--metric", "revenue", "--epoch", "day"]
        for what, path, extra in (
            ("CSV", csv, []),
            ("CSV, merged by 36-character ids", csv, ["--user", "user_id"]),
            ("Parquet", parquet, []),
        ):
            seconds, memory = _run(["analyze", str(path), *options, *extra])
            measured = f"{seconds:.1f} s, {memory:.2f} GB"
            yield f"analyze: 10 million rows, {what}", measured, "10 s, 2 GB", seconds <= 10 and memory <= 2


if __name__ == "__main__":
    rows = measure()
    for what, measured, target, met in rows:
        print(f"{what:<66}{measured:>16}  target {target}{'' if met else '  MISSED'}")
    sys.exit(not all(met for *_, met in rows))
