"""The usable rows of a file: blank rows and a totals row are left out, and no blank cell is guessed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.table_cells import Codes, Decimal, Labels
from allocator.offline.tables import Column
from allocator.stats.arrays import Bools, Floats

_TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass(frozen=True)
class Source:
    path: Path
    encoding: str = "utf-8"
    decimal: Decimal | None = None
    missing: Literal["refuse", "zero", "drop"] = "refuse"


def usable_rows(
    source: Source,
    columns: Mapping[str, Column],
    keys: Mapping[str, Codes | Floats],
    amounts: Mapping[str, Floats],
    notes: list[str],
) -> Bools:
    """A blank among `amounts` may stand for 0, if the user says so; a blank among `keys` never can."""
    blanks = {
        name: np.isnan(cells) if cells.dtype.kind == "f" else cells < 0
        for name, cells in {**amounts, **keys}.items()
    }
    keep: Bools = ~np.logical_and.reduce(list(blanks.values()))
    if keep.any() and _is_total(columns, last := len(keep) - 1 - int(keep[::-1].argmax())):
        keep[last] = False
        notes.append("The last row is a total, and was left out.")
    for name, blank in blanks.items():
        gaps, column = blank & keep, columns[name]
        if not (count := int(gaps.sum())):
            continue
        rows = "1 row" if count == 1 else f"{count:,} rows"
        if source.missing == "drop":
            keep &= ~gaps
            notes.append(f"Left out {rows} with no value for {column.name}.")
        elif source.missing == "zero" and name not in keys:
            notes.append(f"Counted {column.name} as 0 in {rows} with no value.")
        else:
            zero = "--missing zero to count it as 0, or " if name not in keys else ""
            raise Invalid(
                f"Column {column.name!r} has no value in row {column.first_row + int(gaps.argmax())} "
                f"({rows} in all): add {zero}--missing drop to leave such rows out."
            )
    if not keep.any():
        raise Invalid(f"{source.path.name} has no rows with data.")
    return keep


def kept(values: Floats, keep: Bools) -> Floats:
    return np.nan_to_num(values[keep], copy=False)


def kept_labels(labels: Labels, keep: Bools) -> Labels:
    """Without the names that only other rows had."""
    codes = labels.codes[keep]
    used = np.bincount(codes, minlength=len(labels.names)) > 0
    names = [name for name, present in zip(labels.names, used, strict=True) if present]
    return Labels(names, (np.cumsum(used, dtype=np.int32) - 1)[codes])


def _is_total(columns: Mapping[str, Column], row: int) -> bool:
    """A variant or an id may be called "total" too, but then it would be on other rows as well."""
    for column in columns.values():
        cell = column.cells[row]
        if str(cell.as_py()).strip(" :").casefold() in _TOTALS:
            return bool(column.cells.cast("string").index(cell.as_py()).as_py() == row)
    return False
