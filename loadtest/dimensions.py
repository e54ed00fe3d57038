"""What three dimensions add to `/assign`: `python -m loadtest.targets dimensions`."""

import statistics
from collections.abc import Iterator
from itertools import product
from string import ascii_uppercase
from typing import NamedTuple
from urllib.parse import quote, urlencode

import duckdb

from loadtest.assigning import get
from loadtest.rig import USER, Run, bench_node, check, load_node, median, resident_megabytes
from loadtest.table import Row
from tests.harness.serve import Serve

DIMENSIONS = ["country", "device", "app_version"]
COUNTRIES = ["".join(letters) for letters in product(ascii_uppercase[:10], ascii_uppercase[:5])]
DEVICES = ["iPhone 15 Pro", "Galaxy S24+", "데스크톱"]
VERSIONS = [f"4.{minor}.0 (build {1200 + minor})" for minor in range(20)]
_ROUNDS = 5
_MOST_SECONDS = 2  # of a run: many short ones cancel a drift in the machine's speed better than a few long


class Case(NamedTuple):
    queries: list[str]  # what follows the user's id. Each call has one of them, at random
    dimensions: list[str]


def _queries(versions: list[str]) -> list[str]:
    names = [f"attr.{name}" for name in DIMENSIONS]
    return [
        "&" + urlencode(dict(zip(names, values, strict=True)), safe=USER, quote_via=quote)
        for values in product(COUNTRIES, DEVICES, versions)
    ]


def _load(node: Serve, case: Case, seconds: int) -> Run:
    key = node.create(dimensions=case.dimensions)
    return load_node(node, [get(key, f"u{USER}{query}") for query in case.queries], seconds)


def _check_logged(node: Serve) -> None:
    files = f"{node.data_dir}/archive/assignments/*/*.parquet"
    missing = duckdb.sql(f"SELECT 1 FROM '{files}' WHERE attributes IS NULL LIMIT 1").fetchall()
    check(not missing, "Some answers were logged without their dimensions.")


def _more(what: str, runs: list[Run], baselines: list[Run], target: float | None = None) -> Row:
    """Each run is held against the baseline of its own round."""
    extra = statistics.median(
        100 * (run.micros() / baseline.micros() - 1) for run, baseline in zip(runs, baselines, strict=True)
    )
    run = median(runs)
    measured = f"{extra:.1f}% ({run.micros():.1f} µs, worker {run.micros('worker'):.1f})"
    return Row(what, measured, f"≤ {target}%", extra <= target) if target else Row(what, measured)


def dimensions(seconds: int) -> Iterator[Row]:
    """A node for each case, so that each pays for compacting its own files. They take turns."""
    seconds = min(seconds, _MOST_SECONDS)
    usual = _queries(VERSIONS)
    with bench_node() as bare_node, bench_node() as unlogged_node, bench_node() as node:
        cases = {bare_node: Case([""], []), unlogged_node: Case(usual, []), node: Case(usual, DIMENSIONS)}
        rounds = [[_load(one, case, seconds) for one, case in cases.items()] for _ in range(_ROUNDS)]
        bare, unlogged, logged = map(list, zip(*rounds, strict=True))
        yield _more("More CPU with three dimensions, than with no attributes", logged, bare, 10)
        yield _more("The same, than with those attributes and no dimensions", logged, unlogged, 10)

        # Last, for this fills the worker's memory of queries with ones that never come again.
        before = resident_megabytes(node, "worker")
        unique = _load(node, Case(_queries([USER]), DIMENSIONS), seconds)
        yield _more("With a new value on every call, than with no attributes", [unique], [median(bare)])
        growth = resident_megabytes(node, "worker") - before
        yield Row.at_most("The worker's growth meanwhile", growth, 20, " MB")
        node.stop()
        _check_logged(node)
