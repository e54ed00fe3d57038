"""The log's `attributes`, as a column for each dimension."""

from collections.abc import Sequence

import msgspec
import pyarrow as pa


def by_dimension(attributes: pa.ChunkedArray, dimensions: Sequence[str]) -> list[pa.Array]:
    # Coded afresh, for a stored dictionary has other experiments' too.
    coded = attributes.cast(pa.string()).combine_chunks().dictionary_encode()
    distinct = [msgspec.json.decode(text) for text in coded.dictionary.to_pylist()]
    return [
        pa.array([one.get(name) for one in distinct], pa.string()).take(coded.indices) for name in dimensions
    ]
