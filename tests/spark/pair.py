"""One log, counted by both engines."""

import pyarrow.parquet as pq
import pytest

from allocator.counting.duck.engine import DuckEngine
from allocator.counting.engine import Portion
from allocator.counting.metrics import metric_table
from allocator.counting.spark.address import parse_address
from allocator.counting.spark.engine import SparkEngine
from allocator.store.archive.tables import carried_batch, tables_of
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Batch, Volume
from tests.counting.comparing import assert_equal, by_cell
from tests.counting.world import NOW, batches_of, portion_of

_MEMORY = 256 << 20


class Pair:
    def __init__(self, spark, folder):
        self.archive = folder / "an archive [1] {*} 100%"
        self.duck = DuckEngine(folder / "cache", _MEMORY)
        self.spark = SparkEngine(parse_address(spark.url), self.archive.as_uri(), _MEMORY, "cache")
        self.engines = (self.duck, self.spark)
        self._volumes = []  # each with its batches
        self._stream = []
        self._last = 0

    def close(self):
        for engine in self.engines:
            engine.close()

    def define(self, catalog, kept_since=0):
        self.catalog = catalog
        for engine in self.engines:
            engine.define(metric_table(catalog.values(), kept_since))

    def log(self, facts):
        self._stream += batches_of(self.catalog, facts, self._last)
        self._last = self._stream[-1].number

    def carry(self, key, part, rows, /, **columns):
        self._last += 1
        shared = {"part": part, "generation": self.catalog[key].generation, "phase_id": 1}
        self._stream.append(Batch(self._last, "carried", carried_batch(rows, shared | columns)))

    def archive_stream(self):
        batches, self._stream = self._stream, []
        name, tables = f"date=2027-01-15/{batches[0].number:012d}-0-0.parquet", dict(tables_of(batches))
        for kind, table in tables.items():
            (self.archive / kind / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table, self.archive / kind / name)
        self._volumes.append((Volume(name, self._last, 0, 0, tuple(tables), format=FORMAT), batches))

    def load(self, engine, readable=False):
        """Unless they are `readable`, Spark can get the volumes' facts only from their files."""
        portions = []
        for volume, batches in [*self._volumes, (None, self._stream)]:
            if new := [batch for batch in batches if batch.number > engine.loaded]:
                after, last, facts, _ = portion_of(new)
                is_hidden = volume and engine is self.spark and not readable
                portions.append(Portion(after, last, iter(()) if is_hidden else facts, volume))
        if portions:
            engine.load(portions, tallied=0)

    def count(self, readable=False):
        """Holds Spark to DuckDB, and returns the experiments that Spark counted."""
        for engine in self.engines:
            self.load(engine, readable)
            counted = engine.count(NOW)
        expected, found = (engine.sums(engine.phases()) for engine in self.engines)
        assert found.keys() == expected.keys()
        for phase, counts in expected.items():
            assert found[phase].metrics == counts.metrics
            assert_equal(by_cell(found[phase]), by_cell(counts), tolerance=1e-9)
        self.assert_same_tallies()
        return {key for key, one in self.catalog.items() if (one.generation, 1) in counted}

    def assert_same_tallies(self):
        assert +self.spark.tallies == +self.duck.tallies
        assert self.spark.unmatched_events == self.duck.unmatched_events


def assert_same_rows(found, expected):
    """Floats are added in another order, and all else is exact."""
    assert len(found) == len(expected)
    for row, expected_row in zip(found, expected, strict=True):
        assert list(row) == [
            pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
            for value in expected_row
        ]
