"""The facts of one pass: the archive's files, which Spark reads, and the rest, which the node sends."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.connect.functions import col
from pyspark.sql.pandas.types import from_arrow_schema

from allocator.counting.engine import Portion
from allocator.counting.sources import COLUMNS, as_incoming
from allocator.counting.spark.session import Session
from allocator.store.archive.locating import PublishedFiles
from allocator.store.archive.tables import SCHEMAS
from allocator.store.batches import Kind
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Volume

_KINDS: tuple[Kind, ...] = ("assignments", "carried", "events")
_BYTES_PER_UPLOAD = 16 << 20  # well within a gRPC message


class Intake:
    def __init__(self, session: Session, archive_uri: str) -> None:
        self.has_format_1 = False
        self._session = session
        self._archive_uri = archive_uri
        self._published = PublishedFiles(archive_uri)
        self._volumes: defaultdict[int, list[Volume]] = defaultdict(list)  # by the last batch to leave out
        self._uploads: defaultdict[Kind, list[DataFrame]] = defaultdict(list)

    def add(self, portions: Sequence[Portion]) -> None:
        """The node sends the stream's batches, and any volume that is not in its place just now. It sends
        those in format 1 too, whose missing columns only `from_format_1` can fill in."""
        to_send = []
        for portion in portions:
            volume = portion.volume
            if volume and volume.format != FORMAT:
                self.has_format_1 = True
                to_send.append(portion.facts)
            elif volume and self._published.has(volume):
                self._volumes[portion.after if volume.first <= portion.after else 0].append(volume)
            else:
                to_send.append(portion.facts)
        self._send(chain.from_iterable(to_send))

    def has(self, kind: Kind) -> bool:
        return bool(self._uploads[kind]) or any(kind in volume.kinds for volume in self._all_volumes())

    def frame(self, kind: Kind, last: int) -> DataFrame:
        frames = list(self._uploads[kind])
        for after, volumes in self._volumes.items():
            if files := [self._published.uri(one, kind) for one in volumes if kind in one.kinds]:
                frames.append(self._read(kind, files).where(col("batch").between(after + 1, last)))
        return reduce(_both, frames) if frames else upload(self._session, _no_facts(kind))

    def has_moved(self) -> bool:
        now = PublishedFiles(self._archive_uri)
        return not all(map(now.has, self._all_volumes()))

    def _all_volumes(self) -> Iterator[Volume]:
        return chain.from_iterable(self._volumes.values())

    def _read(self, kind: Kind, files: list[str]) -> DataFrame:
        schema = from_arrow_schema(_plain(_no_facts(kind)).schema)
        with self._session.using() as spark:
            frame = spark.read.schema(schema).parquet(*map(_for_hadoop, files))
        if "position" in SCHEMAS[kind].names:
            return frame
        return frame.withColumn("position", col("_metadata.row_index"))

    def _send(self, facts: Iterator[tuple[Kind, pa.Table]]) -> None:
        waiting: dict[Kind, list[pa.Table]] = {kind: [] for kind in _KINDS}
        for kind, table in facts:
            if kind in waiting and len(table):
                waiting[kind].append(table)
                if sum(one.nbytes for one in waiting[kind]) >= _BYTES_PER_UPLOAD:
                    self._upload(kind, waiting[kind])
                    waiting[kind] = []
        for kind, tables in waiting.items():
            if tables:
                self._upload(kind, tables)

    def _upload(self, kind: Kind, tables: list[pa.Table]) -> None:
        table = _plain(as_incoming(pa.concat_tables(tables)))
        rows = max(len(table) * _BYTES_PER_UPLOAD // table.nbytes, 1)
        for start in range(0, len(table), rows):
            # Without a checkpoint, each statement that reads the rows would send them again.
            self._uploads[kind].append(
                self._session.checkpoint(upload(self._session, table.slice(start, rows)))
            )


def upload(session: Session, table: pa.Table) -> DataFrame:
    table = _plain(table)
    with session.using() as spark:
        return spark.createDataFrame(table, from_arrow_schema(table.schema))


def _both(first: DataFrame, second: DataFrame) -> DataFrame:
    return first.unionByName(second)


def _no_facts(kind: Kind) -> pa.Table:
    return as_incoming(SCHEMAS[kind].empty_table().select(COLUMNS[kind]))


def _plain(table: pa.Table) -> pa.Table:
    """Spark has neither dictionaries nor unsigned numbers."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return kind.value_type
        return pa.int32() if kind == pa.uint8() else kind

    return table.cast(pa.schema({field.name: plain(field.type) for field in table.schema}))


def _for_hadoop(uri: str) -> str:
    """It has its own name for S3, and takes each path for a pattern."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", re.sub("^s3:", "s3a:", uri))
