"""Finding the column of users' ids when nobody named it, lest rows be taken for people or people for rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.offline.ids import NO_ID, Digests, first_rows, repeated
from allocator.offline.labels import NO_LABEL, Codes, as_text
from allocator.offline.tables import Table, fold
from allocator.offline.variants import MAX_VARIANTS

# The likeliest first.
_NAMES = (
    re.compile(r"user(pseudo)?(id|uuid|key|hash)?|uid"),
    re.compile(r"visitor|(visitor|customer|member|person|player|subscriber|anonymous|distinct)(id|uuid|key)"),
    re.compile(r"(client|cookie|device)id"),
)
_FRACTION = r"^-?\d{0,6}[.,]\d*[1-9]\d*$"
_LEAST_USERS = 20
_LEAST_ROWS = 100
# Repeats that could raise a variance by less than this get only a note.
_TOLERATED_INFLATION = 0.05


class _Sample(NamedTuple):
    """A column's first rows in each file, where they are not blank."""

    name: str
    values: Codes
    variants: Codes


def by_name(tables: Sequence[Table], used: Collection[str]) -> str | None:
    names = _unused(tables, used)
    likely = (
        name for pattern in _NAMES for name in names if pattern.fullmatch(re.sub(r"\W", "", fold(name)))
    )
    return next(likely, None)


def is_category(tables: Sequence[Table], name: str, variant: str | None) -> bool:
    """Such as new and returning, under the name "visitor": a few values, each in several variants."""
    for _, values, variants in _samples(tables, [name], variant):
        straying = np.unique(values[variants != variants[first_rows(values)][values]])
        return bool(values.max() < _LEAST_USERS and len(straying) > values.max() / 2)
    return False


def by_repeats(tables: Sequence[Table], used: Collection[str], variant: str | None) -> str | None:
    """Whatever its name, a column with many values that each come back, and nearly always in one variant."""
    for name, values, variants in _samples(tables, _unused(tables, used), variant):
        shares = np.bincount(variants) / len(variants)
        strays = np.count_nonzero(variants != variants[first_rows(values)][values])
        strays_by_chance = (len(values) - values.max() - 1) * (1 - shares @ shares)
        returning = np.count_nonzero(np.bincount(values) > 1)
        if min(returning, strays_by_chance) >= _LEAST_USERS and strays < strays_by_chance / 10:
            return name
    return None


def rows_look_like_users(
    tables: Sequence[Table], used: Collection[str], variant: str | None, rows: int
) -> bool:
    """For a file of counts. Days and countries come once in each variant, and users only once."""
    if (named := by_name(tables, used)) and not is_category(tables, named, variant):
        return True
    if rows < _LEAST_ROWS:
        return False
    samples = list(_samples(tables, _unused(tables, used), variant))
    return not samples or any(values.max() >= 0.9 * len(values) for _, values, _ in samples)


def repeats_matter(users: Digests, variants: Codes) -> bool:
    """Were a user's rows all alike, the variance would grow by the pairs of them over the rows."""
    # Only within a variant: each one's file may number its users from 1.
    in_variants = (users.astype(np.int64) * MAX_VARIANTS + variants)[users != NO_ID]
    _, extra_rows = np.unique(repeated(in_variants), return_counts=True)
    return bool(extra_rows @ (extra_rows + 1) > _TOLERATED_INFLATION * len(users))


def _unused(tables: Sequence[Table], used: Collection[str]) -> list[str]:
    def is_in_each_once(name: str) -> bool:
        return all(list(map(fold, table.names)).count(fold(name)) == 1 for table in tables)

    taken = {"", *map(fold, used)}
    return [name for name in tables[0].names if fold(name) not in taken and is_in_each_once(name)]


def _samples(tables: Sequence[Table], names: list[str], variant: str | None) -> Iterator[_Sample]:
    """Of those columns that could hold ids."""
    if not names:
        return
    heads = [_head(table, [*names, variant] if variant else names) for table in tables]
    if variant:
        variants = _codes(_text(heads, variant))
    else:
        variants = np.repeat(np.arange(len(heads), dtype=np.int32), [len(head[names[0]]) for head in heads])
    for name in names:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            text = _text(heads, name)
            filled = ~np.asarray(pc.is_in(text, pa.array(NO_LABEL)))
            if filled.any() and not pc.any(pc.match_substring_regex(text, _FRACTION)).as_py():
                yield _Sample(name, _codes(text.filter(filled)), variants[filled])


def _head(table: Table, names: list[str]) -> dict[str, pa.Array]:
    places = sorted(map(table.find, names))
    batch = next(table.batches(places))
    return {name: batch.column(places.index(table.find(name))) for name in names}


def _text(heads: list[dict[str, pa.Array]], name: str) -> pa.Array:
    return pa.concat_arrays([as_text(head[name]) for head in heads])


def _codes(text: pa.Array) -> Codes:
    return np.asarray(text.dictionary_encode().indices)
