"""What the service's own export tells beyond any other file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from allocator.core.cells import Group
from allocator.core.errors import Invalid
from allocator.offline.labels import Codes, Labels
from allocator.offline.numbers import Numbers, blanks
from allocator.offline.tables import Column, Table
from allocator.stats.arrays import Bools
from allocator.stats.results import Phase
from allocator.stats.sums import Metric

USER, REASON, EPOCH, PROPENSITY, ENROLLED_AT = "user_id", "reason", "epoch", "propensity", "enrolled_at"

_GROUPS = {"holdout": Group.HOLDOUT, "random": Group.RANDOM}
_PHASES: tuple[Phase, ...] = ("shadow", "holdback")
_MOST_EPOCHS = 1_000_000


class Coverage(NamedTuple):
    """Which units each metric covers. One that was added late is blank for those who enrolled before."""

    metrics: list[Metric]  # those that are blank for everyone are withheld
    ranks: Codes | None  # each unit's place in time: the number of late metrics that cover it
    least_ranks: dict[int, int]  # by the position of each late metric
    notes: list[str]


def is_export(table: Table) -> bool:
    return all(map(table.has, (REASON, EPOCH, PROPENSITY, ENROLLED_AT)))


def groups(reasons: Labels) -> Codes:
    return np.array([_GROUPS.get(name, Group.COMPARED) for name in reasons.names], np.int8)[reasons.codes]


def is_apart(reasons: Labels) -> Bools:
    """The holdout and the random bucket, which are not compared by epoch."""
    return reasons.among(*_GROUPS)


def phase(reasons: Labels) -> Phase:
    return next((name for name in _PHASES if name in reasons.names), "live")


def control(variants: Labels, reasons: Labels) -> str | None:
    """Those who are held out or back get the control."""
    held = reasons.among("holdout", "holdback")
    return variants.name_of(int(held.argmax())) if held.any() else None


def bandit_epochs(epochs: Labels, reasons: Labels) -> list[int] | None:
    """The service's own numbers, by which it merges a bandit's epochs within a segment."""
    are_numbers = all(name.isdecimal() and int(name) < _MOST_EPOCHS for name in epochs.names)
    return list(map(int, epochs.names)) if are_numbers and "bandit" in reasons.names else None


def coverage(totals: Sequence[Numbers], metrics: Sequence[Metric]) -> Coverage:
    checked, late, notes = list(metrics), {}, []
    for position, (metric, values) in enumerate(zip(metrics, totals, strict=True)):
        covered = ~blanks(values)
        if not covered.any():
            cause = f"{metric.key} is blank in the export, since the live report withholds it, and says why"
            if position == 0 or metric.guardrail:
                raise Invalid(f"{cause}: no verdict can rest on it.")
            checked[position] = replace(metric, type="value", withheld="missing_values")
            notes.append(f"{cause}.")
        elif not covered.all():
            late[position] = covered
            notes.append(f"{metric.key} covers only the {covered.sum():,} rows in which it is not blank.")
    if not late:
        return Coverage(checked, None, {}, notes)
    ranks: Codes = np.array(list(late.values())).sum(axis=0, dtype=np.int32)
    least_ranks = {position: int(ranks[covered].min()) for position, covered in late.items()}
    if any((ranks[~late[position]] >= least).any() for position, least in least_ranks.items()):
        raise Invalid("The export has blanks that the service did not write: add --missing zero or drop.")
    return Coverage(checked, ranks, least_ranks, notes)


def days(enrolled_at: Column) -> Column:
    """In UTC."""
    try:
        times = enrolled_at.cells.cast(pa.timestamp("us", "UTC"))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Invalid(
            f"--by day needs {enrolled_at.name!r} as the export wrote it, such as 2027-01-04T09:30:00Z."
        ) from error
    return replace(enrolled_at, cells=times.cast(pa.timestamp("us")).cast(pa.date32()))
