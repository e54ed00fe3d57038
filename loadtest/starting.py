"""How long commands take to start."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from loadtest.rig import BOTH_CORES, timed
from loadtest.table import Row, figure
from tests.harness.serve import ALLOCATOR, Serve, environment


def starting(_: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with Serve(Path(folder), BOTH_CORES) as node:
            ready = time.perf_counter() - began

            def run(*words: str) -> float:
                settings = environment(data_dir=node.data_dir, admin_token=node.token)
                options = {"env": settings, "check": True, "capture_output": True}
                return statistics.median(
                    timed(lambda: subprocess.run([ALLOCATOR, *words], **options)) for _ in range(5)
                )

            yield Row.at_most("`allocator --help`", run("--help"), 0.3, " s")
            yield Row.at_most("`allocator serve`, until `/assign` and the admin API answer", ready, 3, " s")
            yield Row("`allocator results`", figure(run("results", node.create()), " s"))
