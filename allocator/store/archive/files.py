"""The archive: the log as Parquet files, in a folder or an object store.

A volume's files are written under `pending/`, described in `volumes/`, listed in Redis, and only then moved
to the folder of their kind, after any that they replace have gone. So whatever crashes, a query over that
folder never meets a fact twice. Files that are no part of the log, as after a reset without its archive, move
on to `superseded/`. A file's name is its first batch, its store, and a random part.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from allocator.store.archive.storage import Storage
from allocator.store.archive.tables import SCHEMAS, from_format_1
from allocator.store.archive.writing import REPLACES, VolumeWriter
from allocator.store.batches import Kind
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Volume

_ABANDONED_AFTER_SECONDS = 3_600


class _File(NamedTuple):
    path: str
    first: int  # batch
    written_at: float


class MissingFile(OSError):
    """Or one that is no longer Parquet."""


class Archive:
    """Every method blocks. Failures are `OSError`s."""

    def __init__(self, uri: str) -> None:
        self._storage = Storage(uri)

    def write(
        self, name: str, last: int, facts: Iterable[tuple[Kind, pa.Table]], replaces: Sequence[str] = ()
    ) -> Volume:
        """Write a pending volume, which ends with the batch `last`."""
        try:
            with VolumeWriter(
                lambda kind: self._storage.create(_pending_path(name, kind)), replaces
            ) as writer:
                for kind, table in facts:
                    if len(table):
                        writer.add(kind, table)
                kinds = writer.finish()
        except BaseException:
            # Each retry would leave more, on a disk that may be failing for want of room.
            with suppress(OSError):
                self.discard(name)
            raise
        # Redis is about to drop its copy.
        self._storage.flush([_pending_path(name, kind) for kind in kinds])
        now, generations = time.time_ns() // 1_000_000, tuple(sorted(writer.generations))
        return Volume(
            name, last, writer.earliest, writer.latest, kinds, writer.rows, 0, now, FORMAT, generations
        )

    def merge(self, name: str, parts: Sequence[Volume]) -> Volume:
        """Write a pending volume that can replace several."""
        replaces = [part.name for part in parts]
        for part in parts:
            for kind in part.kinds[:1]:
                with _naming_damage(part, kind), self._open(part, kind) as source:
                    replaces += _replaced_by(source)
        facts = ((kind, table) for part in parts for kind in part.kinds for table in self.read(part, kind))
        newest = parts[-1]
        return msgspec.structs.replace(
            self.write(name, newest.last, facts, replaces),
            level=parts[0].level + 1,
            offsets={segment: end for part in parts for segment, end in part.offsets.items()},
            upgraded=newest.upgraded,
            upgraded_at=newest.upgraded_at,
        )

    def publish(self, volume: Volume) -> None:
        """Put a listed volume's files in place, from wherever they are."""
        for kind in volume.kinds:
            self._publish(volume, kind)

    def delete(self, volume: Volume) -> None:
        for kind in volume.kinds:
            self._storage.delete(published_path(volume.name, kind))

    def discard(self, name: str) -> None:
        """Delete a pending volume that will never be listed."""
        for kind in SCHEMAS:
            self._storage.delete(_pending_path(name, kind))

    def discard_abandoned(self, up_to: int, store: str) -> None:
        """Delete unlisted files that begin at or before a batch which is archived by now. A recent one may be
        a compaction that another node is about to list."""
        for file in self._own_files("pending", store):
            if file.first <= up_to and time.time() - file.written_at > _ABANDONED_AFTER_SECONDS:
                self._storage.delete(file.path)

    def first_batch(self, store: str) -> int | None:
        """Of the files that are in place."""
        return min((file.first for kind in SCHEMAS for file in self._own_files(kind, store)), default=None)

    def names(self, kind: Kind, store: str) -> set[str]:
        return {file.path.removeprefix(f"{kind}/") for file in self._own_files(kind, store)}

    def supersede(self, name: str, kind: Kind) -> None:
        self._storage.move(published_path(name, kind), _superseded_path(name, kind))

    def check(self, volume: Volume, kind: Kind) -> None:
        self._open(volume, kind).close()

    def contents(self, volume: Volume, kind: Kind) -> bytes:
        with _naming_damage(volume, kind), self._open(volume, kind) as source:
            if volume.name not in _replaced_by(source):
                return bytes(source.read_at(source.size(), 0))
        sink = pa.BufferOutputStream()
        with VolumeWriter(lambda _: sink) as writer:
            for table in self.read(volume, kind):
                writer.add(kind, table)
            writer.finish()
        return bytes(sink.getvalue())

    def put_back(self, volume: Volume, kind: Kind, contents: bytes) -> None:
        try:
            self.check(volume, kind)
        except MissingFile:
            # Not straight into place, where a later file may hold the same facts until it is superseded.
            self._storage.put(_superseded_path(volume.name, kind), contents)

    def read(
        self, volume: Volume, kind: Kind, columns: list[str] | None = None, generation: str | None = None
    ) -> Iterator[pa.Table]:
        """Its row groups, or those with any of one experiment's facts. `columns` must include `batch`."""
        with _naming_damage(volume, kind), self._open(volume, kind) as source:
            parquet = pq.ParquetFile(source)
            stored, among_others = set(parquet.schema_arrow.names), volume.name in _replaced_by(source)
            for group in range(parquet.num_row_groups):
                if generation and not _holds(parquet, group, generation):
                    continue
                if stored >= set(columns or SCHEMAS[kind].names):
                    table = parquet.read_row_group(group, columns, use_threads=False)
                else:
                    table = from_format_1(parquet.read_row_group(group, use_threads=False)).select(columns)
                if among_others:
                    table = between(table, volume.first - 1, volume.last)
                if len(table):
                    yield table

    def _open(self, volume: Volume, kind: Kind) -> pa.NativeFile:
        """Files move meanwhile, and an older list, as in a backup, names some that have been compacted."""
        name = volume.name
        published = published_path(name, kind)
        for path in (published, _pending_path(name, kind), _superseded_path(name, kind), published):
            with suppress(FileNotFoundError):
                return self._storage.open(path)
        for path in self._successors(volume, kind):
            with suppress(FileNotFoundError, pa.ArrowInvalid):  # gone since, or still being written
                source = self._storage.open(path)
                if name in _replaced_by(source) and pq.read_schema(source).names == SCHEMAS[kind].names:
                    return source
                source.close()
        raise MissingFile(f"{kind}/{name} is missing")

    def _successors(self, volume: Volume, kind: Kind) -> Iterator[str]:
        """The files that a volume could have been compacted into, in the order in which files move."""
        for folder in ("pending", f"{kind}/{volume.folder}", f"superseded/{volume.folder}"):
            yield from (file.path for file in self._list(folder) if file.first <= volume.first)

    def _publish(self, volume: Volume, kind: Kind) -> None:
        target = published_path(volume.name, kind)
        if self._storage.is_file(target):
            return
        for source in (_pending_path(volume.name, kind), _superseded_path(volume.name, kind)):
            if self._storage.is_file(source):
                self._storage.move(source, target)
                return
        with suppress(MissingFile):  # whoever needs it will say so
            self._storage.put(target, self.contents(volume, kind))

    def _list(self, folder: str) -> Iterator[_File]:
        for path, written_at in self._storage.files_under(folder).items():
            first = path.rpartition("/")[2].partition("-")[0]
            if first.isdigit():
                yield _File(path, int(first), written_at)

    def _own_files(self, folder: str, store: str) -> Iterator[_File]:
        tag = f"-{_tag(store)}-"
        return (file for file in self._list(folder) if tag in file.path.rpartition("/")[2])


