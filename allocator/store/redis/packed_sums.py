"""A phase's sums as bytes: an index, everyone's rows, and a section for each dimension."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from allocator.stats.counts import ROW, Counts, Rows

_LENGTH_BYTES = 4


class _Index(msgspec.Struct, array_like=True):
    metrics: int
    everyone: int  # bytes
    dimensions: dict[str, int]


class Contents(NamedTuple):
    """Where the bytes are."""

    metrics: int
    everyone: range
    dimensions: dict[str, range]


def pack(counts: Counts) -> bytes:
    sections = {name: _section(segments) for name, segments in counts.segments.items()}
    sizes = {name: len(section) for name, section in sections.items()}
    index = msgspec.msgpack.encode(_Index(counts.metrics, counts.rows.nbytes, sizes))
    return b"".join([len(index).to_bytes(_LENGTH_BYTES), index, counts.rows.tobytes(), *sections.values()])


def contents_of(beginning: bytes) -> Contents:
    """The index is a kilobyte or two at most."""
    end = _LENGTH_BYTES + int.from_bytes(beginning[:_LENGTH_BYTES])
    index = msgspec.msgpack.decode(beginning[_LENGTH_BYTES:end], type=_Index)
    everyone = last = range(end, end + index.everyone)
    dimensions = {}
    for name, size in index.dimensions.items():
        dimensions[name] = last = range(last.stop, last.stop + size)
    return Contents(index.metrics, everyone, dimensions)


def unpack_rows(data: bytes) -> Rows:
    return np.frombuffer(data, ROW)


def unpack_segments(section: bytes) -> dict[str, Rows]:
    segments = msgspec.msgpack.decode(section, type=dict[str, bytes])
    return {value: unpack_rows(data) for value, data in segments.items()}


def _section(segments: Mapping[str, Rows]) -> bytes:
    return msgspec.msgpack.encode({value: rows.tobytes() for value, rows in segments.items()})
