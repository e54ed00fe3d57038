"""Columns of a user's CSV or Parquet file, found by name."""

import csv
import difflib
import io
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from allocator.core.errors import Invalid

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Column:
    name: str  # as the file spells it
    cells: pa.ChunkedArray
    first_row: int  # the number of its first cell's row, as a spreadsheet shows it
    delimiter: str | None  # None for Parquet


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    _batches: Callable[[list[int]], Iterator[pa.RecordBatch]]
    _first_row: int = 1
    _delimiter: str | None = None

    def has(self, name: str) -> bool:
        return _fold(name) in map(_fold, self.names)

    def read(self, names: Sequence[str], batches: int | None = None) -> dict[str, Column]:
        """Only these columns are held in memory. `batches` reads only so many of the first blocks."""
        places = {name: self._find(name) for name in names}
        wanted = sorted(set(places.values()))
        try:
            parts = list(itertools.islice(self._batches(wanted), batches))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _unreadable(self.path, error) from error
        if not any(map(len, parts)):
            raise Invalid(f"{self.path.name} has no rows with data.")
        cells = dict(zip(wanted, pa.Table.from_batches(parts).columns, strict=True))
        return {
            name: Column(self.names[at], cells[at], self._first_row, self._delimiter)
            for name, at in places.items()
        }

    def _find(self, name: str) -> int:
        found = [at for at, own in enumerate(self.names) if own == name] or [
            at for at, own in enumerate(self.names) if _fold(own) == _fold(name)
        ]
        if len(found) > 1:
            raise Invalid(f"{self.path.name} has {len(found)} columns named {name!r}: rename all but one.")
        if not found:
            known = [own[:40] for own in self.names if own]
            nearest = sorted(known, key=lambda own: -difflib.SequenceMatcher(None, own, name).ratio())
            shown = known if len(known) <= _NAMES_SHOWN else [*nearest[:_NAMES_SHOWN], "..."]
            raise Invalid(f"{self.path.name} has no column {name!r}; its columns are {', '.join(shown)}.")
        return found[0]


def open_table(path: Path, expected: Sequence[str], encoding: str = "utf-8") -> Table:
    """`expected` names some columns, by which a CSV's header and delimiter are told from a title above it."""
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file: give a CSV or Parquet file.")
    try:
        with path.open("rb") as file:
            parquet = file.read(4) == b"PAR1"
        return _open_parquet(path) if parquet else _open_csv(path, expected, encoding)
    except (pa.ArrowException, OSError, UnicodeError, LookupError, csv.Error) as error:
        raise _unreadable(path, error) from error


def release_memory() -> None:
    """Arrow keeps what its dropped columns took, where numpy cannot use it."""
    pa.default_memory_pool().release_unused()


def _open_parquet(path: Path) -> Table:
    names = pyarrow.parquet.read_schema(path).names

    def batches(places: list[int]) -> Iterator[pa.RecordBatch]:
        wanted = [names[at] for at in places]
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(columns=wanted, use_threads=False):
                yield batch.select(wanted)

    return Table(path, names, batches)


def _open_csv(path: Path, expected: Sequence[str], encoding: str) -> Table:
    with io.TextIOWrapper(pa.input_stream(path), encoding=encoding) as text:
        lines = [line.lstrip("\ufeff") for line in itertools.islice(text, _HEADER_WITHIN)]
    wanted = set(map(_fold, expected))
    candidates = []
    for delimiter in _DELIMITERS:
        rows, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        for row in rows:
            if any(names := [name.strip() for name in row]):
                candidates.append((above, delimiter, names))
            above = rows.line_num
    if not candidates:
        raise Invalid(f"{path.name} is empty.")
    above, delimiter, names = max(
        candidates, key=lambda row: (len(wanted.intersection(map(_fold, row[2]))), len(row[2]), -row[0])
    )

    def batches(places: list[int]) -> Iterator[pa.RecordBatch]:
        # The header and blank lines are read as rows, so that messages can give true row numbers.
        reader = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(names)))),
                skip_rows=above,
                encoding=encoding,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, pad_short_rows=True
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(map(str, places)), default_column_type=pa.string()
            ),
        )
        with reader:
            for at, batch in enumerate(reader):
                yield batch if at else batch.slice(1)

    return Table(path, names, batches, above + 2, delimiter)


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _unreadable(path: Path, error: Exception) -> Invalid:
    if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
        return Invalid(
            f"{path.name} is not text in the expected encoding: save it as CSV UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        )
    cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
    return Invalid(f"Cannot read {path}: {cause}.")
