"""A report split by a dimension, or by the day of enrolment."""

from dataclasses import replace

import numpy as np

from allocator.stats.effects import against_control
from allocator.stats.examine import examined
from allocator.stats.heterogeneity import SegmentEffects, heterogeneity, standing_out
from allocator.stats.metric_report import metric_results
from allocator.stats.plain import number
from allocator.stats.results import Fault, MetricResult, Report, Segment, SegmentedReport
from allocator.stats.sums import Evidence, SegmentCells, Values
from allocator.stats.values import fault_in


def split_report(report: Report, evidence: Evidence, by: str, segments: SegmentCells) -> SegmentedReport:
    """`report` is that on `evidence`, of which the segments are the parts."""
    evidence = examined(evidence)
    parts = replace(evidence, cells=segments.cells, holdout=segments.holdout, random=segments.random)
    sequential = evidence.timing is not None and not evidence.timing.closed
    results, marks, tests = [], {}, {}
    for metric in evidence.metrics:
        sample, events = segments.cells.sample(metric), segments.events.get(metric.key, ())
        pairs = against_control(sample)
        own = metric_results(parts, metric, sample, pairs)
        faults = [fault_in(metric, values) for values in events] or [None] * len(own)
        results.append(list(map(_with_values, own, events, faults)) if events else own)
        is_withheld = np.array([fault is not None for fault in faults], dtype=bool)
        # A day whose windows are open has shown only part of its effect.
        effects = SegmentEffects.of(pairs, sample.users.sum(axis=-2))
        effects = effects.without(is_withheld | (segments.ages < metric.window))
        tests[metric.key] = number(heterogeneity(effects))
        marks[metric.key] = standing_out(effects, evidence.alpha / len(evidence.metrics), sequential)

    notes = list(report.notes)
    if np.any(segments.ages < max(metric.window for metric in evidence.metrics)):
        notes.append("A day joins the test of whether the days differ once its users' windows have closed.")
    users = segments.cells.users.sum(axis=(-2, -1))
    return SegmentedReport(
        **vars(replace(report, notes=notes)),
        by=by,
        segments=[
            Segment(
                value=value,
                users=int(users[at]),
                stands_out=[key for key, marked in marks.items() if marked[at]],
                metrics=[of_metric[at] for of_metric in results],
            )
            for at, value in enumerate(segments.values)
        ],
        heterogeneity=tests,
    )


def _with_values(result: MetricResult, values: Values, fault: Fault | None) -> MetricResult:
    """A segment whose events have no values, or only another currency's, must not read as zero."""
    result = replace(result, other_currency_events=values.other_currency)
    if fault is None:
        return result
    blank = [
        replace(row, total=None, mean=None, interval=None, prob_best=None, effect=None)
        for row in result.variants
    ]
    return replace(result, withheld=result.withheld or fault, variants=blank)
