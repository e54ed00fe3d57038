"""The rows of the files that `analyze` is given, as one table of arrays."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from allocator.core.columns import DAY
from allocator.core.errors import Invalid
from allocator.offline import exports
from allocator.offline.ids import NO_ID, Digests, id_digests
from allocator.offline.labels import BLANK, Labels, Selection, labels
from allocator.offline.numbers import Numbers, numbers, refuse_cells, zero_filled
from allocator.offline.request import Request
from allocator.offline.source import Source, usable_rows
from allocator.offline.tables import Column, Table
from allocator.offline.totals import Grouping
from allocator.offline.variants import control_first, named_by_file, natural, one_spelling
from allocator.stats.arrays import Bools

NO_SEGMENT = "(none)"

_MOST_CELLS = 5_000_000
_ISO_DATE = re.compile(r"\d{4}-\d\d")

Part = TypeVar("Part")


@dataclass(frozen=True)
class Wanted:
    """The columns to read, beside the request's variant, epoch and segment."""

    amounts: Sequence[str]  # a blank is an error, or as `--missing` says
    optional: Sequence[str] = ()  # a blank stays NaN
    guessed: Collection[str] = ()  # of those, the ones that nobody asked for, which need not be numbers
    counts: Collection[str] = ()
    denominators: Collection[str] = ()
    user: str | None = None
    is_export: bool = False


@dataclass(frozen=True)
class Rows:
    variants: Labels
    numbers: Mapping[str, Numbers]  # by column
    epochs: Labels | None = None
    segments: Labels | None = None
    reasons: Labels | None = None
    users: Digests | None = None

    def __len__(self) -> int:
        return len(self.variants.codes)

    def take(self, rows: Selection) -> "Rows":
        """The variants and epochs keep their numbers."""
        return Rows(
            replace(self.variants, codes=self.variants.codes[rows]),
            {name: values[rows] for name, values in self.numbers.items()},
            self.epochs and replace(self.epochs, codes=self.epochs.codes[rows]),
            self.segments and self.segments.take(rows),
            self.reasons and self.reasons.take(rows),
            None if self.users is None else self.users[rows],
        )


class Origin(NamedTuple):
    """A file, and which of its rows were kept."""

    table: Table
    keep: Bools


def read_rows(
    source: Source, tables: Sequence[Table], request: Request, wanted: Wanted, notes: list[str]
) -> tuple[Rows, list[Origin]]:
    """The control is the first variant, and the epochs are in order of time."""
    names = named_by_file(source.paths) if request.variant is None else [""] * len(tables)
    parts, origins = [], []
    for table, name in zip(tables, names, strict=True):
        rows, keep = _read_file(source, table, name, request, wanted, notes)
        parts.append(rows)
        origins.append(Origin(table, keep))
    return _arranged(parts[0] if len(parts) == 1 else _joined(parts), request, notes), origins


def _read_file(
    source: Source, table: Table, variant: str, request: Request, wanted: Wanted, notes: list[str]
) -> tuple[Rows, Bools]:
    is_by_day = wanted.is_export and request.by == DAY
    segment = exports.ENROLLED_AT if is_by_day else request.by
    reason = exports.REASON if wanted.is_export else None
    keys = [name for name in (request.variant, request.epoch, reason) if name]
    labelled = [*keys, segment] if segment and not is_by_day else keys
    named = [*keys, segment, *wanted.amounts, *wanted.optional, wanted.user]
    columns = table.read([name for name in named if name], labels=labelled)

    found = {name: labels(columns[name]) for name in keys}
    if reason and request.epoch:
        found[request.epoch] = _with_every_epoch(found[request.epoch], found[reason])
    blank_keys = {name: key.codes == BLANK for name, key in found.items()}
    users = id_digests(columns[wanted.user], is_only_file=len(source.paths) == 1) if wanted.user else None
    if request.user and users is not None:
        blank_keys[request.user] = users == NO_ID
    values = _read_numbers(source, columns, wanted)
    amounts = {name: values[name] for name in wanted.amounts}

    variants, epochs = found.get(request.variant or ""), found.get(request.epoch or "")
    grouping = Grouping(variants, epochs, has_counts=bool(request.users))
    keep = usable_rows(source, columns, blank_keys, amounts, grouping, notes)
    if request.users and request.conversions:
        _check_conversions(
            columns[request.conversions], amounts[request.conversions], amounts[request.users], keep, variants
        )

    segments = None
    if segment:
        segments = labels(exports.days(columns[segment]) if is_by_day else columns[segment]).filled(
            NO_SEGMENT
        )
    rows = Rows(
        variants or Labels.all_alike(variant, len(keep)),
        values | {name: zero_filled(amount) for name, amount in amounts.items()},
        epochs,
        segments,
        found.get(reason or ""),
        users,
    )
    if keep.all():
        return rows, keep
    return replace(
        rows.take(keep), variants=rows.variants.take(keep), epochs=epochs and epochs.take(keep)
    ), keep


