"""A metric's baseline, from a file of past users."""

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline import exports
from allocator.offline.per_user import read_units
from allocator.offline.request import Request
from allocator.offline.source import Source
from allocator.stats.baseline import Baseline, Totals, measure


def read_baseline(source: Source, request: Request, notes: list[str]) -> Baseline:
    """Of the request's one metric, read as `analyze` would. Any variants are taken together."""
    reading = read_units(source, source.open(request.columns), request, notes)
    units = reading.units
    if column := reading.unmerged_users or (exports.USER if units.users is not None else None):
        raise Invalid(
            f"Values of {column!r} repeat, and a test is sized in users: add --user {column} to merge each "
            "one's rows."
        )
    rows = units.rows
    if rows.reasons:
        rows = rows.take(~exports.is_apart(rows.reasons))
    (metric,) = units.metrics
    total, per, before, per_before = (
        None if values is None else np.asarray(values, float) for values in metric.totals(rows.numbers)
    )
    assert total is not None
    return measure(Totals(total, per), None if before is None else Totals(before, per_before))
