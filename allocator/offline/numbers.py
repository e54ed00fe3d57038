"""A column's cells as numbers, however a spreadsheet spelt them."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from allocator.core.errors import Invalid
from allocator.offline.labels import distinct_text
from allocator.offline.tables import Column, narrowed
from allocator.stats.arrays import Bools, Floats

# Integers or floats, as the file has them, which spares a copy. A blank is NaN.
Numbers = NDArray[Any]
Decimal = Literal["point", "comma"]

# Larger values have squares whose sums overflow.
_LARGEST = 1e50
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), "0"),
    **dict.fromkeys((*map(str.lower, pyarrow.csv.ConvertOptions().null_values), "none", "\\n"), "nan"),
}
_CURRENCY = r"(?P<sign>\p{Sc})"


def _spelling(point: str, group: str) -> str:
    """A number with an exponent has no thousands marks."""
    plain = rf"(\d+([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}([{group} '\x{{2019}}]\d{{3}})+([{point}]\d*)?"
    return rf"^(nan|[-+]?({plain}|{grouped}))$"


_SPELLINGS: dict[Decimal, str] = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}


def numbers(column: Column, decimal: Decimal | None = None, *, whole: bool = False) -> Numbers:
    """`whole` says that the column holds counts, in which 8,333 can only be thousands."""
    values = _plain_numbers(column, decimal, whole)
    if values is None:
        values = _spelt_numbers(column, decimal, whole)
    if values.dtype.kind == "f":
        refuse_cells(column, np.abs(values) > np.float64(_LARGEST), "is too large to analyse")
    if whole:
        refuse_cells(column, (values < 0) | (np.floor(values) < values), "is not a count")
    return values


def blanks(values: Numbers) -> Bools:
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), dtype=bool)


def zero_filled(values: Numbers) -> Numbers:
    blank = blanks(values)
    return np.where(blank, 0, values) if blank.any() else values


def refuse_cells(column: Column, wrong: Bools, fault: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        cell = str(column.cells[row].as_py())[:40]
        place = f"{column.table.path.name}: Row {column.table.first_row + row} of column {column.name!r}"
        raise Invalid(f"{place} holds {cell!r}, which {fault}.")


def _plain_numbers(column: Column, decimal: Decimal | None, whole: bool) -> Numbers | None:
    """The quick way, for typed columns and for text in which a point can only be a decimal point."""
    cells, kind = column.cells, column.cells.type
    if pa.types.is_boolean(kind):
        cells = cells.cast(pa.int8())
    elif pa.types.is_decimal(kind):
        cells = cells.cast(pa.float64())
    elif pa.types.is_string(kind):
        with suppress(pa.ArrowInvalid):
            integers = (chunk.cast(pa.int64()) for chunk in cells.chunks)
            return np.asarray(narrowed(integers, len(cells)))
        if whole or decimal == "comma" or column.table.delimiter == ";":
            return None
        try:
            cells = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return None
    return np.asarray(cells.to_numpy())


def _spelt_numbers(column: Column, decimal: Decimal | None, whole: bool) -> Floats:
    distinct, codes = distinct_text(column)
    text = pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC"))
    signs = pc.unique(pc.extract_regex(text, _CURRENCY).drop_null().field("sign")).to_pylist()
    if len(signs) > 1:
        raise Invalid(f"Column {column.name!r} mixes {' and '.join(signs)}: convert it to one currency.")
    for old, new in [("\N{MINUS SIGN}", "-"), *((sign, "") for sign in signs)]:
        text = pc.replace_substring(text, old, new)
    text = pc.utf8_ltrim(pc.utf8_trim_whitespace(text), "'")
    words = pc.index_in(text, pa.array(_WORDS, text.type))
    text = pc.coalesce(pa.array(_WORDS.values(), text.type).take(words), text)

    def matches(pattern: str) -> Bools:
        return np.asarray(pc.match_substring_regex(text, pattern))

    def refuse(wrong: Bools, fault: str) -> None:
        if wrong.any():
            refuse_cells(column, wrong[codes], fault)

    fits = {way: matches(pattern) for way, pattern in _SPELLINGS.items()}
    refuse(~(fits["point"] | fits["comma"]), "is not a number")
    if decimal is None and fits["point"].all() and fits["comma"].all():
        commas, points = matches(","), matches(r"\.")
        if whole and not (points.any() and (matches(r"\.000$") == points).all()):
            decimal = "comma" if points.any() else "point"
        else:
            doubtful = commas | (points & (whole or column.table.delimiter == ";"))
            refuse(
                doubtful,
                "may have a decimal mark or a thousands mark: add --decimal point or --decimal comma",
            )
    decimal = decimal or ("comma" if fits["comma"].sum() > fits["point"].sum() else "point")
    refuse(~fits[decimal], f"is not a number with a decimal {decimal}")

    text = pc.replace_substring_regex(text, r"[, '\x{2019}]" if decimal == "point" else r"[. '\x{2019}]", "")
    return np.asarray(pc.cast(pc.replace_substring(text, ",", "."), pa.float64()), dtype=float)[codes]
