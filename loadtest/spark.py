"""What a pass costs on Spark and on DuckDB, over the same Parquet: `python -m loadtest.spark [--users N]`.

Each user is in 10 of 20 experiments of 8 metrics, and has 10 events with ids.
It needs what `make test-spark` installs.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa

from allocator.counting.duck.engine import DuckEngine
from allocator.counting.engine import Portion
from allocator.counting.metrics import metric_table
from allocator.counting.sources import COLUMNS
from allocator.counting.spark.address import parse_address
from allocator.counting.spark.engine import SparkEngine
from allocator.store.archive.files import Archive
from allocator.store.archive.tables import SCHEMAS
from allocator.store.archive.writing import VolumeWriter
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Volume
from tests.counting.world import START, experiment
from tests.harness.spark import SparkServer

METRICS = [
    {"key": f"m{number}", "event": f"e{number % 4}", "type": "value" if number >= 4 else "conversion"}
    for number in range(8)
]
CATALOG = [experiment(f"x{number}", metrics=METRICS, dimensions=()) for number in range(20)]
ROWS_PER_USER = 20
USERS_PER_VOLUME = 25_000
FEW_USERS = 500
MEMORY = 768 << 20


class Pass(NamedTuple):
    cpu: float
    seconds: float
    sums: tuple[float, float]  # of units and totals, to check one engine by the other


def table_of(kind, rows, **columns):
    def column(field):
        values = columns.get(field.name)
        values = pa.array(values) if np.ndim(values) else pa.repeat(values, rows)
        is_label = pa.types.is_dictionary(field.type)
        return values.cast(pa.string()).dictionary_encode() if is_label else values.cast(field.type)

    return pa.table([column(field) for field in SCHEMAS[kind]], schema=SCHEMAS[kind])


def facts_of(users, batch):
    rng, rows = np.random.default_rng(batch), 10 * users
    digests, user = rng.integers(-(2**63), 2**63 - 1, users), np.repeat(np.arange(users), 10)
    names = digests.astype(str)
    generations = np.array([one.generation for one in CATALOG])[np.arange(rows) % 10 * 2 + user % 2]
    answers = table_of(
        "assignments", rows, timestamp=START + user, user_id=names[user], reason="split", enrolled=True,
        propensity=0.5, epoch=1, assignment_id=np.char.add(names[user], generations), period=0,
        generation=generations, phase_id=1, grp=0, slot=rng.integers(0, 2, rows), unit=digests[user],
        batch=batch,
    )  # fmt: skip
    user, moments = rng.integers(0, users, rows), START + rng.integers(10**5, 10**7, rows)
    events = table_of(
        "events", rows, timestamp=moments, event=np.char.add("e", rng.integers(0, 4, rows).astype(str)),
        user_id=names[user], value=rng.lognormal(2, 1, rows).round(2), received_at=moments,
        user_digest=digests[user], event_digest=rng.integers(-(2**63), 2**63 - 1, rows),
        position=np.arange(rows), batch=batch,
    )  # fmt: skip
    return {"assignments": answers, "events": events}


def write_volume(folder, users, batch):
    name = f"date=2027-01-15/{batch:012d}-0-0.parquet"

    def open_file(kind):
        (folder / kind / name).parent.mkdir(parents=True, exist_ok=True)
        return (folder / kind / name).open("wb")

    with VolumeWriter(open_file) as writer:
        for kind, table in facts_of(users, batch).items():
            writer.add(kind, table)
        return Volume(name, batch, 0, 0, writer.finish(), format=FORMAT)


def measure(engine, folder, volumes, processes):
    """One pass, with the reading of the files. Events are taken as tallied, as nearly all would be."""

    def cpu():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def facts(volume):
        for kind in volume.kinds:
            for table in Archive(folder.as_uri()).read(volume, kind, COLUMNS[kind]):
                yield kind, table

    began, cpu_before = time.monotonic(), cpu()
    engine.define(metric_table(CATALOG, 0))
    for volume in volumes:
        if volume.last > engine.loaded:
            engine.load([Portion(volume.first - 1, volume.last, facts(volume), volume)], tallied=volume.last)
    engine.count(START + 10**8)
    rows = np.concatenate([counts.rows for counts in engine.sums(engine.phases()).values()])
    return Pass(cpu() - cpu_before, time.monotonic() - began, (rows["units"].sum(), rows["total"].sum()))


def show(what, one):
    print(f"| {what} | {one.cpu:.1f} | {one.seconds:.1f} |", flush=True)


def main(folder, users):
    archive, me = folder / "archive", psutil.Process()
    sizes = [min(USERS_PER_VOLUME, users - start) for start in range(0, users, USERS_PER_VOLUME)]
    volumes = [write_volume(archive, size, batch) for batch, size in enumerate([*sizes, FEW_USERS], 1)]
    rows, few_rows = (users + FEW_USERS) * ROWS_PER_USER, FEW_USERS * ROWS_PER_USER
    print("| Pass | CPU seconds | Seconds |\n|---|---|---|")
    with closing(DuckEngine(folder / "cache", MEMORY)) as engine:
        show(f"DuckDB, {rows - few_rows:,} rows", duck := measure(engine, archive, volumes[:-1], [me]))
        show(f"DuckDB, {few_rows:,} more", expected := measure(engine, archive, volumes, [me]))

    with SparkServer(folder / "spark", memory="6g") as server:

        def on_spark(some):
            with closing(SparkEngine(parse_address(server.url), archive.as_uri(), MEMORY, "")) as engine:
                return measure(engine, archive, some, [me, psutil.Process(server.process.pid)])

        show(f"Spark, just started, {rows:,} rows", on_spark(volumes))
        show(f"Spark, {rows:,} rows", large := on_spark(volumes))
        show(f"Spark, {few_rows:,} rows", small := on_spark(volumes[-1:]))
    np.testing.assert_allclose(large.sums, expected.sums, rtol=1e-9)
    millions = (rows - few_rows) / 1e6
    print(f"\nCPU seconds a million rows: DuckDB {duck.cpu / millions:.1f}, once;", end=" ")
    print(f"Spark {(large.cpu - small.cpu) / millions:.1f}, in every pass, beyond the small pass's.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=200_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().users)
