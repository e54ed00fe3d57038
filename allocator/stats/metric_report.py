"""One metric's part of a report."""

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


def metric_result(evidence: Evidence, metric: Metric, sample: Sample, pairs: Contrast) -> MetricResult:
    """What follows from the cells alone, which is all that a segment has."""
    chances = chance_of_best(metric, sample, pairs, evidence.active)
    against = [None, *effects(sample, pairs, evidence.alpha)]
    variants = [
        VariantResult(
            key=key,
            **vars(row),
            prob_best=number(chances[at]),
            effect=None if metric.withheld else against[at],
            capped_effect=None,
            guardrail=None,
            removed=key in evidence.removed,
        )
        for at, (key, row) in enumerate(zip(evidence.variants, _rows(sample, evidence.alpha), strict=True))
    ]
    joint = omnibus(sample)
    return MetricResult(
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
            statistic=number(joint.statistic),
            p_value=number(joint.p_value),
        ),
        variants=variants,
        groups=Groups(_holdout(evidence, metric), _random(evidence, metric)),
        model=None,
    )


def effects(sample: Sample, pairs: Contrast, alpha: float) -> list[Effect]:
    p = p_values(sample, pairs)
    relative = ratio(pairs.estimate, abs(sample.means[0]))
    adjusted, sequential = holm(p), pairs.sequential_p_value()
    half_width, radius = pairs.half_width(alpha), pairs.radius(alpha)
    reduction = np.zeros_like(p)
    if sample.has_covariate:
        unadjusted = against_control(sample.without_covariate())
        reduction = np.fmax(1 - ratio(pairs.variance, unadjusted.variance), 0.0)
    return [
        Effect(
            estimate=number(estimate),
            relative=number(relative[at]),
            interval=around(estimate, half_width[at]),
            p_value=number(p[at]),
            adjusted_p_value=number(adjusted[at]),
            sequential_interval=around(estimate, radius[at]),
            sequential_p_value=number(sequential[at]),
            variance_reduction=round(float(reduction[at]), 9),
        )
        for at, estimate in enumerate(pairs.estimate)
    ]


def _rows(sample: Sample, alpha: float) -> list[Counts]:
    pooled = sample.without_covariate().pooled()
    columns = (pooled.users[0], pooled.nonzero[0], pooled.total[0], pooled.per[0], pooled.means)
    return [
        Counts(
            users=int(users),
            conversions=int(nonzero),
            total=int(total) if sample.binary else number(total),
            per=number(per) if sample.is_ratio else None,
            mean=number(mean),
            interval=span(low, high),
        )
        for users, nonzero, total, per, mean, low, high in zip(
            *columns, *mean_interval(pooled, alpha), strict=True
        )
    ]


def _nobody(metric: Metric) -> Counts:
    return Counts(
        users=0, conversions=0, total=0, per=0 if metric.kind.is_ratio else None, mean=None, interval=None
    )


def _holdout(evidence: Evidence, metric: Metric) -> Holdout:
    """Its effect is the holdout less everyone compared: negative where the experiment raised the metric.

    It takes no covariate, since a holdout that is shared with earlier experiments was already set apart.
    """
    if evidence.holdout is None:
        return Holdout(**vars(_nobody(metric)), effect=None)
    held, effect = evidence.holdout.as_one(metric), None
    if evidence.holdout_comparable and held.users.any() and not metric.withheld:
        rest = evidence.cells.as_one(metric)
        if rest.users.any():
            both = _side_by_side(rest, held)
            effect = effects(both, against_control(both), evidence.alpha)[0]
    return Holdout(**vars(_rows(held, evidence.alpha)[0]), effect=effect)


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


def _random(evidence: Evidence, metric: Metric) -> RandomBucket:
    if evidence.random is None:
        return RandomBucket(**vars(_nobody(metric)), variants=[])
    sample = evidence.random.sample(metric)
    rows = zip(evidence.variants, _rows(sample, evidence.alpha), strict=True)
    variants = [VariantCounts(key, **vars(row)) for key, row in rows] if sample.users.any() else []
    return RandomBucket(**vars(_rows(evidence.random.as_one(metric), evidence.alpha)[0]), variants=variants)
