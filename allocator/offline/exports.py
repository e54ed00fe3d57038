"""What the service's own export tells beyond any other file."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from allocator.core.cells import Group
from allocator.core.errors import Invalid
from allocator.offline.labels import Codes, Labels
from allocator.offline.tables import Column, Table
from allocator.stats.results import Phase
from allocator.stats.sums import Bools

USER, REASON, EPOCH, PROPENSITY, ENROLLED_AT = "user_id", "reason", "epoch", "propensity", "enrolled_at"

_GROUPS = {"holdout": Group.HOLDOUT, "random": Group.RANDOM}
_PHASES: tuple[Phase, ...] = ("shadow", "holdback")


def is_export(table: Table) -> bool:
    return all(map(table.has, (REASON, EPOCH, PROPENSITY, ENROLLED_AT)))


def groups(reasons: Labels) -> Codes:
    return np.array([_GROUPS.get(name, Group.COMPARED) for name in reasons.names], np.int32)[reasons.codes]


def is_apart(reasons: Labels) -> Bools:
    """The holdout and the random bucket, which are not compared by epoch."""
    return reasons.among(*_GROUPS)


def phase(reasons: Labels) -> Phase:
    return next((name for name in _PHASES if name in reasons.names), "live")


def control(variants: Labels, reasons: Labels) -> str | None:
    """Those who are held out or back get the control."""
    held = reasons.among("holdout", "holdback")
    return variants.name_of(int(held.argmax())) if held.any() else None


def days(enrolled_at: Column) -> Column:
    """In UTC."""
    try:
        times = enrolled_at.cells.cast(pa.timestamp("us", "UTC"))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Invalid(
            f"--by day needs {enrolled_at.name!r} as the export wrote it, such as 2027-01-04T09:30:00Z."
        ) from error
    return replace(enrolled_at, cells=times.cast(pa.timestamp("us")).cast(pa.date32()))
