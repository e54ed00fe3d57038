"""A spreadsheet's totals and subtotals. Their labels may be in any language, so they are told by their sums.

A row can be the sum of others by chance, so it must also be placed or labelled as a total would be.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.offline.labels import BLANK, Labels
from allocator.offline.numbers import Numbers
from allocator.offline.tables import Column
from allocator.offline.variants import CONTROLS
from allocator.stats.arrays import Bools, Floats, Ints

_WORDS = ("total", "totals", "grand total", "sum")
# Not a letter, a number or a date, as in A, v2 or 2027-01-04.
_WORDLIKE = re.compile(r"\D*([a-z]{2}|[^\W\da-z_])\D*")
_MOST_TOTALS = 10_000
_LEAST_ADDENDS = 2
# A few users' small numbers often add up by chance, as 1, 2 and 3 do.
_LEAST_USERS = 5
# A sheet saves fractions as it shows them, rounded.
_SHOWN_ROUNDING = 1e-3
_NONE: Ints = np.zeros(0, dtype=np.intp)


@dataclass(frozen=True)
class Grouping:
    """What a file's rows may have been subtotalled by."""

    variants: Labels | None = None
    epochs: Labels | None = None
    has_counts: bool = False  # a row stands for many users


def total_rows(
    columns: Mapping[str, Column], amounts: Sequence[Numbers], grouping: Grouping, has_data: Bools
) -> list[int]:
    found = set(_summing_rows(amounts, grouping, has_data)) if all(map(_may_have_totals, amounts)) else set()
    last = len(has_data) - 1 - int(has_data[::-1].argmax())
    if any(_says_total(column, last) for column in columns.values()):
        found.add(last)
    if grouping.epochs and (said := list(filter(_is_total_word, grouping.epochs.names))):
        found.update(np.flatnonzero(grouping.epochs.among(*said)).tolist())
    return sorted(found)


def _may_have_totals(values: Numbers) -> bool:
    """Spares large files the search: one of their totals would be a large part of the column's sum."""
    largest = max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values)))
    whole = np.nansum(values) if values.dtype.kind == "f" else values.sum()
    return not largest * _MOST_TOTALS < abs(whole)


def _summing_rows(amounts: Sequence[Numbers], grouping: Grouping, has_data: Bools) -> list[int]:
    values = np.nan_to_num(np.column_stack(amounts).astype(float))
    rows = np.flatnonzero(has_data & values.any(axis=1))
    tolerance = np.where((values % 1).any(axis=0), _SHOWN_ROUNDING, 0)
    everyone = Labels.all_alike("", len(values))
    variants = grouping.variants or everyone
    least = _LEAST_ADDENDS if grouping.has_counts else _LEAST_USERS

    def by_variant(rows: Ints) -> Ints:
        found = _sums_of_groups(values[rows], variants.codes[rows], tolerance, least)
        if not grouping.has_counts:
            return found if _at_an_end(found, variants.codes[rows]) else _NONE
        return found if not grouping.epochs or _labelled_apart(grouping.epochs, rows, found) else _NONE

    def across_variants(rows: Ints, groups: Labels) -> Ints:
        found = _sums_of_groups(values[rows], groups.codes[rows], tolerance, _LEAST_ADDENDS)
        return found if _labelled_apart(variants, rows, found) else _NONE

    def as_a_variant(rows: Ints) -> Ints:
        """Subtotals by a column that was not named."""
        codes, groups = np.unique(variants.codes[rows], return_inverse=True)
        whole = _sums_of_groups(_added(values[rows], groups), np.zeros_like(codes), tolerance, _LEAST_ADDENDS)
        found = np.flatnonzero(np.isin(groups, whole))
        return found if _labelled_apart(variants, rows, found) else _NONE

    def in_runs(rows: Ints) -> Ints:
        below = _sums_of_runs(values[rows], tolerance, least)
        return below if len(below) else len(rows) - 1 - _sums_of_runs(values[rows[::-1]], tolerance, least)

    # Subtotals go first, for then the grand total is the sum of what is left.
    left = np.delete(rows, by_variant(rows))
    if grouping.epochs:
        left = np.delete(left, across_variants(left, grouping.epochs))
    left = np.delete(left, in_runs(left))
    left = np.delete(left, across_variants(left, everyone))
    if grouping.has_counts:
        left = np.delete(left, as_a_variant(left))
    return list(map(int, np.setdiff1d(rows, left, assume_unique=True)))


def _sums_of_groups(values: Floats, codes: Numbers, tolerance: Floats, least: int) -> Ints:
    """The row of each group that is the sum of its others; none, unless every large group has one."""
    groups = codes - BLANK
    sizes = np.bincount(groups)
    matching = np.flatnonzero(_equal(values, _added(values, groups)[groups] - values, tolerance))
    by_group = dict(zip(groups[matching].tolist(), matching.tolist(), strict=True))
    large = set(np.flatnonzero(sizes > least).tolist())
    return np.array(list(by_group.values())) if large and large <= by_group.keys() else _NONE


def _sums_of_runs(values: Floats, tolerance: Floats, least: int) -> Ints:
    """The rows that each close a run with its sum; none, unless runs fill the file but for a grand total."""
    above = np.cumsum(values, axis=0) - values
    found: list[int] = []
    start = 0
    while len(values) - start > 1:
        first = start + least
        closing = _equal(values[first:], above[first:] - above[start], tolerance)
        if not closing.any():
            return _NONE
        found.append(first + int(closing.argmax()))
        start = found[-1] + 1
    return np.array(found) if len(found) > 1 else _NONE


def _added(values: Floats, groups: Numbers) -> Floats:
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def _equal(values: Floats, sums: Floats, tolerance: Floats) -> Bools:
    return np.asarray((np.abs(values - sums) <= tolerance * np.abs(values)).all(axis=1))


def _at_an_end(found: Ints, groups: Numbers) -> bool:
    return all(row in np.flatnonzero(groups == groups[row])[[0, -1]] for row in found)


def _labelled_apart(labels: Labels, rows: Ints, found: Ints) -> bool:
    """Whether the found rows, and no others, have one label that could be a word for a total."""
    codes = labels.codes[rows]
    if not len(found) or set(np.flatnonzero(codes == codes[found[0]])) != set(found):
        return False
    name = labels.name_of(rows[found[0]]).casefold()
    return not name or (bool(_WORDLIKE.fullmatch(name)) and name not in CONTROLS)


def _says_total(column: Column, row: int) -> bool:
    """Such a row may hold averages. A variant or an id that is called "total" would be on other rows too."""
    cell = column.cells[row].as_py()
    if not (isinstance(cell, str) and _is_total_word(cell)):
        return False
    return bool(pc.index(column.cells.cast(pa.string()), cell).as_py() == row)


def _is_total_word(cell: str) -> bool:
    return cell.strip(" :").casefold() in _WORDS
