"""A column's cells as labels or numbers, however a spreadsheet spelt them."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from allocator.core.errors import Invalid
from allocator.offline.tables import Column
from allocator.stats.arrays import Floats

Codes = NDArray[np.int32]
Decimal = Literal["point", "comma"]

# Larger values have squares whose sums overflow.
_LARGEST = 1e50
_PARTS = 16
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), "0"),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"), "nan"),
}
_CURRENCIES = "$€£¥₩₹"
_NO_LABEL = {"", "NULL", "null", "NaN", "nan", "#N/A", "\\N"}
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
# An export puts an apostrophe before text that a spreadsheet would run as a formula.
_ESCAPED = re.compile(r"^'(?=[=+\-@])")


def _spelling(point: str, group: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{group} '\x{{2019}}]\d{{3}})+"
    return rf"^(nan|[-+]?(({whole})([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?)$"


_SPELLINGS: dict[Decimal, str] = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}


@dataclass(frozen=True)
class Labels:
    names: list[str]  # in order of appearance
    codes: Codes  # by row: an index into `names`, or -1 for a blank


def labels(column: Column) -> Labels:
    distinct, codes = _distinct(_text(column))
    names: dict[str, int] = {}
    merged = []
    for raw in distinct.to_pylist():
        name = _ESCAPED.sub("", _UNPRINTABLE.sub(" ", unicodedata.normalize("NFC", raw)).strip())
        merged.append(-1 if name in _NO_LABEL else names.setdefault(name, len(names)))
    return Labels(list(names), np.array(merged, dtype=np.int32)[codes])


def identities(column: Column) -> Codes:
    """A number for each distinct id, and -1 for a blank.

    A table of all the ids would take several times the column's memory, so they are numbered in parts.
    """
    text = _text(column)
    parts = np.concatenate([_checksums(pc.utf8_trim_whitespace(chunk)) for chunk in text.chunks]) % _PARTS
    numbered, used = np.empty(len(text), dtype=np.int32), 0
    for part in range(_PARTS):
        rows = parts == part
        distinct, codes = _distinct(pc.utf8_trim_whitespace(text.filter(rows)))
        blank = np.asarray(pc.is_in(distinct, pa.array(_NO_LABEL, distinct.type)))
        numbered[rows] = np.where(blank[codes], -1, codes + used)
        used += len(distinct)
    return numbered


def _checksums(text: pa.Array) -> NDArray[np.uint8]:
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    running = np.zeros(edges[-1] + 1, dtype=np.uint8)
    np.cumsum(np.frombuffer(data, np.uint8, edges[-1]), dtype=np.uint8, out=running[1:])
    return np.diff(running[edges])


def numbers(column: Column, decimal: Decimal | None = None, *, whole: bool = False) -> Floats:
    """NaN for a blank. `whole` says that the column holds counts, in which 8,333 can only be thousands."""
    values = _plain_numbers(column, decimal, whole)
    if values is None:
        values = _spelt_numbers(column, decimal, whole)
    refuse_cells(column, np.abs(values) > _LARGEST, "is too large to analyse")
    return values


def refuse_cells(column: Column, wrong: NDArray[np.bool_], fault: str) -> None:
    if wrong.any():
        at = int(wrong.argmax())
        cell = str(column.cells[at].as_py())[:40]
        raise Invalid(f"Row {column.first_row + at} of column {column.name!r} holds {cell!r}, which {fault}.")


def _plain_numbers(column: Column, decimal: Decimal | None, whole: bool) -> Floats | None:
    """The quick way, where a point can only be a decimal point."""
    if pa.types.is_string(column.cells.type) and (whole or decimal == "comma" or column.delimiter == ";"):
        return None
    try:
        return np.asarray(pc.cast(column.cells, pa.float64(), safe=False).to_numpy(), dtype=float)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _spelt_numbers(column: Column, decimal: Decimal | None, whole: bool) -> Floats:
    distinct, codes = _distinct(_text(column))
    text = pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC"))
    signs = [sign for sign in _CURRENCIES if pc.any(pc.match_substring(text, sign)).as_py()]
    if len(signs) > 1:
        raise Invalid(f"Column {column.name!r} mixes {' and '.join(signs)}: convert it to one currency.")
    for old, new in [("\N{MINUS SIGN}", "-"), *((sign, "") for sign in signs)]:
        text = pc.replace_substring(text, old, new)
    text = pc.utf8_ltrim(pc.utf8_trim_whitespace(text), "'")
    words = pc.index_in(text, pa.array(_WORDS, text.type))
    text = pc.coalesce(pa.array(_WORDS.values(), text.type).take(words), text)

    def matches(pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(text, pattern))

    fits = {way: matches(pattern) for way, pattern in _SPELLINGS.items()}
    refuse_cells(column, ~(fits["point"] | fits["comma"])[codes], "is not a number")
    if decimal is None and fits["point"].all() and fits["comma"].all():
        commas, points = matches(","), matches(r"\.")
        if whole and not (points.any() and (matches(r"\.000$") == points).all()):
            decimal = "comma" if points.any() else "point"
        else:
            doubtful = commas | (points & (whole or column.delimiter == ";"))
            fix = "may have a decimal mark or a thousands mark: add --decimal point or --decimal comma"
            refuse_cells(column, doubtful[codes], fix)
    decimal = decimal or ("comma" if fits["comma"].sum() > fits["point"].sum() else "point")
    refuse_cells(column, ~fits[decimal][codes], f"is not a number with a decimal {decimal}")

    text = pc.replace_substring_regex(text, r"[, '\x{2019}]" if decimal == "point" else r"[. '\x{2019}]", "")
    return np.asarray(pc.cast(pc.replace_substring(text, ",", "."), pa.float64()), dtype=float)[codes]


def _text(column: Column) -> pa.ChunkedArray:
    try:
        text = pc.cast(column.cells, pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Invalid(f"Column {column.name!r} holds {column.cells.type}, not text or numbers.") from error
    return text.fill_null("") if text.null_count else text


def _distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, Codes]:
    chunks = pc.dictionary_encode(cells).chunks
    if not chunks:
        return pa.array([], cells.type), np.zeros(0, dtype=np.int32)
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
