"""Opening Parquet, CSV and workbooks with their libraries' readers."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from allocator.core.errors import Invalid
from allocator.offline.tables import Table, fold, narrowed, reading

_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1 << 17, 1 << 20


def open_table(
    path: Path, expected: Sequence[str], encoding: str = "utf-8", sheet: str | None = None
) -> Table:
    """`expected` names some columns, by which the header is told from a title above it."""
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file: give a CSV, Parquet or Excel file.")
    with reading(path, LookupError, csv.Error, CalamineError):
        with path.open("rb") as file:
            signature = file.read(4)
        if signature == _PARQUET:
            with pyarrow.parquet.ParquetFile(path) as parquet:
                schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
            return Table(path, schema.names, _Parquet(path, schema, rows), is_columnar=True)
        if signature in _WORKBOOKS:
            return _open_workbook(path, expected, sheet)
        return _open_csv(path, expected, encoding)


class _Header(NamedTuple):
    """A row that may be the header. Sniffers take a padded title or a blank line for one; names do not."""

    names: list[str]
    rows_above: int
    delimiter: str = ""

    def matches(self, expected: Sequence[str]) -> int:
        return len(set(map(fold, expected)) & set(map(fold, self.names)))


def _likeliest(headers: Sequence[_Header], expected: Sequence[str]) -> _Header | None:
    def likelihood(header: _Header) -> tuple[int, int, int]:
        return header.matches(expected), sum(map(bool, header.names)), -header.rows_above

    return max((header for header in headers if any(header.names)), key=likelihood, default=None)


@dataclass(frozen=True)
class _Parquet:
    path: Path
    schema: pa.Schema
    rows: int

    def read(self, places: list[int], labels: list[int]) -> pa.Table:
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            columns = threads.map(lambda at: self._column(self.schema.field(at), at in labels), places)
            return pa.table(list(columns), list(map(str, places)))

    def batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        return self._batches([self.schema.names[at] for at in places])

    def _column(self, field: pa.Field, is_label: bool) -> pa.ChunkedArray:
        is_dictionary = is_label and not pa.types.is_nested(field.type)
        batches = self._batches([field.name], [field.name] if is_dictionary else None)
        chunks = (batch.column(0) for batch in batches)
        if pa.types.is_signed_integer(field.type):
            return pa.chunked_array([narrowed(chunks, self.rows)])
        return pa.chunked_array(list(chunks) or [pa.nulls(0)])

    def _batches(self, names: list[str], labels: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(
            self.path, read_dictionary=labels, pre_buffer=False, buffer_size=_BYTES_AT_ONCE
        ) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                yield batch.select(names)


def _open_csv(path: Path, expected: Sequence[str], encoding: str) -> Table:
    with io.TextIOWrapper(pa.input_stream(path), encoding=encoding) as text:
        lines = [line.lstrip("\ufeff") for line in itertools.islice(text, _HEADER_WITHIN)]
    headers = []
    for delimiter in _DELIMITERS:
        rows, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        for row in rows:
            headers.append(_Header([name.strip() for name in row], above, delimiter))
            above = rows.line_num
    header = _likeliest(headers, expected)
    if header is None:
        raise Invalid(f"{path.name} is empty.")
    return Table(path, header.names, _Csv(path, header, encoding), header.rows_above + 2, header.delimiter)


@dataclass(frozen=True)
class _Csv:
    path: Path
    header: _Header
    encoding: str

    def read(self, places: list[int], labels: list[int]) -> pa.Table:
        return pyarrow.csv.read_csv(self.path, *self._options(places, labels, pa.string()))

    def batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        """As bytes, since a column that nobody asked for need not be in the file's encoding."""
        with pyarrow.csv.open_csv(self.path, *self._options(places, [], pa.binary())) as reader:
            yield from reader

    def _options(self, places: list[int], labels: list[int], kind: pa.DataType) -> tuple[Any, Any, Any]:
        """Blank lines are read as rows, so that messages can give true row numbers."""
        return (
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(self.header.names)))),
                skip_rows=self.header.rows_above,
                skip_rows_after_names=1,  # the header, which may span lines
                encoding=self.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(map(str, places)),
                column_types={str(at): pa.dictionary(pa.int32(), pa.string()) for at in labels},
                default_column_type=kind,
            ),
        )


def _open_workbook(path: Path, expected: Sequence[str], sheet: str | None) -> Table:
    with CalamineWorkbook.from_path(path) as book:
        names = [one.name for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        chosen = [name for name in names if sheet is None or fold(name) == fold(sheet)]
        if not chosen:
            raise Invalid(f"{path.name} has no sheet {sheet!r}; its sheets are {', '.join(names)}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in chosen
        }
    headers = {}
    for name, rows in sheets.items():
        tops = enumerate(rows[:_HEADER_WITHIN])
        if header := _likeliest([_Header(list(map(_cell_text, row)), at) for at, row in tops], expected):
            headers[name] = header
    if not headers:
        raise Invalid(f"{path.name} is empty.")
    most = max(header.matches(expected) for header in headers.values())
    name, *others = (name for name, header in headers.items() if header.matches(expected) == most)
    if others and most:
        fitting = ", ".join([name, *others])
        raise Invalid(f"Several sheets of {path.name} have these columns ({fitting}): name one with --sheet.")
    above = headers[name].rows_above
    return Table(path, headers[name].names, _Sheet(sheets[name][above + 1 :]), above + 2)


@dataclass(frozen=True)
class _Sheet:
    rows: Sequence[Sequence[object]]

    def read(self, places: list[int], labels: list[int]) -> pa.Table:
        return pa.table({str(at): self._column(at) for at in places})

    def batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        yield from self.read(places, []).to_batches()

    def _column(self, place: int) -> pa.Array:
        cells = [row[place] for row in self.rows]
        if all(cell == "" or type(cell) in (int, float) for cell in cells):
            return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
        return pa.array(map(_cell_text, cells), pa.string())


def _cell_text(cell: object) -> str:
    """A workbook keeps 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
