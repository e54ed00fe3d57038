"""A user's file, whatever its format, as columns that are found by name."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from allocator.core.errors import Invalid

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Column:
    name: str  # as the file spells it
    cells: pa.ChunkedArray
    table: "Table"


class Reader(Protocol):
    """Columns are asked for by their places, rising."""

    def read(self, places: list[int], labels: list[int]) -> pa.Table:
        """`labels` have few distinct values, so they are best read as dictionaries."""

    def batches(self, places: list[int]) -> Iterator[pa.RecordBatch]: ...


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    reader: Reader
    first_row: int = 1  # the number of the row under the header, as a spreadsheet shows it
    delimiter: str | None = None  # a CSV's
    is_columnar: bool = False  # one column can be read without the others

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.names)

    def read(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Column]:
        """Only these columns are held in memory."""
        places = {name: self.find(name) for name in names}
        wanted = sorted(set(places.values()))
        with reading(self.path):
            found = self.reader.read(wanted, [places[name] for name in labels])
        if not len(found):
            raise Invalid(f"{self.path.name} has no rows with data.")
        cells = dict(zip(wanted, found.columns, strict=True))
        return {name: Column(self.names[at], cells[at], self) for name, at in places.items()}

    def batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        with reading(self.path):
            yield from self.reader.batches(places)

    def pieces(self, name: str) -> Iterator[pa.ChunkedArray]:
        """One column of a columnar file. Integers come whole, since they take little room."""
        for batch in self.batches([self.find(name)]):
            if pa.types.is_signed_integer(batch.schema.types[0]):
                yield self.read([name])[name].cells
                return
            yield pa.chunked_array(batch.columns)

    def find(self, name: str) -> int:
        exact = [at for at, own in enumerate(self.names) if own == name]
        found = exact or [at for at, own in enumerate(self.names) if fold(own) == fold(name)]
        if len(found) > 1:
            raise Invalid(f"{self.path.name} has {len(found)} columns named {name!r}: rename all but one.")
        if not found:
            known = [own[:40] for own in self.names if own]
            nearest = sorted(known, key=lambda own: -difflib.SequenceMatcher(None, own, name).ratio())
            shown = known if len(known) <= _NAMES_SHOWN else [*nearest[:_NAMES_SHOWN], "..."]
            raise Invalid(f"{self.path.name} has no column {name!r}; its columns are {', '.join(shown)}.")
        return found[0]


def narrowed(chunks: Iterable[pa.Array], rows: int) -> pa.Array:
    """Integers in the smallest type that holds them. Fresh memory costs more time than reading them does."""
    values: NDArray[Any] = np.empty(rows, np.int8)
    nulls, start = None, 0
    for chunk in chunks:
        end = start + len(chunk)
        if chunk.null_count:
            nulls = np.zeros(rows, bool) if nulls is None else nulls
            nulls[start:end] = chunk.is_null()
        own = (chunk.fill_null(0) if chunk.null_count else chunk).to_numpy()
        kind = integer_type(max(int(own.max(initial=0)), -int(own.min(initial=0))))
        if kind.itemsize > values.itemsize:
            earlier, values = values[:start], np.empty(rows, kind)
            values[:start] = earlier
        values[start:end], start = own, end
    return pa.array(values[:start], mask=None if nulls is None else nulls[:start])


def integer_type(largest: int) -> np.dtype[Any]:
    """With room to spare, so that adding 1 or changing the sign cannot overflow."""
    return np.min_scalar_type(max(-largest - 2, np.iinfo(np.int64).min))


def fold(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turns a reader's errors into refusals that name the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, *errors) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise Invalid(
                f"{path.name} is not text in the expected encoding: save it as CSV UTF-8, or name its "
                "encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from error
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise Invalid(f"Cannot read {path}: {cause}.") from error
