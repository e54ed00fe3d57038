"""One metric's part of a report. Cells may have a first axis of segments, so each function gives a list."""

import numpy as np

from allocator.stats.arrays import Floats, ratio
from allocator.stats.contest import holm, omnibus
from allocator.stats.effects import Contrast, against_control, p_values
from allocator.stats.intervals import mean_interval
from allocator.stats.moments import Moments
from allocator.stats.plain import around, number, span
from allocator.stats.results import (
    Counts,
    Effect,
    Groups,
    Holdout,
    MetricResult,
    Omnibus,
    RandomBucket,
    VariantCounts,
    VariantResult,
)
from allocator.stats.standings import chance_of_best
from allocator.stats.sums import Evidence, Metric, Sample


def metric_results(evidence: Evidence, metric: Metric, sample: Sample, pairs: Contrast) -> list[MetricResult]:
    """What follows from the cells alone, which is all that a segment has."""
    joint = omnibus(sample)
    statistics, joint_p = np.atleast_1d(joint.statistic, joint.p_value)
    chances = np.atleast_2d(chance_of_best(metric, sample, pairs, evidence.active))
    rows, against = _rows(sample, evidence.alpha), effects(sample, pairs, evidence.alpha)
    holdouts, randoms = _holdouts(evidence, metric, len(rows)), _randoms(evidence, metric, len(rows))
    return [
        MetricResult(
            key=metric.key,
            type=metric.type,
            goal=metric.goal,
            guardrail=None,
            withheld=metric.withheld,
            other_currency_events=0,
            capped_at=None,
            open_windows=None,
            omnibus=Omnibus(
                test="chi_square" if sample.binary else "anova",
                statistic=number(statistics[segment]),
                p_value=number(joint_p[segment]),
            ),
            variants=[
                VariantResult(
                    key=key,
                    **vars(rows[segment][at]),
                    prob_best=number(chances[segment, at]),
                    effect=against[segment][at - 1] if at and not metric.withheld else None,
                    capped_effect=None,
                    guardrail=None,
                    removed=key in evidence.removed,
                )
                for at, key in enumerate(evidence.variants)
            ],
            groups=Groups(holdouts[segment], randoms[segment]),
            model=None,
        )
        for segment in range(len(rows))
    ]


def effects(sample: Sample, pairs: Contrast, alpha: float) -> list[list[Effect]]:
    """By segment and treatment. Holm's correction is over them all."""
    p = p_values(sample, pairs)
    reduction = np.zeros_like(p)
    if sample.has_covariate:
        unadjusted = against_control(sample.without_covariate())
        reduction = np.fmax(1 - ratio(pairs.variance, unadjusted.variance), 0.0).round(9)
    columns = _by_segment(
        pairs.estimate,
        ratio(pairs.estimate, np.abs(sample.means[..., :1])),
        pairs.half_width(alpha),
        p,
        holm(p.ravel()).reshape(p.shape),
        pairs.radius(alpha),
        pairs.sequential_p_value(),
        reduction,
    )
    return [
        [
            Effect(
                estimate=number(estimate),
                relative=number(relative),
                interval=around(estimate, half_width),
                p_value=number(one_look),
                adjusted_p_value=number(adjusted),
                sequential_interval=around(estimate, radius),
                sequential_p_value=number(sequential),
                verdict_interval=None,
                verdict_p_value=None,
                variance_reduction=removed,
            )
            for estimate, relative, half_width, one_look, adjusted, radius, sequential, removed in segment
        ]
        for segment in columns
    ]


def _by_segment(*columns: Floats) -> list[list[list[float]]]:
    """[segment][variant or treatment][column]"""
    table: list[list[list[float]]] = np.stack([np.atleast_2d(one) for one in columns], axis=-1).tolist()
    return table


def _rows(sample: Sample, alpha: float) -> list[list[Counts]]:
    pooled = sample.without_covariate().pooled()
    sums = (cells[..., 0, :] for cells in (pooled.users, pooled.nonzero, pooled.total, pooled.per))
    return [
        [
            Counts(
                users=int(users),
                conversions=int(nonzero),
                total=int(total) if sample.binary else number(total),
                per=number(per) if sample.is_ratio else None,
                mean=number(mean),
                interval=span(low, high),
            )
            for users, nonzero, total, per, mean, low, high in segment
        ]
        for segment in _by_segment(*sums, pooled.means, *mean_interval(pooled, alpha))
    ]


def _nobody(metric: Metric) -> Counts:
    per = 0 if metric.kind.is_ratio else None
    return Counts(users=0, conversions=0, total=0, per=per, mean=None, interval=None)


def _holdouts(evidence: Evidence, metric: Metric, segments: int) -> list[Holdout]:
    """The effect is the holdout less everyone compared: negative where the experiment raised the metric.

    It takes no covariate, since a holdout that is shared with earlier experiments was already set apart.
    """
    if evidence.holdout is None:
        return [Holdout(**vars(_nobody(metric)), effect=None)] * segments
    both = _side_by_side(evidence.cells.as_one(metric), evidence.holdout.as_one(metric))
    is_comparable = evidence.holdout_comparable and not metric.withheld
    return [
        Holdout(**vars(held), effect=effect if is_comparable and rest.users and held.users else None)
        for (rest, held), (effect,) in zip(
            _rows(both, evidence.alpha), effects(both, against_control(both), evidence.alpha), strict=True
        )
    ]


def _side_by_side(one: Sample, other: Sample) -> Sample:
    def joined(first: Floats, second: Floats) -> Floats:
        return np.concatenate([first, second], axis=-1)

    moments = None
    if (first := one.moments) and (second := other.moments):
        moments = Moments(
            first.is_ratio,
            joined(first.nonzero, second.nonzero),
            joined(first.sums, second.sums),
            joined(first.products, second.products),
        )
    return Sample(
        joined(one.users, other.users),
        joined(one.nonzero, other.nonzero),
        joined(one.total, other.total),
        joined(one.squares, other.squares),
        one.binary,
        moments,
        one.repeats and other.repeats and one.repeats.beside(other.repeats),
    )


def _randoms(evidence: Evidence, metric: Metric, segments: int) -> list[RandomBucket]:
    if evidence.random is None:
        return [RandomBucket(**vars(_nobody(metric)), variants=[])] * segments
    together = _rows(evidence.random.as_one(metric), evidence.alpha)
    buckets = []
    for (whole,), rows in zip(together, _rows(evidence.random.sample(metric), evidence.alpha), strict=True):
        variants = [VariantCounts(key, **vars(row)) for key, row in zip(evidence.variants, rows, strict=True)]
        buckets.append(RandomBucket(**vars(whole), variants=variants if whole.users else []))
    return buckets
