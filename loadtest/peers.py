"""`GET /assign` on a split, log on, beside the peers: `python -m loadtest.peers [--flagr BINARY]`."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from loadtest import others
from loadtest.rig import (
    CONNECTIONS,
    LOAD_CORE,
    ROLES,
    SERVER_CORE,
    Run,
    bench_node,
    download,
    load_node,
    median,
    move,
)
from loadtest.table import Row, figure, print_rows, print_table
from tests.harness.serve import Serve

_APART = "allocator, the rest on wrk's core"


def _with_the_core_to_itself(node: Serve, seconds: int) -> Run:
    """The worker alone on its core, as Flagr is. The node's other processes then slow wrk instead."""
    move(node, ROLES[1:], {LOAD_CORE})
    try:
        return load_node(node, others.ASSIGN, seconds)
    finally:
        move(node, ROLES[1:], {SERVER_CORE})


def compare(seconds: int, rounds: int, flagr: Path | None) -> list[Row]:
    """Prints each server's figures, and returns the ratios."""
    with ExitStack() as stack:
        node = stack.enter_context(bench_node())
        node.create("bench")
        loads: dict[str, Callable[[int], Run]] = {
            "allocator": lambda seconds: load_node(node, others.ASSIGN, seconds),
            _APART: lambda seconds: _with_the_core_to_itself(node, seconds),
            "baseline": stack.enter_context(others.baseline()).load,
            "nginx": stack.enter_context(others.nginx()).load,
        }
        if flagr:
            loads["Flagr"] = stack.enter_context(others.flagr(flagr)).load
        # A warm-up, then rounds in turn, so that a drift in the machine's speed falls on all alike.
        runs: dict[str, list[Run]] = {name: [] for name in loads}
        for length in (1, *[seconds] * rounds):
            for name, load in loads.items():
                runs[name].append(load(length))

        received = sum(run.answers for run in runs["allocator"] + runs[_APART])
        answered = int(node.metric("allocator_assignments_total"))
        logged = download(node, "/admin/experiments/bench/assignments")
        # wrk hangs up on the answers that are under way when its time ends.
        unread = CONNECTIONS * len(runs["allocator"] + runs[_APART])
        whole = logged == answered == node.total("bench") and 0 <= logged - received <= unread

    typical = {name: median(some[1:]) for name, some in runs.items()}
    ours, base = typical["allocator"], typical["baseline"].micros()
    rows = [
        Row.at_least("Worker, against the baseline", base / ours.micros("worker"), 8.4, "x"),
        Row.at_least("Whole system, against the baseline", base / ours.micros(), 6, "x"),
    ]
    if flagr:
        rows += [
            Row.at_least("Worker, against Flagr", typical["Flagr"].micros() / ours.micros("worker"), 2, "x"),
            Row.at_most("p99, against Flagr's", ours.p99_ms / typical["Flagr"].p99_ms, 0.5, "x"),
            Row(
                "The same, with the worker alone on its core",
                figure(typical[_APART].p99_ms / typical["Flagr"].p99_ms, "x"),
            ),
        ]
    rows.append(
        Row("Rows in the log", f"{logged:,}", f"{answered:,} answered, {received:,} read by wrk", whole)
    )
    _print_servers(typical)
    return rows


def _print_servers(typical: dict[str, Run]) -> None:
    base = typical["baseline"].micros()
    print_table(
        ("Server", "Answers/s", "CPU µs/answer", "Against baseline", "p50 ms", "p99 ms"),
        [
            (
                name,
                f"{run.rate:,.0f}",
                f"{run.micros():.1f}",
                f"{base / run.micros():.1f}x",
                f"{run.p50_ms:.2f}",
                f"{run.p99_ms:.2f}",
            )
            for name, run in typical.items()
        ],
    )
    print(
        "allocator's µs:",
        ", ".join(f"{role} {typical['allocator'].micros(role):.2f}" for role in ROLES),
        "\n",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flagr", type=Path, help="the path of a Flagr binary")
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    return print_rows(compare(options.seconds, options.rounds, options.flagr))


if __name__ == "__main__":
    sys.exit(main())
