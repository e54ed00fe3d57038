"""The report on one phase of an experiment, or on a finished file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from allocator.stats.delays import open_windows
from allocator.stats.effects import Contrast, against_control
from allocator.stats.examine import examined
from allocator.stats.guardrails import Guard, guards
from allocator.stats.metric_report import effects, metric_results
from allocator.stats.outliers import Outlier, outlier_in
from allocator.stats.plain import around, number
from allocator.stats.results import MetricResult, Report, SampleRatio, Savings, Verdict
from allocator.stats.revenue import revenue_model
from allocator.stats.shadow import soundness
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.standings import saved_by_bandit
from allocator.stats.sums import Evidence, Metric, Sample
from allocator.stats.troubles import stoppage_of
from allocator.stats.values import notes_on
from allocator.stats.verdict import decide
from allocator.stats.verdict_report import as_decided, verdict_of
from allocator.stats.wording import duration, figure


def report(
    evidence: Evidence,
    experiment: str = "",
    as_of: str | None = None,
    *,
    notes_before: Sequence[str] = (),
    notes_after: Sequence[str] = (),
) -> Report:
    """The caller's notes go before and after those that the statistics give."""
    evidence = examined(evidence)
    srm = srm_p_value(evidence)
    alarm = srm < ALARM
    watched = {guard.metric.key: guard for guard in guards(evidence)}
    metrics, contrasts, notes, savings = [], {}, list[str](), None
    for metric in evidence.metrics:
        sample = evidence.cells.sample(metric)
        pairs = contrasts[metric.key] = against_control(sample)
        outlier = outlier_in(sample, evidence.amounts[metric.key]) if metric.key in evidence.amounts else None
        (result,) = metric_results(evidence, metric, sample, pairs)
        result = _completed(result, evidence, metric, watched.get(metric.key))
        metrics.append(_with_cap(result, outlier, evidence.alpha))
        notes += _notes_on(evidence, metric, outlier)
        if evidence.bandit and metric is evidence.metrics[0] and not metric.kind.is_ratio:
            savings = _savings(evidence, sample, pairs)
    if evidence.phase == "shadow":
        sound, verdict = soundness(evidence, alarm)
    else:
        decision = decide(evidence, alarm, list(watched.values()))
        sound, verdict = None, verdict_of(decision, list(watched.values()), contrasts, as_of)
        metrics[0] = as_decided(metrics[0], decision)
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
        bandit=savings,
        sound=sound,
        notes=[*notes_before, *_notes(evidence, verdict), *notes, *notes_after],
        metrics=metrics,
    )


def _notes(evidence: Evidence, verdict: Verdict) -> list[str]:
    notes, primary = [], evidence.metrics[0]
    if verdict.users < evidence.cells.sample(primary).users.sum():
        chosen = "planned users" if evidence.plan else "users"
        closed = " whose windows have closed" * (verdict.status in ("winner", "no_difference"))
        notes.append(
            f"The verdict, and the effects on {primary.key}, rest on the {verdict.users:,} {chosen}{closed}; "
            "the other figures count everyone."
        )
    if np.count_nonzero(evidence.cells.users.any(axis=1)) > 1:
        notes.append(
            "Effects are measured inside epochs, so they need not equal the differences of the means."
        )
    if evidence.interrupted:
        notes.append("A pause or a step down took a treatment from enrolled users, which dilutes its effect.")
    return notes


def _notes_on(evidence: Evidence, metric: Metric, outlier: Outlier | None) -> Iterator[str]:
    if metric.key in evidence.values:
        yield from notes_on(metric, evidence.values[metric.key])
    if evidence.timing and not metric.withheld and (lacking := _never_counted(evidence, metric)):
        yield f"No event has counted for {lacking}: `allocator events` shows which names and ids arrive."
    if metric.coverage.is_stale:
        yield f"After a silence of {duration(metric.coverage.silence)}, {stoppage_of(metric)}."
    if metric.unbalanced:
        yield (
            f"The variants already differed on {metric.key} before enrolment, so its variance is not "
            "reduced. Another experiment with the same salt may have treated the same users."
        )
    if outlier:
        capped = f"; beside the plain effect is that with a cap of {outlier.cap:,g}" if outlier.cap else ""
        yield (
            f"One unit in {evidence.variants[outlier.variant]}, with a total of {figure(outlier.total)}, "
            f"holds {outlier.share:.0%} of the variance of {metric.key}{capped}."
        )
    timing = evidence.timing
    if timing and (young := timing.users[timing.ages < metric.after].sum()):
        yield (
            f"{young:,.0f} of {timing.users.sum():,.0f} users enrolled too recently for {metric.key} to have "
            "begun counting, so its means and effects are smaller than those of full windows."
        )


def _never_counted(evidence: Evidence, metric: Metric) -> str | None:
    """A misspelt event or property would pass for a rate of zero. It is said once any others arrive."""
    counted = evidence.timing.delays if evidence.timing else {}
    if not any(delays.any() for delays in counted.values()) or metric.after:
        return None
    if metric.kind.is_ratio and not evidence.cells.sample(metric).per.any():
        return f"the denominator of {metric.key}"
    return None if counted[metric.key].any() else metric.key


def _savings(evidence: Evidence, sample: Sample, pairs: Contrast) -> Savings:
    saved, error = saved_by_bandit(evidence, sample, pairs)
    return Savings(number(saved), around(saved, special.ndtri(1 - evidence.alpha / 2) * error))


def _completed(result: MetricResult, evidence: Evidence, metric: Metric, guard: Guard | None) -> MetricResult:
    """With what is known only of the whole phase."""
    values = evidence.values.get(metric.key)
    variants = [
        replace(row, guardrail=guard.status(at - 1)) if guard and at and not row.removed else row
        for at, row in enumerate(result.variants)
    ]
    return replace(
        result,
        guardrail=guard.status(evidence.active[1:]) if guard else None,
        other_currency_events=values.other_currency if values else 0,
        open_windows=open_windows(evidence.timing, metric),
        variants=variants,
        model=revenue_model(evidence, metric) if metric.type == "value" and not metric.withheld else None,
    )


def _with_cap(result: MetricResult, outlier: Outlier | None, alpha: float) -> MetricResult:
    if outlier is None or outlier.capped is None:
        return result
    capped = [None, *effects(outlier.capped, against_control(outlier.capped), alpha)[0]]
    variants = [replace(row, capped_effect=one) for row, one in zip(result.variants, capped, strict=True)]
    return replace(result, capped_at=outlier.cap, variants=variants)
