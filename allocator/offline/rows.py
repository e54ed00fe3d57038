"""The rows of the files that `analyze` is given, as one table of arrays."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline import exports
from allocator.offline.ids import Digests
from allocator.offline.labels import Labels, Selection
from allocator.offline.numbers import Numbers
from allocator.offline.request import Request
from allocator.offline.variants import control_first, natural, one_spelling

_MOST_CELLS = 5_000_000
_ISO_DATE = re.compile(r"\d{4}-\d\d")

Part = TypeVar("Part")


@dataclass(frozen=True)
class Rows:
    variants: Labels
    numbers: Mapping[str, Numbers]  # by column
    epochs: Labels | None = None
    segments: Labels | None = None
    reasons: Labels | None = None
    users: Digests | None = None  # may be None where each row has its own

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


def joined(parts: Sequence[Rows]) -> Rows:
    def join(pieces: list[Part | None], together: Callable[[list[Part]], Part]) -> Part | None:
        present = [piece for piece in pieces if piece is not None]
        return together(present) if present else None

    have_users = all(part.users is not None for part in parts)
    shared = [name for name in parts[0].numbers if all(name in part.numbers for part in parts)]
    return Rows(
        Labels.joined([part.variants for part in parts]),
        {name: np.concatenate([part.numbers[name] for part in parts]) for name in shared},
        join([part.epochs for part in parts], Labels.joined),
        join([part.segments for part in parts], Labels.joined),
        join([part.reasons for part in parts], Labels.joined),
        join([part.users for part in parts], np.concatenate) if have_users else None,
    )


def arranged(rows: Rows, request: Request, notes: list[str]) -> Rows:
    """With the control first, and the epochs in order. An export's names were never typed, so are exact."""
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
