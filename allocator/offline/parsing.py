"""From the cells of each file to its rows."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from allocator.core.columns import DAY
from allocator.core.errors import Invalid
from allocator.offline import exports
from allocator.offline.ids import NO_ID, Digests, id_digests, repeated
from allocator.offline.labels import BLANK, Labels, labels
from allocator.offline.numbers import Numbers, numbers, refuse_cells, zero_filled
from allocator.offline.request import Request
from allocator.offline.rows import Rows, arranged, joined
from allocator.offline.source import Source, usable_rows
from allocator.offline.tables import Column, Table
from allocator.offline.totals import Grouping
from allocator.offline.variants import named_by_file
from allocator.stats.arrays import Bools
from allocator.stats.layout import NO_VALUE


@dataclass(frozen=True)
class Wanted:
    """The columns to read, beside the request's variant, epoch and segment."""

    amounts: Sequence[str]  # a blank is an error, or as `--missing` says
    optional: Sequence[str] = ()  # a blank stays NaN
    guessed: Collection[str] = ()  # nobody asked for these, so they are passed over if they make no sense
    counts: Collection[str] = ()
    denominators: Collection[str] = ()
    user: str | None = None
    is_export: bool = False


class Origin(NamedTuple):
    """A file, and which of its rows were kept."""

    table: Table
    keep: Bools


class _Cells(NamedTuple):
    columns: dict[str, Column]
    labels: dict[str, Labels]
    numbers: dict[str, Numbers]
    users: Digests | None


def read_rows(
    source: Source, tables: Sequence[Table], request: Request, wanted: Wanted, notes: list[str]
) -> tuple[Rows, list[Origin]]:
    names = named_by_file(source.paths) if request.variant is None else [""] * len(tables)
    parts, origins = [], []
    for table, name in zip(tables, names, strict=True):
        rows, keep = _read_file(source, table, name, request, wanted, notes)
        parts.append(rows)
        origins.append(Origin(table, keep))
    return arranged(parts[0] if len(parts) == 1 else joined(parts), request, notes), origins


def _read_file(
    source: Source, table: Table, variant: str, request: Request, wanted: Wanted, notes: list[str]
) -> tuple[Rows, Bools]:
    is_by_day = wanted.is_export and request.by == DAY
    segment = exports.ENROLLED_AT if is_by_day else request.by
    reason = exports.REASON if wanted.is_export else None
    keys = [name for name in (request.variant, request.epoch, reason) if name]
    columns, found, values, users = _read_cells(source, table, keys, segment, wanted)
    if reason and request.epoch:
        found[request.epoch] = _with_every_epoch(found[request.epoch], found[reason])
    blank_keys = {name: key.codes == BLANK for name, key in found.items()}
    if request.user and users is not None:
        blank_keys[request.user] = users == NO_ID
    amounts = {name: values[name] for name in wanted.amounts}
    variants, epochs = found.get(request.variant or ""), found.get(request.epoch or "")
    grouping = Grouping(variants, epochs, has_counts=bool(request.users))
    keep = usable_rows(source, columns, blank_keys, amounts, grouping, notes)
    if request.users and request.conversions:
        excess = keep & (amounts[request.conversions] > zero_filled(amounts[request.users]))
        whom = repr(variants.name_of(int(excess.argmax()))) if variants else "it"
        refuse_cells(columns[request.conversions], excess, f"gives {whom} more conversions than users")

    segments = None
    if segment:
        segments = labels(exports.days(columns[segment]) if is_by_day else columns[segment])
    rows = Rows(
        variants or Labels.all_alike(variant, len(keep)),
        values | {name: zero_filled(amount) for name, amount in amounts.items()},
        epochs,
        segments and segments.filled(NO_VALUE),
        found.get(reason or ""),
        users,
    )
    if keep.all():
        return rows, keep
    kept = replace(rows.take(keep), variants=rows.variants.take(keep), epochs=epochs and epochs.take(keep))
    return kept, keep


def _read_cells(source: Source, table: Table, keys: list[str], segment: str | None, wanted: Wanted) -> _Cells:
    numeric = list(dict.fromkeys([*wanted.amounts, *wanted.optional]))
    labelled = [*keys, segment] if segment else keys
    dictionaries = [name for name in labelled if name != exports.ENROLLED_AT]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        users = None
        if wanted.user and table.is_columnar:
            # Ids may take more memory than all the rest, so they are digested as they are read.
            users = threads.submit(_users, source, wanted, table.pieces(wanted.user))
        held = [wanted.user] if wanted.user and not users else []
        columns = table.read([*labelled, *numeric, *held], labels=dictionaries)
        for name in held:
            users = threads.submit(_users, source, wanted, iter([columns[name].cells]))
        parsed = threads.map(lambda name: _numbers(columns[name], name, source, wanted), numeric)
        found = {name: labels(columns[name]) for name in keys}
        values = {name: own for name, own in zip(numeric, parsed, strict=True) if own is not None}
        return _Cells(columns, found, values, users.result() if users else None)


def _users(source: Source, wanted: Wanted, pieces: Iterator[pa.ChunkedArray]) -> Digests | None:
    """None if there is nothing to merge or to refuse."""
    is_only_file = len(source.paths) == 1
    try:
        users = id_digests(wanted.user or "", pieces, is_only_file=is_only_file)
    except Invalid:
        if wanted.user in wanted.guessed:
            return None
        raise
    are_distinct = is_only_file and not len(repeated(users)) and users.min(initial=0) != NO_ID
    return None if are_distinct else users


def _numbers(column: Column, name: str, source: Source, wanted: Wanted) -> Numbers | None:
    try:
        values = numbers(column, source.decimal, whole=name in wanted.counts)
    except Invalid:
        if name in wanted.guessed:
            return None
        raise
    if name in wanted.denominators:
        refuse_cells(column, values < 0, "is negative, and so cannot be divided by")
    return values


def _with_every_epoch(epochs: Labels, reasons: Labels) -> Labels:
    """The holdout and the random bucket need none, so they join the first."""
    names = epochs.names or ["0"]
    return Labels(names, np.where(exports.is_apart(reasons) & (epochs.codes == BLANK), 0, epochs.codes))
