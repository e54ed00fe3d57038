"""Tables as NDJSON or CSV."""

import asyncio
from collections.abc import AsyncIterator
from itertools import repeat
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

Format = Literal["ndjson", "csv"]

_ROWS_AT_ONCE = 10_000


async def rendered(
    tables: AsyncIterator[pa.Table], columns: list[str], format: Format
) -> AsyncIterator[bytes]:
    if format == "csv":
        yield _csv(pa.table([[name] for name in columns], columns))
    render = _csv if format == "csv" else _ndjson
    async for table in tables:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            yield await asyncio.to_thread(render, table.slice(start, _ROWS_AT_ONCE))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        spaced = column.cast(pa.timestamp("ms")).cast(pa.string())
        return pc.binary_join_element_wise(pc.binary_replace_slice(spaced, 10, 11, "T"), "Z", "")
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column


def _ndjson(table: pa.Table) -> bytes:
    columns = [_plain(column).to_pylist() for column in table.columns]
    rows = map(zip, repeat(table.column_names), zip(*columns, strict=True))
    return msgspec.json.Encoder().encode_lines(map(dict, rows))


def _csv(table: pa.Table) -> bytes:
    columns = [_not_formulas(_plain(column)) for column in table.columns]
    written = pa.BufferOutputStream()
    pyarrow.csv.write_csv(
        pa.table(columns, table.column_names), written, pyarrow.csv.WriteOptions(include_header=False)
    )
    return bytes(written.getvalue())


def _not_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs text that begins like a formula, even in quotes. An apostrophe keeps it text."""
    if not pa.types.is_string(column.type):
        return column
    risky = pc.is_in(pc.utf8_slice_codeunits(column, 0, 1), pa.array(list("=+-@\t\r")))
    return (
        pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
        if pc.any(risky).as_py()
        else column
    )
