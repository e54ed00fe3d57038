"""Writing a volume's Parquet files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from allocator.store.archive.tables import SCHEMAS
from allocator.store.batches import Kind

REPLACES = "allocator.replaces"  # in a compacted file's metadata: the names of all that it stands for

_ROW_GROUP = 100_000
_RISING = ("timestamp", "received_at", "position")
_SELDOM_REPEATED = (
    "user_id", "anonymous_id", "event_id", "assignment_id", "unit", "other_unit", "token", "user_digest",
    "anonymous_digest", "event_digest", "draw_digest", "document", "change",
)  # fmt: skip
_WITH_STATISTICS = ("timestamp", "experiment", "event", "generation", "batch")


class VolumeWriter(ExitStack):
    """Gathers tables into row groups. `open_file` gives the place for a kind's file."""

    def __init__(self, open_file: Callable[[Kind], Any], replaces: Sequence[str] = ()) -> None:
        super().__init__()
        self.rows = 0
        self.earliest, self.latest = 1 << 62, 0  # of the answers
        self.generations: set[str] = set()  # of the answers
        self._open_file = open_file
        self._metadata = {REPLACES: " ".join(replaces)} if replaces else {}
        self._writers: dict[Kind, pq.ParquetWriter] = {}
        self._waiting: defaultdict[Kind, list[pa.Table]] = defaultdict(list)

    def add(self, kind: Kind, table: pa.Table) -> None:
        self.rows += len(table)
        if kind == "assignments" and len(table):
            times = pc.min_max(table["timestamp"].cast(pa.int64())).as_py()
            self.earliest, self.latest = min(self.earliest, times["min"]), max(self.latest, times["max"])
        self._waiting[kind].append(table)
        if sum(map(len, self._waiting[kind])) >= _ROW_GROUP:
            self._write(kind)

    def finish(self) -> tuple[Kind, ...]:
        """The kinds that have a file."""
        for kind in list(self._waiting):
            self._write(kind)
        return tuple(kind for kind in SCHEMAS if kind in self._writers)

    def _write(self, kind: Kind) -> None:
        if kind not in self._writers:
            self._writers[kind] = self._new_writer(kind)
        group = pa.concat_tables(self._waiting.pop(kind)).unify_dictionaries().combine_chunks()
        if kind == "assignments":
            self.generations.update(pc.unique(group["generation"]).to_pylist())
        self._writers[kind].write_table(group)

    def _new_writer(self, kind: Kind) -> pq.ParquetWriter:
        schema = SCHEMAS[kind]
        writer = pq.ParquetWriter(
            self.enter_context(self._open_file(kind)),
            schema.with_metadata(schema.metadata | self._metadata),
            compression="zstd",
            use_dictionary=[name for name in schema.names if name not in _SELDOM_REPEATED + _RISING],
            column_encoding={name: "DELTA_BINARY_PACKED" for name in schema.names if name in _RISING},
            write_statistics=[name for name in schema.names if name in _WITH_STATISTICS],
        )
        return self.enter_context(writer)
