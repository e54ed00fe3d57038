"""From many rows for a user to one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.ids import copies, first_rows, row_digests
from allocator.offline.labels import Codes
from allocator.offline.numbers import Numbers, zero_filled
from allocator.offline.parsing import Origin
from allocator.offline.request import Request
from allocator.offline.rows import Rows
from allocator.offline.source import counted
from allocator.stats.arrays import ROUNDING, Bools, Floats


def identical_rows(origins: Sequence[Origin]) -> Bools:
    """Those that equal an earlier one in every column, whether or not it is analysed."""
    return copies(np.concatenate([row_digests(table)[keep] for table, keep in origins]))


def mixed_rows(
    rows: Rows, users: Codes, origins: Sequence[Origin], request: Request, notes: list[str]
) -> Bools:
    """The rows of users who are in several variants."""
    variants = rows.variants
    first = first_rows(users)
    strays = variants.codes != variants.codes[first][users]
    is_mixed = np.zeros(int(users.max()) + 1, dtype=bool)
    is_mixed[users[strays]] = True
    count = int(is_mixed.sum())
    if count and request.mixed_users == "refuse":
        row = int(strays.argmax())
        raise Invalid(
            f"User {_cell(origins, request.user or '', row)!r} is in two variants, "
            f"{variants.name_of(first[users[row]])!r} and {variants.name_of(row)!r} (users in more than one: "
            f"{count:,}); add --mixed-users drop to leave such users out."
        )
    if is_mixed.all():
        raise Invalid("Every user is in more than one variant, so none is left: check --user.")
    if count:
        notes.append(f"Left out {counted(count, 'user')} ({is_mixed.mean():.2%}) in more than one variant.")
    return is_mixed[users]


def merged(rows: Rows, users: Codes, covariates: Collection[str], notes: list[str]) -> Rows:
    """A user has the sum of their rows, and the segment of their first row in their first epoch."""
    first = _enrolling_rows(users, rows.epochs.codes) if rows.epochs else first_rows(users)
    totals: dict[str, Numbers] = {}
    users = users.astype(np.intp)  # or else each sum would make its own such copy
    for name, values in rows.numbers.items():
        once = _once_for_each(values, users) if name in covariates else None
        totals[name] = _sums(zero_filled(values), users) if once is None else once
        if once is not None:
            notes.append(f"{name} is the same on all of a user's rows, so it was counted once for each user.")
        elif name in covariates:
            notes.append(f"{name} differs between a user's rows, so they were added up.")
    return replace(replace(rows, numbers={}, users=None).take(first), numbers=totals)


def _once_for_each(values: Numbers, users: Codes) -> Floats | None:
    """A covariate that is only repeated, blanks aside. Added up, it would grow with the user's rows, and the
    treatment can change how many those are."""
    given = ~np.isnan(values)
    of_user = np.zeros(int(users.max()) + 1)
    of_user[users[given]] = values[given]
    return of_user if np.array_equal(of_user[users[given]], values[given]) else None


def renumbered(users: Codes, keep: Bools) -> Codes:
    """Those of the kept rows, without gaps."""
    kept = users[keep]
    return np.cumsum(np.bincount(kept) > 0, dtype=np.int32)[kept] - 1


def _enrolling_rows(users: Codes, epochs: Codes) -> Codes:
    earliest = np.full(int(users.max()) + 1, epochs.max())
    np.minimum.at(earliest, users, epochs)
    candidates = np.flatnonzero(epochs == earliest[users]).astype(np.int32)
    return candidates[first_rows(users[candidates])]


def _sums(values: Numbers, users: Codes) -> Floats:
    """Refunds of 0.1 and 0.2 cancel a purchase of 0.3."""
    sums = np.bincount(users, values).astype(float, copy=False)
    if values.dtype.kind == "f" and values.min() < 0:
        rounding = max(ROUNDING, float(np.finfo(values.dtype).eps))
        sums[np.abs(sums) <= rounding * np.bincount(users, np.abs(values))] = 0
    return sums


def _cell(origins: Sequence[Origin], column: str, row: int) -> str:
    for table, keep in origins:
        if row < (count := int(keep.sum())):
            return str(table.read([column])[column].cells[int(np.flatnonzero(keep)[row])].as_py())
        row -= count
    raise IndexError(row)
