"""The report on one phase of an experiment, or on a finished file."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from allocator.stats.contest import holm, omnibus
from allocator.stats.delays import open_windows
from allocator.stats.effects import Contrast, against_control, p_values
from allocator.stats.guardrails import Guard, guards
from allocator.stats.intervals import mean_interval
from allocator.stats.plain import around, number, span
from allocator.stats.results import (
    Counts,
    Effect,
    Groups,
    Holdout,
    MetricResult,
    Omnibus,
    RandomBucket,
    Report,
    SampleRatio,
    Savings,
    VariantCounts,
    VariantResult,
    Verdict,
)
from allocator.stats.revenue import revenue_model
from allocator.stats.shadow import soundness
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.standings import chance_of_best, saved_by_bandit
from allocator.stats.summary import summarise
from allocator.stats.sums import Cells, Evidence, Metric, Sample, ratio
from allocator.stats.verdict import decide


def report(
    evidence: Evidence,
    experiment: str = "",
    as_of: str | None = None,
    *,
    notes_before: Sequence[str] = (),
    notes_after: Sequence[str] = (),
) -> Report:
    """The caller's notes go before and after those that the statistics give."""
    srm = srm_p_value(evidence)
    alarm = srm < ALARM
    watched = {guard.metric.key: guard for guard in guards(evidence)}
    if evidence.phase == "shadow":
        sound, verdict = soundness(evidence, alarm)
    else:
        sound, verdict = None, _verdict(evidence, alarm, list(watched.values()))
    effects = {
        m.key: watched[m.key].effects if m.guardrail else against_control(evidence.cells.sample(m))
        for m in evidence.metrics
    }
    unchecked = evidence.weights is None and evidence.timing is None
    return Report(
        experiment=experiment,
        phase=evidence.phase,
        as_of=as_of,
        verdict=verdict,
        srm=None if unchecked else SampleRatio(number(srm), alarm),
        alpha=evidence.alpha,
        users=int(evidence.cells.users.sum()),
        epochs=int(np.count_nonzero(evidence.cells.users.any(axis=1))),
        open_windows=open_windows(evidence.timing, evidence.metrics[0]),
        interrupted=evidence.interrupted,
        bandit=_savings(evidence, effects[evidence.metrics[0].key]) if evidence.bandit else None,
        sound=sound,
        notes=[*notes_before, *_notes(evidence, verdict), *notes_after],
        metrics=[_metric(evidence, m, effects[m.key], watched.get(m.key)) for m in evidence.metrics],
    )


def _verdict(evidence: Evidence, alarm: bool, watched: list[Guard]) -> Verdict:
    harms = [
        (evidence.variants[at + 1], guard.metric.key)
        for guard in watched
        for at in np.flatnonzero(guard.harmed)
    ]
    harmful = {variant for variant, _ in harms}
    decision = decide(evidence, alarm, np.array([variant in harmful for variant in evidence.variants]))
    return Verdict(
        status=decision.status,
        winners=[evidence.variants[at] for at in decision.winners],
        method="sequential" if decision.sequential else "fixed_horizon",
        summary=summarise(evidence, decision, harms),
    )


def _notes(evidence: Evidence, verdict: Verdict) -> list[str]:
    notes = []
    if verdict.method == "sequential" and verdict.winners:
        notes.append(
            "An effect read at an early stop tends to be inflated: quote its sequential interval too."
        )
    if evidence.horizon is not None and evidence.phase != "shadow":
        planned = evidence.horizon.cells.users.sum()
        notes.append(
            f"The verdict rests on the planned sample of {planned:,.0f} users; the rows count everyone."
        )
    if np.count_nonzero(evidence.cells.users.any(axis=1)) > 1:
        notes.append(
            "Effects are measured inside epochs, so they need not equal the differences of the means."
        )
    if evidence.interrupted:
        notes.append("A pause or a step down took a treatment from enrolled users, which dilutes its effect.")
    return notes


def _savings(evidence: Evidence, effects: Contrast) -> Savings:
    sample = evidence.cells.sample(evidence.metrics[0])
    saved, error = saved_by_bandit(evidence, sample, effects)
    return Savings(number(saved), around(saved, special.ndtri(1 - evidence.alpha / 2) * error))


