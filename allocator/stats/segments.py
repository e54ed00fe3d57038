"""A report split by a dimension, or by the day of enrolment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.core.columns import DAY
from allocator.stats import results
from allocator.stats.arrays import Floats
from allocator.stats.contest import holm
from allocator.stats.effects import against_control
from allocator.stats.examine import examined
from allocator.stats.heterogeneity import SegmentEffects, against_the_rest, heterogeneity
from allocator.stats.metric_report import metric_result
from allocator.stats.plain import number
from allocator.stats.results import MetricResult, Report, SegmentedReport
from allocator.stats.sums import Evidence, Metric, Segment

NO_VALUE, OTHER = "(none)", "other"


class _Split(NamedTuple):
    """One metric, by segment."""

    results: list[MetricResult]
    heterogeneity: float
    against_the_rest: Floats  # [segment, treatment]


def split_report(report: Report, evidence: Evidence, by: str, segments: Sequence[Segment]) -> SegmentedReport:
    """`report` is that on `evidence`, of which the segments are the parts."""
    evidence, segments = examined(evidence), _in_order(by, segments)
    if not segments:
        untested = {metric.key: None for metric in evidence.metrics}
        return SegmentedReport(**vars(report), by=by, segments=[], heterogeneity={**untested})
    splits = {metric.key: _split(evidence, metric, segments) for metric in evidence.metrics}
    p = np.array([split.against_the_rest for split in splits.values()])
    differs = (holm(p.ravel()).reshape(p.shape) < evidence.alpha).any(axis=-1)
    differs &= np.array([[split.heterogeneity < evidence.alpha] for split in splits.values()])
    parts = [
        results.Segment(
            value=segment.value,
            users=int(segment.cells.users.sum()),
            stands_out=[key for key, marks in zip(splits, differs, strict=True) if marks[at]],
            metrics=[split.results[at] for split in splits.values()],
        )
        for at, segment in enumerate(segments)
    ]
    return SegmentedReport(
        **vars(replace(report, notes=[*report.notes, *_notes(evidence, segments)])),
        by=by,
        segments=parts,
        heterogeneity={key: number(split.heterogeneity) for key, split in splits.items()},
    )


def _in_order(by: str, segments: Sequence[Segment]) -> list[Segment]:
    if by == DAY:
        return sorted(segments, key=lambda one: one.value)
    return sorted(
        segments, key=lambda one: (one.value in (OTHER, NO_VALUE), -one.cells.users.sum(), one.value)
    )


def _split(evidence: Evidence, metric: Metric, segments: Sequence[Segment]) -> _Split:
    rows, contrasts, users = [], [], []
    for segment in segments:
        own = replace(evidence, cells=segment.cells, holdout=segment.holdout, random=segment.random)
        sample = segment.cells.sample(metric)
        contrasts.append(against_control(sample))
        rows.append(metric_result(own, metric, sample, contrasts[-1]))
        users.append(sample.users.sum(axis=0))
    effects = SegmentEffects.of(contrasts, np.array(users))
    # A day whose windows are open has shown only part of its effect.
    is_open = np.array([[segment.age < metric.window] for segment in segments])
    effects = replace(effects, variance=np.where(is_open, np.nan, effects.variance))
    sequential = evidence.timing is not None and not evidence.timing.closed
    return _Split(_adjusted(rows), heterogeneity(effects), against_the_rest(effects, sequential))


def _adjusted(rows: list[MetricResult]) -> list[MetricResult]:
    """With Holm's correction over every segment's treatments."""
    p = np.array(
        [[one.effect.p_value if one.effect else None for one in row.variants] for row in rows], dtype=float
    )
    return [
        replace(
            row,
            variants=[
                replace(one, effect=one.effect and replace(one.effect, adjusted_p_value=number(adjusted)))
                for one, adjusted in zip(row.variants, of_row, strict=True)
            ],
        )
        for row, of_row in zip(rows, holm(p.ravel()).reshape(p.shape), strict=True)
    ]


def _notes(evidence: Evidence, segments: Sequence[Segment]) -> list[str]:
    if any(segment.age < metric.window for segment in segments for metric in evidence.metrics):
        return ["A day joins the test of whether the days differ only once its users' windows have closed."]
    return []
