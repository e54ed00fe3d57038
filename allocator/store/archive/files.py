"""The archive: the log as Parquet files, in a folder or an object store.

A volume's files are written under `pending/`, listed in Redis, and only then moved to the folder of their
kind, after any that they replace have gone. So whatever crashes, a query over that folder never meets a fact
twice. If Redis goes back in time, the files that it no longer lists move on to `superseded/`. A file's name
is its first batch, its store, and a random part.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from allocator.store.archive.tables import SCHEMAS, from_format_1
from allocator.store.archive.writing import REPLACES, VolumeWriter
from allocator.store.batches import Kind
from allocator.store.disk.datadir import flush, write_whole
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Volume

_ABANDONED_AFTER = timedelta(hours=1)


class Marker(msgspec.Struct):
    format: int
    id: str


class MissingFile(OSError):
    """Or one that is no longer Parquet."""


class Archive:
    """Every method blocks. Failures are `OSError`s."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._local = uri.startswith("file:")

    @cached_property
    def _place(self) -> tuple[pyarrow.fs.FileSystem, str]:
        try:
            files, root = pyarrow.fs.FileSystem.from_uri(self._uri)
        except pa.ArrowInvalid:
            # Its own message would repeat the URI, with any secret key in it.
            raise OSError("--archive is neither a folder nor the URI of an object store") from None
        return files, root.rstrip("/")

    @property
    def _files(self) -> pyarrow.fs.FileSystem:
        return self._place[0]

    @property
    def _root(self) -> str:
        return self._place[1]

    def id(self) -> str | None:
        try:
            with self._files.open_input_stream(f"{self._root}/archive.json") as file:
                marker = msgspec.json.decode(file.read(), type=Marker)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        if marker.format > FORMAT:
            raise OSError("it is in a newer format: upgrade allocator")
        return marker.id

    def mark(self, archive_id: str) -> None:
        self._put(f"{self._root}/archive.json", msgspec.json.encode(Marker(FORMAT, archive_id)))

    def write(
        self, name: str, facts: Iterable[tuple[Kind, pa.Table]], replaces: Sequence[str] = ()
    ) -> Volume:
        """Write a pending volume."""
        self._make_folder(f"{self._root}/pending")
        paths, last = {kind: self._pending(name, kind) for kind in SCHEMAS}, 0
        try:
            with VolumeWriter(lambda kind: self._files.open_output_stream(paths[kind]), replaces) as writer:
                for kind, table in facts:
                    writer.add(kind, table)
                    last = max(last, table["batch"][-1].as_py())
                kinds = writer.finish()
        except BaseException:
            # Each retry would leave more, on a disk that may be failing for want of room.
            for path in paths.values():
                with suppress(OSError):
                    self._files.delete_file(path)
            raise
        if self._local:
            # Redis is about to drop its copy.
            flush([*(Path(paths[kind]) for kind in kinds), Path(self._root, "pending")])
        now = time.time_ns() // 1_000_000
        return Volume(name, last, writer.earliest, writer.latest, kinds, writer.rows, 0, now, FORMAT)

    def merge(self, name: str, parts: Sequence[Volume]) -> Volume:
        """Write a pending volume that can replace several."""
        replaces = [part.name for part in parts]
        for part in parts:
            with _naming_damage(part, part.kinds[0]), self._open(part, part.kinds[0]) as source:
                replaces += _replaced_by(source)
        facts = ((kind, table) for part in parts for kind in part.kinds for table in self.read(part, kind))
        return msgspec.structs.replace(self.write(name, facts, replaces), level=parts[0].level + 1)

    def publish(self, volume: Volume) -> None:
        """Put a listed volume's files in place, from wherever they are."""
        for kind in volume.kinds:
            self._publish(volume, kind)

    def delete(self, volume: Volume) -> None:
        for kind in volume.kinds:
            with suppress(FileNotFoundError):
                self._files.delete_file(self._published(volume.name, kind))

    def discard_pending(self, up_to: int, store: str) -> None:
        """Delete unlisted files that begin at or before a batch which is archived by now. A recent one may be
        a compaction that another node is about to list."""
        for first, path in self._own_files("pending", store):
            written = self._files.get_file_info(path).mtime
            if first <= up_to and written and datetime.now(UTC) - written > _ABANDONED_AFTER:
                with suppress(FileNotFoundError):
                    self._files.delete_file(path)

    def names(self, kind: Kind, store: str) -> set[str]:
        return {path.removeprefix(f"{self._root}/{kind}/") for _, path in self._own_files(kind, store)}

    def supersede(self, name: str, kind: Kind) -> None:
        self._move(self._published(name, kind), self._superseded(name, kind))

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
        if not self._is_file(self._published(volume.name, kind)):
            # Not straight into place, where a later file may hold the same facts until it is superseded.
            self._put(self._superseded(volume.name, kind), contents)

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
        published = self._published(name, kind)
        for path in (published, self._pending(name, kind), self._superseded(name, kind), published):
            with suppress(FileNotFoundError):
                return self._files.open_input_file(path)
        for path in self._successors(volume, kind):
            with suppress(FileNotFoundError, pa.ArrowInvalid):  # gone since, or still being written
                source = self._files.open_input_file(path)
                if name in _replaced_by(source) and pq.read_schema(source).names == SCHEMAS[kind].names:
                    return source
                source.close()
        raise MissingFile(f"{kind}/{name} is missing")

    def _successors(self, volume: Volume, kind: Kind) -> Iterator[str]:
        """The files that a volume could have been compacted into, in the order in which files move."""
        for folder in ("pending", f"{kind}/{volume.folder}", f"superseded/{volume.folder}"):
            yield from (path for first, path in self._list(folder) if first <= volume.first)

    def _publish(self, volume: Volume, kind: Kind) -> None:
        target = self._published(volume.name, kind)
        if self._is_file(target):
            return
        for source in (self._pending(volume.name, kind), self._superseded(volume.name, kind)):
            if self._is_file(source):
                self._move(source, target)
                return
        with suppress(MissingFile):  # whoever needs it will say so
            self._put(target, self.contents(volume, kind))

    def _pending(self, name: str, kind: Kind) -> str:
        return f"{self._root}/pending/{_with_kind(name, kind).rpartition('/')[2]}.part"

    def _published(self, name: str, kind: Kind) -> str:
        return f"{self._root}/{kind}/{name}"

    def _superseded(self, name: str, kind: Kind) -> str:
        return f"{self._root}/superseded/{_with_kind(name, kind)}"

    def _is_file(self, path: str) -> bool:
        return bool(self._files.get_file_info(path).is_file)

    def _list(self, folder: str) -> Iterator[tuple[int, str]]:
        """Each file's first batch and path."""
        for found in self._files.get_file_info(pyarrow.fs.FileSelector(f"{self._root}/{folder}", True, True)):
            first = found.base_name.partition("-")[0]
            if first.isdigit():
                yield int(first), found.path

    def _own_files(self, folder: str, store: str) -> Iterator[tuple[int, str]]:
        tag = f"-{_tag(store)}-"
        return ((first, path) for first, path in self._list(folder) if tag in path.rpartition("/")[2])

    def _put(self, path: str, contents: bytes) -> None:
        self._make_folder(path.rpartition("/")[0])
        if self._local:
            write_whole(Path(path), contents)
        else:
            with self._files.open_output_stream(path) as file:
                file.write(contents)

    def _move(self, source: str, target: str) -> None:
        self._make_folder(target.rpartition("/")[0])
        try:
            self._files.move(source, target)
        except OSError:
            # Another process may have done it meanwhile.
            if not self._is_file(target):
                raise

    def _make_folder(self, path: str) -> None:
        # An object store has no folders, and making one can need the right to make buckets.
        if self._local:
            self._files.create_dir(path)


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


def _with_kind(name: str, kind: Kind) -> str:
    """For the folders that all kinds share. Answers were the only kind in format 1, and have no suffix."""
    return name if kind == "assignments" else name.replace(".parquet", f".{kind}.parquet")


def _replaced_by(source: pa.NativeFile) -> list[str]:
    names: bytes = pq.read_schema(source).metadata.get(REPLACES.encode(), b"")
    return names.decode().split()


def _holds(parquet: pq.ParquetFile, group: int, generation: str) -> bool:
    owners = parquet.read_row_group(group, ["generation"], use_threads=False)["generation"]
    return any(pc.index(chunk.dictionary, generation).as_py() >= 0 for chunk in owners.chunks)
