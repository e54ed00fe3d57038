"""A column's cells as names: of variants, epochs, segments or actions."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from allocator.core.errors import Invalid
from allocator.offline.tables import Column, integer_type, narrowed
from allocator.stats.arrays import Bools

Codes = NDArray[np.signedinteger[Any]]
Selection = Bools | NDArray[np.integer[Any]]  # of rows: a mask, or their numbers

BLANK = -1
# Fewer than for numbers, since NA is also a country, and None a good name for a variant.
NO_LABEL = ("", "NULL", "null", "NaN", "nan", "#N/A", "\\N")
# One blank in a column of whole numbers makes pandas write them all as 1.0.
WHOLE_WITH_POINT = r"^(-?\d+)[.,]0+$"

_FIRST_ROWS = 1 << 16
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
# An export puts an apostrophe before text that a spreadsheet would run as a formula.
_ESCAPED = re.compile(r"^'(?=[=+\-@])")


@dataclass(frozen=True)
class Labels:
    names: list[str]  # in order of appearance
    codes: Codes  # by row: an index into `names`, or BLANK

    @classmethod
    def all_alike(cls, name: str, rows: int) -> "Labels":
        return cls([name], np.zeros(rows, dtype=np.int8))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        names = list(dict.fromkeys(name for part in parts for name in part.names))
        return cls(names, np.concatenate([part.renamed(part.names, names).codes for part in parts]))

    def renamed(self, new_names: Sequence[str], order: Sequence[str] = ()) -> "Labels":
        """`new_names` has one for each name, and those that are equal merge."""
        places = {name: at for at, name in enumerate(order or dict.fromkeys(new_names))}
        return Labels(list(places), _recoded(self.codes, [places[name] for name in new_names]))

    def take(self, rows: Selection) -> "Labels":
        """Without the names that only other rows had."""
        codes = self.codes[rows]
        used = np.zeros(len(self.names) + 1, dtype=bool)
        used[codes] = True
        names = [name for name, is_used in zip(self.names, used, strict=False) if is_used]
        return Labels(names, _recoded(codes, (np.cumsum(used[:-1]) - 1).tolist()))

    def filled(self, name: str) -> "Labels":
        """With this name for the blanks."""
        blank = self.codes == BLANK
        if not blank.any():
            return self
        names = list(dict.fromkeys([*self.names, name]))
        return Labels(names, np.where(blank, np.int32(names.index(name)), self.codes))

    def among(self, *wanted: str) -> Bools:
        return np.isin(self.codes, [at for at, name in enumerate(self.names) if name in wanted])

    def name_of(self, row: int) -> str:
        return "" if self.codes[row] == BLANK else self.names[self.codes[row]]


def labels(column: Column) -> Labels:
    distinct, codes = distinct_text(column)
    raw_names = distinct.to_pylist()
    names: dict[str, int] = {}
    merged = [BLANK] * len(raw_names)
    for code in _as_they_appear(codes, len(raw_names)):
        name = _ESCAPED.sub("", _UNPRINTABLE.sub(" ", unicodedata.normalize("NFC", raw_names[code])).strip())
        if name not in NO_LABEL:
            merged[code] = names.setdefault(name, len(names))
    return Labels(list(names), _recoded(codes, merged))


def _as_they_appear(codes: Codes, count: int) -> list[int]:
    """A dictionary that came with the file may have any order, and values that no row has."""
    seen = pc.unique(codes[:_FIRST_ROWS])
    return list((seen if len(seen) == count else pc.unique(codes)).to_pylist())


def without_point(name: str) -> str:
    return re.sub(WHOLE_WITH_POINT, r"\1", name)


def distinct_text(column: Column) -> tuple[pa.Array, Codes]:
    """The column's values, and each row's index into them. A null is the empty text."""
    try:
        encoded = pc.dictionary_encode(column.cells).unify_dictionaries()
        distinct = as_text(encoded.chunks[-1].dictionary)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise not_text(column.name, column.cells.type) from error
    indices = (chunk.indices for chunk in encoded.chunks)
    if encoded.null_count:
        blank = len(distinct)
        indices = (own.cast(pa.int32()).fill_null(blank) for own in indices)
        distinct = pa.concat_arrays([distinct, pa.array([""])])
    return distinct, narrowed(indices, len(encoded)).to_numpy()


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):
        # Whole numbers would otherwise be written as 1e+15.
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    text = cells.cast(pa.string())
    return text.fill_null("") if text.null_count else text


def not_text(name: str, kind: pa.DataType) -> Invalid:
    return Invalid(f"Column {name!r} holds {kind}, not text or numbers.")


def _recoded(codes: Codes, new_codes: list[int]) -> Codes:
    if new_codes == list(range(len(new_codes))):
        return codes
    return np.array([*new_codes, BLANK], integer_type(max(new_codes)))[codes]
