"""Users' ids and whole rows as 64-bit digests, which are quicker to compare than text."""

import itertools
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from allocator.counting.duck.statements import connect
from allocator.offline.labels import NO_LABEL, WHOLE_WITH_POINT, Codes, as_text, not_text
from allocator.offline.tables import Table, reading
from allocator.stats.arrays import Bools

Digests = NDArray[np.signedinteger[Any]]

NO_ID = np.iinfo(np.int64).min

_LAST_BITS = (1 << 24) - 1
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
# Tidying takes longer than hashing, so only the ids that may need it get it.
_OF_IDS = """
SELECT
    CASE
        WHEN strlen(id) > $longest_blank AND NOT (prefix(id, ' ') OR suffix(id, ' ') OR suffix(id, '.0'))
        THEN (hash(id) >> 1)::BIGINT
        WHEN id IS NULL OR list_contains($blanks, trim(id)) THEN $no_id
        ELSE (hash(regexp_replace(trim(id), $whole, '\\1')) >> 1)::BIGINT
    END AS digest
FROM piece
"""
_OF_BYTES = "SELECT if(id IS NULL, $no_id, (hash(id) >> 1)::BIGINT) AS digest FROM piece"
_OF_ROWS = "SELECT (hash(*COLUMNS(*)) >> 1)::BIGINT AS digest FROM piece"


def id_digests(name: str, pieces: Iterator[pa.ChunkedArray], *, is_only_file: bool) -> Digests:
    """Whole numbers are their own digests, unless another file may have the same ids as text."""
    first = next(pieces, pa.chunked_array([], pa.int64()))
    pieces = itertools.chain([first], pieces)
    if is_only_file and pa.types.is_signed_integer(first.type):
        ids = pa.chunked_array(chunk for piece in pieces for chunk in piece.chunks)
        return np.asarray((ids.cast(pa.int64()).fill_null(NO_ID) if ids.null_count else ids).to_numpy())
    if isinstance(first.type, pa.UuidType | pa.FixedSizeBinaryType) or pa.types.is_binary(first.type):
        return _digests((pa.table({"id": piece}) for piece in pieces), _OF_BYTES, {"no_id": NO_ID})
    text = (pa.table({"id": pa.chunked_array(map(as_text, piece.chunks), pa.string())}) for piece in pieces)
    longest = max(map(len, NO_LABEL))
    given = {"whole": WHOLE_WITH_POINT, "blanks": list(NO_LABEL), "longest_blank": longest, "no_id": NO_ID}
    try:
        return _digests(text, _OF_IDS, given)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise not_text(name, first.type) from error


def row_digests(table: Table) -> Digests:
    """Of all the columns, but for the row numbers that pandas adds."""
    places = [at for at, name in enumerate(table.names) if not _ROW_NUMBERS.fullmatch(name)]
    batches = (batch.rename_columns(list(map(str, places))) for batch in table.batches(places))
    with reading(table.path, duckdb.NotImplementedException):
        return _digests(batches, _OF_ROWS, {})


def _digests(pieces: Iterator[pa.Table | pa.RecordBatch], query: str, given: dict[str, object]) -> Digests:
    """Each piece is hashed while the next is read."""

    def digest(piece: pa.Table | pa.RecordBatch) -> Digests:
        return np.asarray(connection.register("piece", piece).execute(query, given).fetchnumpy()["digest"])

    parts: list[Future[Digests]] = []
    with closing(connect()) as connection, ThreadPoolExecutor(1) as thread:
        for piece in pieces:
            wait(parts[-1:])  # or else pieces could pile up in memory
            parts.append(thread.submit(digest, piece))
    return np.concatenate([part.result() for part in parts])


def repeated(digests: Digests) -> Digests:
    """A digest for each of its rows but one, in order."""
    if (digests[1:] > digests[:-1]).all():
        return digests[:0]
    ordered = np.sort(digests)
    again: Digests = ordered[1:][ordered[1:] == ordered[:-1]]
    return again.compress(again != NO_ID)


def numbered(digests: Digests) -> Codes:
    """From 0 up, without gaps. Each row that has no id gets a number of its own."""
    least = int(digests.min())
    span = int(digests.max()) - least + 1
    if span <= 2 * len(digests) and least != NO_ID:
        places = np.subtract(digests, least, dtype=np.intp)
        is_used = np.zeros(span, dtype=bool)
        is_used[places] = True
        return (np.cumsum(is_used, dtype=np.int32) - 1)[places]
    order = np.argsort(digests)
    ordered = digests[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1]) | (ordered == NO_ID)
    codes = np.empty(len(digests), dtype=np.int32)
    codes[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return codes


def copies(digests: Digests) -> Bools:
    """The rows whose digest an earlier row has."""
    is_copy = np.zeros(len(digests), dtype=bool)
    if len(again := repeated(digests)):
        # Numbering is slow, so a table of the repeated digests' last bits first rules out most rows.
        may_repeat = np.zeros(_LAST_BITS + 1, dtype=bool)
        may_repeat[again & _LAST_BITS] = True
        rows = np.flatnonzero(may_repeat[digests & _LAST_BITS])
        is_copy[np.delete(rows, first_rows(numbered(digests[rows])))] = True
    return is_copy


def first_rows(codes: Codes) -> Codes:
    rows = np.full(int(codes.max()) + 1, len(codes), dtype=np.int32)
    np.minimum.at(rows, codes, np.arange(len(codes), dtype=np.int32))
    return rows
