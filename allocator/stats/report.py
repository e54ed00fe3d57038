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
from allocator.stats.results import Method, MetricResult, Report, SampleRatio, Savings, Verdict
from allocator.stats.revenue import revenue_model
from allocator.stats.shadow import soundness
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.standings import saved_by_bandit
from allocator.stats.summary import summarise, withholding
from allocator.stats.sums import Evidence, Metric, Sample
from allocator.stats.values import notes_on
from allocator.stats.verdict import decide
from allocator.stats.wording import figure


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
    if evidence.phase == "shadow":
        sound, verdict = soundness(evidence, alarm)
    else:
        sound, verdict = None, _verdict(evidence, alarm, list(watched.values()))
    metrics, notes, savings = [], _notes(evidence, verdict), None
    for metric in evidence.metrics:
        sample, guard = evidence.cells.sample(metric), watched.get(metric.key)
        pairs = guard.effects if guard else against_control(sample)
        outlier = outlier_in(sample, evidence.amounts[metric.key]) if metric.key in evidence.amounts else None
        (result,) = metric_results(evidence, metric, sample, pairs)
        metrics.append(_with_cap(_completed(result, evidence, metric, guard), outlier, evidence.alpha))
        notes += _notes_on(evidence, metric, outlier)
        if evidence.bandit and metric is evidence.metrics[0] and not metric.kind.is_ratio:
            savings = _savings(evidence, sample, pairs)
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
        notes=[*notes_before, *notes, *notes_after],
        metrics=metrics,
    )


def _verdict(evidence: Evidence, alarm: bool, watched: list[Guard]) -> Verdict:
    harms = [
        (evidence.variants[at + 1], guard.metric.key)
        for guard in watched
        for at in np.flatnonzero(guard.harmed)
    ]
    harmful = {variant for variant, _ in harms}
    decision = decide(evidence, alarm, np.array([variant in harmful for variant in evidence.variants]))
    method: Method = "sequential" if decision.sequential else "fixed_horizon"
    # A guardrail that cannot be read may hide harm, so it too keeps a treatment from winning.
    needed = evidence.metrics[:1] + tuple(guard.metric for guard in watched if any(decision.winners))
    if withheld := next((metric for metric in needed if metric.withheld and not alarm), None):
        return Verdict("invalid", winners=[], method=method, summary=withholding(evidence, withheld))
    return Verdict(
        status=decision.status,
        winners=[evidence.variants[at] for at in decision.winners],
        method=method,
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


def _notes_on(evidence: Evidence, metric: Metric, outlier: Outlier | None) -> Iterator[str]:
    if metric.key in evidence.values:
        yield from notes_on(metric, evidence.values[metric.key])
    if metric.unbalanced:
        yield (
            f"The variants already differed on {metric.key} before enrolment, so its variance is not "
            "reduced. An earlier experiment with the same key or salt may have treated the same users."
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
