"""The files to read, and which of their rows are data. No blank cell is guessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.numbers import Decimal, Numbers, blanks
from allocator.offline.readers import open_table
from allocator.offline.tables import Column, Table
from allocator.offline.totals import Grouping, total_rows
from allocator.stats.arrays import Bools

_ROWS_NAMED = 5


@dataclass(frozen=True)
class Source:
    paths: Sequence[Path]
    encoding: str = "utf-8"
    decimal: Decimal | None = None
    missing: Literal["refuse", "zero", "drop"] = "refuse"
    sheet: str | None = None
    totals: Literal["drop", "keep"] = "drop"

    def open(self, expected: Sequence[str]) -> list[Table]:
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise Invalid("The same file is given twice.")
        return [open_table(path, expected, self.encoding, self.sheet) for path in self.paths]


def usable_rows(
    source: Source,
    columns: Mapping[str, Column],
    blank_keys: Mapping[str, Bools],
    amounts: Mapping[str, Numbers],
    grouping: Grouping,
    notes: list[str],
) -> Bools:
    """A blank among `amounts` may stand for 0, if the user says so; a blank key never can."""
    blank_cells = {name: blanks(values) for name, values in amounts.items()} | dict(blank_keys)
    first, *others = blank_cells.values()
    keep = ~(np.logical_and.reduce([first, *others]) if first.any() else first)
    table = next(iter(columns.values())).table
    if source.totals == "drop" and amounts and keep.any():
        totals = total_rows(columns, list(amounts.values()), grouping, keep)
        keep[totals] = False
        notes += [_totals_note(table, totals)] if totals else []
    for name, blank in blank_cells.items():
        if not blank.any() or not (gaps := blank & keep).any():
            continue
        rows = counted(int(gaps.sum()), "row")
        if source.missing == "drop":
            keep &= ~gaps
            notes.append(f"Left out {rows} of {table.path.name} with no value for {name}.")
        elif source.missing == "zero" and name not in blank_keys:
            notes.append(f"Counted {name} as 0 in {rows} of {table.path.name} with no value.")
        else:
            zero = "--missing zero to count it as 0, or " if name not in blank_keys else ""
            raise Invalid(
                f"Column {name!r} has no value in row {table.first_row + int(gaps.argmax())} of "
                f"{table.path.name} ({rows} in all): add {zero}--missing drop to leave such rows out."
            )
    if not keep.any():
        raise Invalid(f"{table.path.name} has no rows with data.")
    return keep


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _totals_note(table: Table, totals: list[int]) -> str:
    rows = ", ".join(str(table.first_row + row) for row in totals[:_ROWS_NAMED])
    if len(totals) == 1:
        return f"Row {rows} of {table.path.name} is a total, and was left out; --totals keep counts it."
    more = f" and {len(totals) - _ROWS_NAMED:,} more" if len(totals) > _ROWS_NAMED else ""
    return f"Rows {rows}{more} of {table.path.name} are totals, and were left out; --totals keep counts them."