def _with_every_epoch(epochs: Labels, reasons: Labels) -> Labels:
    """The holdout and the random bucket need none, so they join the first."""
    names = epochs.names or ["0"]
    return Labels(names, np.where(exports.is_apart(reasons) & (epochs.codes == BLANK), 0, epochs.codes))


def _read_numbers(source: Source, columns: Mapping[str, Column], wanted: Wanted) -> dict[str, Numbers]:
    values = {}
    for name in dict.fromkeys([*wanted.amounts, *wanted.optional]):
        try:
            values[name] = numbers(columns[name], source.decimal, whole=name in wanted.counts)
        except Invalid:
            if name not in wanted.guessed:
                raise
        if name in wanted.denominators:
            refuse_cells(columns[name], values[name] < 0, "is negative, and so cannot be divided by")
    return values


def _check_conversions(
    column: Column, conversions: Numbers, users: Numbers, keep: Bools, variants: Labels | None
) -> None:
    excess = keep & (conversions > zero_filled(users))
    whom = repr(variants.name_of(int(excess.argmax()))) if variants else "it"
    refuse_cells(column, excess, f"gives {whom} more conversions than users")


def _joined(parts: Sequence[Rows]) -> Rows:
    def join(pieces: list[Part | None], together: Callable[[list[Part]], Part]) -> Part | None:
        present = [piece for piece in pieces if piece is not None]
        return together(present) if present else None

    shared = [name for name in parts[0].numbers if all(name in part.numbers for part in parts)]
    return Rows(
        Labels.joined([part.variants for part in parts]),
        {name: np.concatenate([part.numbers[name] for part in parts]) for name in shared},
        join([part.epochs for part in parts], Labels.joined),
        join([part.segments for part in parts], Labels.joined),
        join([part.reasons for part in parts], Labels.joined),
        join([part.users for part in parts], np.concatenate),
    )


def _arranged(rows: Rows, request: Request, notes: list[str]) -> Rows:
    """An export's names were never typed, so they are taken exactly."""
    control = request.control
    if rows.reasons:
        control = control or exports.control(rows.variants, rows.reasons)
    else:
        rows = replace(
            rows,
            variants=one_spelling(rows.variants, notes),
            epochs=rows.epochs and one_spelling(rows.epochs, notes),
            segments=rows.segments and one_spelling(rows.segments, notes),
        )
    is_shuffled = bool(request.variant and not request.users)
    variants = control_first(rows.variants, request.variant, control, is_shuffled, notes)
    if rows.epochs and len(rows.epochs.names) * len(variants.names) > _MOST_CELLS:
        raise Invalid(
            f"Column {request.epoch!r} has {len(rows.epochs.names):,} different values, but an epoch is a "
            "stretch with fixed weights, such as a day: check --epoch."
        )
    return replace(rows, variants=variants, epochs=rows.epochs and _in_order(rows.epochs))


def _in_order(epochs: Labels) -> Labels:
    """By value where they are whole numbers or ISO dates, and else as they appear."""
    if all(name.isdecimal() or _ISO_DATE.match(name) for name in epochs.names):
        return epochs.renamed(epochs.names, order=sorted(epochs.names, key=natural))
    return epochs
