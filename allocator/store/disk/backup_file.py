"""A backup: a header line, then under gzip a run of MessagePack records, each after its length."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from allocator.core.errors import Invalid
from allocator.store.batches import Kind
from allocator.store.disk.datadir import replacing
from allocator.store.formats import newer_format
from allocator.store.redis.stream import Volume

_KIND, _FORMAT = b"allocator backup ", b"2\n"
_KNOWN_FORMATS = (b"1\n", _FORMAT)


class Key(msgspec.Struct, array_like=True, tag=True):
    name: bytes
    kind: Literal["string", "hash", "list", "zset"]
    expires_at: int
    contents: list[bytes]


class Batch(msgspec.Struct, array_like=True, tag=True):
    number: int
    data: bytes
    kind: Kind = "assignments"
    origin: bytes = b""


class Archived(msgspec.Struct, array_like=True, tag=True):
    volume: Volume
    contents: bytes
    kind: Kind = "assignments"


class Summary(msgspec.Struct, array_like=True, tag=True):
    """The last record."""

    store: str
    taken_at: int
    generations: list[str]
    archive: str | None  # its id, if the log has any files
    with_archive: bool


Record = Key | Batch | Archived | Summary


@contextmanager
def writing(path: Path) -> Iterator[Callable[[Record], None]]:
    """The file appears only once it is whole."""
    with replacing(path) as file:
        file.write(_KIND + _FORMAT)
        with gzip.GzipFile("", "wb", 1, file) as packed:

            def write(record: Record) -> None:
                data = msgspec.msgpack.encode(record)
                packed.write(len(data).to_bytes(4) + data)

            yield write


def records(path: Path) -> Iterator[Record]:
    """Only reading to the end shows that all before it was sound."""
    decode = msgspec.msgpack.Decoder(Record).decode
    with path.open("rb") as file:
        header = file.readline(100)
        if not header.startswith(_KIND):
            raise Invalid(f"{path} is not a backup.")
        if header.removeprefix(_KIND) not in _KNOWN_FORMATS:
            raise newer_format(path)
        record = None
        try:
            with gzip.GzipFile("", "rb", fileobj=file) as packed:
                while length := packed.read(4):
                    yield (record := decode(packed.read(int.from_bytes(length))))
        except (EOFError, gzip.BadGzipFile, zlib.error, msgspec.DecodeError):
            record = None
        if not isinstance(record, Summary):
            raise Invalid(f"{path} is damaged or cut short.")