def day_folder(moment: int) -> str:
    return f"date={datetime.fromtimestamp(moment / 1000, UTC).date()}"


def volume_name(folder: str, first: int, store: str) -> str:
    return f"{folder}/{first:012d}-{_tag(store)}-{secrets.token_hex(4)}.parquet"


def between(table: pa.Table, after: int, last: int) -> pa.Table:
    """The rows of some batches. Rows are in order of batch."""
    start, end = table["batch"].to_numpy().searchsorted([after, last], "right")
    return table.slice(start, end - start)


@contextmanager
def _naming_damage(volume: Volume, kind: Kind) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        raise MissingFile(f"{kind}/{volume.name} is damaged") from error


def _tag(store: str) -> str:
    return store[-8:] or "0"


def _pending_path(name: str, kind: Kind) -> str:
    return f"pending/{_with_kind(name, kind).rpartition('/')[2]}.part"


def published_path(name: str, kind: Kind) -> str:
    return f"{kind}/{name}"


def _superseded_path(name: str, kind: Kind) -> str:
    return f"superseded/{_with_kind(name, kind)}"


def _with_kind(name: str, kind: Kind) -> str:
    """For the folders that all kinds share. Answers were the only kind in format 1, and have no suffix."""
    return name if kind == "assignments" else name.replace(".parquet", f".{kind}.parquet")


def _replaced_by(source: pa.NativeFile) -> list[str]:
    names: bytes = pq.read_schema(source).metadata.get(REPLACES.encode(), b"")
    return names.decode().split()


def _holds(parquet: pq.ParquetFile, group: int, generation: str) -> bool:
    owners = parquet.read_row_group(group, ["generation"], use_threads=False)["generation"]
    return any(pc.index(chunk.dictionary, generation).as_py() >= 0 for chunk in owners.chunks)
