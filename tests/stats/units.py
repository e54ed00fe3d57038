"""Reports on units that are given one by one, through the SQL that counts them."""

import numpy as np

from allocator.core.cells import Group
from allocator.counting.cells import UnitColumns, UnitTotals, count_cells
from allocator.stats.layout import Layout
from allocator.stats.outliers import largest_amounts
from allocator.stats.report import report
from allocator.stats.segments import split_report
from allocator.stats.sums import Evidence, Metric


def evidence_on(kind, slots, totals, goal="higher", guardrail=False, tolerance=0.0, **columns):
    metrics = (Metric("m", kind, goal, guardrail, tolerance=tolerance),)
    totals = UnitTotals(*(one if one is None else np.asarray(one, float) for one in totals))
    counts = count_cells(UnitColumns(slots, [totals], **columns))
    epochs = range(int(np.max(columns.get("epochs", 0))) + 1)
    layout = Layout(counts, metrics, range(slots.max() + 1), epochs)
    evidence = Evidence(
        tuple("abcdef"[: slots.max() + 1]),
        metrics,
        layout.compared(),
        holdout=layout.apart(Group.HOLDOUT),
        holdout_comparable=True,
        amounts={"m": largest_amounts(slots, totals.total, totals.per)},
    )
    return evidence, layout


def report_on(kind, slots, *totals, **more):
    evidence, layout = evidence_on(kind, slots, totals, **more)
    whole = report(evidence)
    if segments := more.get("segments"):
        return split_report(whole, evidence, segments.dimension, layout.segments(segments.dimension))
    return whole


def effect_in(found, variant=1):
    return found.metrics[0].variants[variant].effect


def error_of(effect):
    """On many units."""
    return (effect.interval[1] - effect.estimate) / 1.959964