def _metric(evidence: Evidence, metric: Metric, pairs: Contrast, guard: Guard | None) -> MetricResult:
    sample = evidence.cells.sample(metric)
    chances = chance_of_best(metric, sample, pairs, evidence.active)
    effects = [None, *_effects(sample, pairs, evidence.alpha)]
    variants = [
        VariantResult(
            key=key,
            **vars(row),
            prob_best=number(chances[at]),
            effect=effects[at],
            capped_effect=None,
            guardrail=guard.status(at - 1) if guard and at and key not in evidence.removed else None,
            removed=key in evidence.removed,
        )
        for at, (key, row) in enumerate(zip(evidence.variants, _rows(sample, evidence.alpha), strict=True))
    ]
    joint = omnibus(sample)
    return MetricResult(
        key=metric.key,
        type=metric.type,
        goal=metric.goal,
        guardrail=guard.status(evidence.active[1:]) if guard else None,
        withheld=None,
        other_currency_events=0,
        capped_at=None,
        open_windows=open_windows(evidence.timing, metric),
        omnibus=Omnibus(
            test="chi_square" if sample.binary else "anova",
            statistic=number(joint.statistic),
            p_value=number(joint.p_value),
        ),
        variants=variants,
        groups=Groups(_holdout(evidence, metric, sample), _random(evidence, metric)),
        model=None if sample.binary else revenue_model(evidence, metric),
    )


def _rows(sample: Sample, alpha: float) -> list[Counts]:
    pooled = sample.pooled()
    columns = (
        pooled.users[0],
        pooled.nonzero[0],
        pooled.total[0],
        pooled.means,
        *mean_interval(pooled, alpha),
    )
    return [
        Counts(
            users=int(users),
            conversions=int(nonzero),
            total=int(total) if sample.binary else number(total),
            per=None,
            mean=number(mean),
            interval=span(low, high),
        )
        for users, nonzero, total, mean, low, high in zip(*columns, strict=True)
    ]


def _effects(sample: Sample, pairs: Contrast, alpha: float) -> list[Effect]:
    p = p_values(sample, pairs)
    relative = ratio(pairs.estimate, abs(sample.means[0]))
    adjusted, sequential = holm(p), pairs.sequential_p_value()
    half_width, radius = pairs.half_width(alpha), pairs.radius(alpha)
    return [
        Effect(
            estimate=number(estimate),
            relative=number(relative[at]),
            interval=around(estimate, half_width[at]),
            p_value=number(p[at]),
            adjusted_p_value=number(adjusted[at]),
            sequential_interval=around(estimate, radius[at]),
            sequential_p_value=number(sequential[at]),
            variance_reduction=0.0,
        )
        for at, estimate in enumerate(pairs.estimate)
    ]


def _group(evidence: Evidence, cells: Cells | None, metric: Metric) -> Sample:
    if cells is not None:
        return cells.sample(metric)
    nobody = np.zeros((1, len(evidence.variants)))
    return Sample(nobody, nobody, nobody, nobody, binary=metric.type == "conversion")


def _as_one(sample: Sample) -> Sample:
    return sample.map(lambda cells: cells.sum(keepdims=True))


def _holdout(evidence: Evidence, metric: Metric, compared: Sample) -> Holdout:
    """Its effect is the holdout less everyone compared: negative where the experiment raised the metric."""
    held, rest = _as_one(_group(evidence, evidence.holdout, metric)), _as_one(compared)
    effect = None
    if evidence.holdout_comparable and held.users.any() and rest.users.any():
        both = Sample(
            np.hstack([rest.users, held.users]),
            np.hstack([rest.nonzero, held.nonzero]),
            np.hstack([rest.total, held.total]),
            np.hstack([rest.squares, held.squares]),
            held.binary,
        )
        effect = _effects(both, against_control(both), evidence.alpha)[0]
    return Holdout(**vars(_rows(held, evidence.alpha)[0]), effect=effect)


def _random(evidence: Evidence, metric: Metric) -> RandomBucket:
    sample = _group(evidence, evidence.random, metric)
    rows = zip(evidence.variants, _rows(sample, evidence.alpha), strict=True)
    variants = [VariantCounts(key, **vars(row)) for key, row in rows] if sample.users.any() else []
    return RandomBucket(**vars(_rows(_as_one(sample), evidence.alpha)[0]), variants=variants)
