"""The archive: the log as Parquet files, in a folder or an object store.

A file is written under `pending/`, listed in Redis, and only then moved to `assignments/`. So whatever
crashes, a query over `assignments/` never meets an answer twice. If Redis goes back in time, the files that
it no longer lists move on to `superseded/`. A file's name is its first batch, its store, and a random part.
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from allocator.store.batches import Answers, digests_of
from allocator.store.disk.datadir import flush, write_whole
from allocator.store.redis.stream import ArchiveFile, Numbered

FORMAT = 1
TIME = pa.timestamp("ms", "UTC")
_LABEL = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        "timestamp": TIME,
        "experiment": _LABEL,
        "user_id": pa.string(),
        "variant": _LABEL,
        "reason": _LABEL,
        "enrolled": pa.bool_(),
        "propensity": pa.float64(),
        "epoch": pa.int32(),
        "assignment_id": pa.string(),
        "shadow_variant": _LABEL,
        "phase": _LABEL,
        "period": pa.int64(),
        "generation": _LABEL,
        "batch": pa.int64(),
    },
    metadata={"allocator.format": str(FORMAT)},
)
_OF_ENTRY = (
    "experiment", "variant", "reason", "enrolled", "propensity", "epoch", "shadow_variant", "phase",
    "generation",
)  # fmt: skip
_PLAIN = ("timestamp", "user_id", "assignment_id")
_ROW_GROUP = 100_000


class Marker(msgspec.Struct):
    format: int
    id: str


def as_table(number: int, batch: Answers) -> pa.Table:
    places = pa.array(batch.places())
    count = len(places)
    offsets = np.concatenate(([0], np.cumsum(np.frombuffer(batch.lengths, "<u2")))).astype(np.int32)
    users = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(batch.users))
    columns = {
        name: pa.array([getattr(entry, name) for entry in batch.entries], SCHEMA.field(name).type).take(
            places
        )
        for name in _OF_ENTRY
    }
    periods = [entry.book.period if entry.book else None for entry in batch.entries]
    columns |= {
        "timestamp": pa.array(batch.times(), TIME),
        "user_id": users,
        "assignment_id": _assignment_ids(batch, users),
        "period": pa.array(periods, pa.int64()).take(places),
        "batch": pa.array(np.full(count, number)),
    }
    return pa.table(columns, SCHEMA)


def _assignment_ids(batch: Answers, users: pa.Array) -> pa.Array:
    hexadecimal = digests_of(users.cast(pa.binary()).to_numpy(zero_copy_only=False)).tobytes().hex().encode()
    ends = np.arange(0, len(hexadecimal) + 1, 16, dtype=np.int32)
    digests = pa.StringArray.from_buffers(len(users), pa.py_buffer(ends), pa.py_buffer(hexadecimal))
    ids = pc.binary_join_element_wise(batch.writer, pa.array(batch.serials()).cast(pa.string()), digests, "-")
    if batch.tickets:
        return pc.coalesce(pa.array(map(batch.tickets.get, range(len(users))), pa.string()), ids)
    return ids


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

    def write(self, batches: Iterable[Numbered], store: str = "") -> tuple[ArchiveFile, int]:
        """Write a pending file. Returns it, and the bytes that its batches take in the stream."""
        remaining = iter(batches)
        first = next(remaining)
        day = datetime.fromtimestamp(first.answers().times()[0] / 1000, UTC).date()
        name = f"{first.number:012d}-{_tag(store)}-{secrets.token_hex(4)}"
        file = ArchiveFile(f"date={day}/{name}.parquet", 0, 1 << 62, 0)
        self._make_folder(f"{self._root}/pending")
        try:
            return file, self._fill(file, chain([first], remaining))
        except BaseException:
            # Each retry would leave another, on a disk that may be failing for want of room.
            with suppress(OSError):
                self._files.delete_file(self._pending(file))
            raise

    def _fill(self, file: ArchiveFile, batches: Iterable[Numbered]) -> int:
        path, size = self._pending(file), 0
        encodings = {
            "use_dictionary": [name for name in SCHEMA.names if name not in _PLAIN],
            "column_encoding": {"timestamp": "DELTA_BINARY_PACKED"},
            "write_statistics": ["timestamp", "experiment", "generation", "batch"],
        }
        with pq.ParquetWriter(path, SCHEMA, self._files, compression="zstd", **encodings) as writer:
            group: list[pa.Table] = []
            rows = 0
            for batch in batches:
                answers = batch.answers()
                times = answers.times()
                file.earliest, file.latest = (
                    min(file.earliest, int(times.min())),
                    max(file.latest, int(times.max())),
                )
                file.last, size, rows = batch.number, size + len(batch.data), rows + len(times)
                group.append(as_table(batch.number, answers))
                if rows >= _ROW_GROUP or len(group) >= 1_000:
                    writer.write_table(_joined(group))
                    group, rows = [], 0
            if group:
                writer.write_table(_joined(group))
        if self._local:
            # Redis is about to drop its copy.
            flush([Path(path), Path(path).parent])
        return size

    def publish(self, file: ArchiveFile) -> None:
        """Move a listed file into place, unless that has been done."""
        # A superseded file is listed again if a later backup is restored.
        for source in (self._pending(file), f"{self._root}/superseded/{file.name}"):
            if self._files.get_file_info(source).is_file:
                self._move(source, self._published(file))

    def discard_pending(self, up_to: int, store: str = "") -> None:
        """Delete unlisted files that begin at or before a batch which is archived by now."""
        for first, path in self._own_files("pending", store):
            if first <= up_to:
                with suppress(FileNotFoundError):
                    self._files.delete_file(path)

    def names(self, folder: Literal["assignments", "superseded"], store: str) -> set[str]:
        return {path.removeprefix(f"{self._root}/{folder}/") for _, path in self._own_files(folder, store)}

    def supersede(self, name: str) -> None:
        self._move(f"{self._root}/assignments/{name}", f"{self._root}/superseded/{name}")

    def contents(self, file: ArchiveFile) -> bytes:
        with self._files.open_input_stream(self._published(file)) as source:
            return bytes(source.read())

    def put_back(self, file: ArchiveFile, contents: bytes) -> None:
        if not self.has(file):
            self._put(self._published(file), contents)

    def has(self, file: ArchiveFile) -> bool:
        return bool(self._files.get_file_info(self._published(file)).is_file)

    def read(self, file: ArchiveFile, generation: str, columns: list[str]) -> Iterator[pa.Table]:
        """The row groups that hold any of one experiment's answers."""
        with self._files.open_input_file(self._published(file)) as source:
            parquet = pq.ParquetFile(source)
            for group in range(parquet.num_row_groups):
                owners = parquet.read_row_group(group, ["generation"], use_threads=False)["generation"]
                if any(generation in chunk.dictionary.to_pylist() for chunk in owners.chunks):
                    yield parquet.read_row_group(group, columns, use_threads=False)

    def _pending(self, file: ArchiveFile) -> str:
        return f"{self._root}/pending/{file.name.rpartition('/')[2]}.part"

    def _published(self, file: ArchiveFile) -> str:
        return f"{self._root}/assignments/{file.name}"

    def _own_files(self, folder: str, store: str) -> Iterator[tuple[int, str]]:
        for found in self._files.get_file_info(pyarrow.fs.FileSelector(f"{self._root}/{folder}", True, True)):
            first, _, rest = found.base_name.partition("-")
            if first.isdigit() and rest.startswith(f"{_tag(store)}-"):
                yield int(first), found.path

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
            if not self._files.get_file_info(target).is_file:
                raise

    def _make_folder(self, path: str) -> None:
        # An object store has no folders, and making one can need the right to make buckets.
        if self._local:
            self._files.create_dir(path)


def _tag(store: str) -> str:
    return store[-8:] or "0"


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()
