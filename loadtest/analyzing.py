"""`analyze` beside tea-tasting, on a ratio with a covariate: `python -m loadtest.analyzing`.

It needs the extra `bench`. tea-tasting runs on Polars, which is its fastest backend.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from loadtest.table import Row, print_rows

ROWS, BLOCK, RUNS = 10_000_000, 200_000, 5
ROWS_A_USER = 4

# Each prints its result as JSON, and then on its standard error the seconds since its imports ended.
OURS = """
import sys, time
from allocator.cli.main import main
from allocator.cli.offline.startup import lean
with lean():
    import allocator.cli.report_view, allocator.offline.analyze
start = time.perf_counter()
try:
    main()
finally:
    print(time.perf_counter() - start, file=sys.stderr)
"""
THEIRS = """
import json, sys, time
import polars as pl, tea_tasting as tt
start = time.perf_counter()
path, *options = sys.argv[1:]
columns = "clicks", "views", "clicks_before", "views_before"
rows = pl.scan_csv(path) if path.endswith(".csv") else pl.scan_parquet(path)
if "--user" in options:
    rows = rows.group_by("user_id").agg(pl.first("variant"), pl.sum(*columns)).collect()
parts = [rows]
if "--by" in options:
    parts = [rows := rows.select("variant", "country", *columns).collect(), *rows.partition_by("country")]
experiment = tt.Experiment(ctr=tt.RatioOfMeans(*columns))
whole, *_ = [experiment.analyze(part, control="control")["ctr"] for part in parts]
print(json.dumps([whole.effect_size_ci_lower, whole.effect_size_ci_upper]))
print(time.perf_counter() - start, file=sys.stderr)
"""


class Case(NamedTuple):
    name: str
    file: str
    options: tuple[str, ...] = ()
    target: float | None = None  # how many times as fast


CASES = (
    Case("Parquet", "users.parquet", target=2),
    Case("Parquet, 36-character ids", "text_ids.parquet"),
    Case("Parquet, by 10 countries", "users.parquet", ("--by", "country")),
    Case("Parquet, 4 rows a user", "visits.parquet", ("--user", "user_id")),
    Case("CSV", "users.csv"),
)


class Run(NamedTuple):
    seconds: float
    without_imports: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.without_imports:.2f} s after imports), {self.gigabytes:.2f} GB"


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder))
        for case in CASES:
            ours, theirs = _compare(case, Path(folder))
            factor = theirs.seconds / ours.seconds
            yield Row(
                f"analyze: 10 million rows, {case.name}",
                f"{factor:.1f}x: {ours}; tea-tasting {theirs}",
                f"≥ {case.target:g}x" if case.target else "",
                factor >= case.target if case.target else None,
            )


def _compare(case: Case, folder: Path) -> tuple[Run, Run]:
    """Medians of runs in turn, after one of each that fills the caches."""
    given = [str(folder / case.file), *case.options]
    command = ["analyze", *given, "--variant", "variant", "--ratio", "clicks/views", "--json"]
    ours, theirs = [], []
    for _ in range(1 + RUNS):
        report, run = _run(OURS, command, folder)
        ours.append(run)
        expected, run = _run(THEIRS, given, folder)
        theirs.append(run)
    interval = json.loads(report)["metrics"][0]["variants"][1]["effect"]["interval"]
    low, high = json.loads(expected)
    if math.dist(interval, (low, high)) > (high - low) / 1000:
        raise SystemExit(f"{case.name}: the interval is {interval}, and tea-tasting's {expected}")
    return Run(*map(median, zip(*ours[1:], strict=True))), Run(*map(median, zip(*theirs[1:], strict=True)))


def _run(code: str, arguments: list[str], folder: Path) -> tuple[str, Run]:
    # Both sides get bytecode, as installed packages have.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-c", code, *arguments], stdout=output, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise SystemExit(errors.read())
        gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return output.read(), Run(seconds, float(errors.read().split()[-1]), gigabytes)


def _write(folder: Path) -> None:
    """In small blocks, since a child's peak memory starts from this process's."""
    rng = np.random.default_rng(0)
    with ExitStack() as stack:
        writers = {}
        for start in range(0, ROWS, BLOCK):
            for name, block in _blocks(rng, start).items():
                if name not in writers:
                    kind = pyarrow.csv.CSVWriter if name.endswith(".csv") else pyarrow.parquet.ParquetWriter
                    writers[name] = stack.enter_context(kind(folder / name, block.schema))
                writers[name].write_table(block)


def _blocks(rng: np.random.Generator, start: int) -> dict[str, pa.Table]:
    activity, rate = rng.gamma(2, 5, BLOCK), rng.beta(2, 18, BLOCK)
    views, views_before = 1 + rng.poisson(activity, (2, BLOCK))
    variants = pa.array(["control", "test"])
    columns = {
        "user_id": start + rng.permutation(BLOCK),
        "variant": variants.take(rng.integers(2, size=BLOCK)),
        "country": pa.array([f"C{number}" for number in range(10)]).take(rng.integers(10, size=BLOCK)),
        "clicks": rng.binomial(views, rate),
        "views": views,
        "clicks_before": rng.binomial(views_before, rate),
        "views_before": views_before,
    }
    text_ids = pa.array(np.frombuffer(rng.bytes(18 * BLOCK).hex().encode(), dtype="S36")).cast(pa.string())
    visitors = rng.integers(ROWS // ROWS_A_USER, size=BLOCK)
    return {
        "users.parquet": pa.table(columns),
        "users.csv": pa.table(columns),
        "text_ids.parquet": pa.table(columns | {"user_id": text_ids}),
        "visits.parquet": pa.table(columns | {"user_id": visitors, "variant": variants.take(visitors % 2)}),
    }


if __name__ == "__main__":
    sys.exit(print_rows(list(measure())))
