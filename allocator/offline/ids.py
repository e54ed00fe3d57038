"""Users' ids and whole rows as 64-bit digests, which are quicker to compare than text."""

import re
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from allocator.counting.duck.statements import Connection, connect
from allocator.offline.labels import NO_LABEL, WHOLE_WITH_POINT, Codes, as_text, not_text
from allocator.offline.tables import Column, Table
from allocator.stats.arrays import Bools

Digests = NDArray[np.signedinteger[Any]]

NO_ID = np.iinfo(np.int64).min

_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_ROWS_AT_ONCE = 1 << 17
_DIGESTS = """
WITH
trimmed AS (
    SELECT CASE WHEN prefix(id, ' ') OR suffix(id, ' ') THEN trim(id) ELSE coalesce(id, '') END AS id FROM ids
),
tidy AS (
    SELECT CASE WHEN suffix(id, '.0') THEN regexp_replace(id, $whole, '\\1') ELSE id END AS id FROM trimmed
)
SELECT CASE WHEN list_contains($blanks, id) THEN $no_id ELSE (hash(id) >> 1)::BIGINT END AS digest FROM tidy
"""


def id_digests(column: Column, *, is_only_file: bool) -> Digests:
    """Whole numbers are their own digests, unless another file may have the same ids as text."""
    cells = column.cells
    if is_only_file and pa.types.is_signed_integer(cells.type):
        return np.asarray((cells.cast(pa.int64()).fill_null(NO_ID) if cells.null_count else cells).to_numpy())
    try:
        text = pa.table({"id": pa.chunked_array(map(_id_text, cells.chunks), pa.string())})
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise not_text(column) from error
    with closing(_connect()) as connection:
        connection.register("ids", text.to_reader(_ROWS_AT_ONCE))
        given = {"whole": WHOLE_WITH_POINT, "blanks": list(NO_LABEL), "no_id": NO_ID}
        return np.asarray(connection.execute(_DIGESTS, given).fetchnumpy()["digest"])


def _id_text(cells: pa.Array) -> pa.Array:
    if isinstance(cells.type, pa.UuidType):
        cells = cells.storage
    # Bytes need not be UTF-8 to be hashed.
    is_bytes = pa.types.is_binary(cells.type) or pa.types.is_fixed_size_binary(cells.type)
    return cells.cast(pa.binary()).view(pa.string()) if is_bytes else as_text(cells)


def row_digests(table: Table) -> Digests:
    """Of all the columns, but for the row numbers that pandas adds."""
    places = [at for at, name in enumerate(table.names) if not _ROW_NUMBERS.fullmatch(name)]
    parts = []
    with closing(_connect()) as connection:
        for batch in table.batches(places):
            connection.register("batch", batch.rename_columns(list(map(str, places))))
            found = connection.execute("SELECT hash(*COLUMNS(*)) AS digest FROM batch").fetchnumpy()
            parts.append(np.asarray(found["digest"]).view(np.int64))
    return np.concatenate(parts)


def repeated(digests: Digests) -> Digests:
    """A digest for each of its rows but one, in order."""
    if (digests[1:] > digests[:-1]).all():
        return digests[:0]
    ordered = np.sort(digests)
    again: Digests = ordered[1:][ordered[1:] == ordered[:-1]]
    return again.compress(again != NO_ID)


def numbered(digests: Digests) -> Codes:
    """From 0 up, without gaps. Each row that has no id gets a number of its own."""
    order = np.argsort(digests)
    ordered = digests[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1]) | (ordered == NO_ID)
    codes = np.empty(len(digests), dtype=np.int32)
    codes[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return codes


def copies(digests: Digests) -> Bools:
    """The rows whose digest an earlier row has."""
    is_copy = np.zeros(len(digests), dtype=bool)
    if len(repeated(digests)):
        codes = numbered(digests)
        is_copy[:] = True
        is_copy[first_rows(codes)] = False
    return is_copy


def first_rows(codes: Codes) -> Codes:
    rows = np.full(int(codes.max()) + 1, len(codes), dtype=np.int32)
    np.minimum.at(rows, codes, np.arange(len(codes), dtype=np.int32))
    return rows


def _connect() -> Connection:
    return connect(threads=str(pa.cpu_count()))
