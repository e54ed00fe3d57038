"""The verdict's part of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from allocator.stats.arrays import Bools
from allocator.stats.contest import holm
from allocator.stats.effects import Contrast, against_control
from allocator.stats.guardrails import Guard
from allocator.stats.metric_report import effects
from allocator.stats.plain import around, number
from allocator.stats.results import MetricResult, Verdict
from allocator.stats.summary import Concerns, Wait, summarise, withholding
from allocator.stats.sums import Evidence
from allocator.stats.verdict import Decision


def verdict_of(
    decision: Decision, guards: Sequence[Guard], contrasts: Mapping[str, Contrast], as_of: str | None
) -> Verdict:
    """`contrasts` has each metric's against the control."""
    evidence = decision.standing.evidence
    candidates = _candidates(decision)
    concerns = Concerns(
        harms=[
            (evidence.variants[at + 1], one.metric.key) for one in guards for at in np.flatnonzero(one.harmed)
        ],
        unproven=[one.metric.key for one in guards if np.any(candidates & ~one.healthy & ~one.harmed)],
        worse=_clearly_worse(evidence, contrasts, candidates),
        wait=_until_windows_close(decision, guards) if decision.status == "leading" else None,
    )
    verdict = Verdict(
        status=decision.status,
        winners=[evidence.variants[at] for at in decision.winners],
        beaten=[evidence.variants[at] for at in decision.beaten],
        unproven=list(concerns.unproven),
        worse=list(dict.fromkeys(metric for _, metric in concerns.worse)),
        users=int(decision.standing.sample.users.sum()),
        final_from=_later(as_of, concerns.wait.seconds) if as_of and concerns.wait else None,
        method="sequential" if evidence.timing is not None and evidence.plan is None else "fixed_horizon",
        summary=summarise(evidence, decision, concerns),
    )
    # A guardrail that cannot be read may hide harm, so it too keeps a treatment from winning.
    needed = [evidence.metrics[0], *(one.metric for one in guards if any(decision.winners))]
    withheld = next((metric for metric in needed if metric.withheld), None)
    if withheld is None or decision.status == "invalid":
        return verdict
    summary = withholding(evidence, withheld)
    return replace(verdict, status="invalid", winners=[], beaten=[], final_from=None, summary=summary)


def as_decided(primary: MetricResult, decision: Decision) -> MetricResult:
    """With the verdict's own intervals, and the effects among the users that it rests on."""
    standing = decision.standing
    own = [row.effect for row in primary.variants[1:]]
    if decision.is_partial or standing.evidence.plan:
        own = [*effects(standing.sample, against_control(standing.sample), standing.evidence.alpha)[0]]
    rows = primary.variants[:1]
    for at, (row, effect) in enumerate(zip(primary.variants[1:], own, strict=True)):
        if row.effect and effect:
            interval = around(standing.pairs.estimate[at], standing.radius[at])
            effect = replace(effect, verdict_interval=interval, verdict_p_value=number(standing.p_values[at]))
        rows.append(replace(row, effect=row.effect and effect))
    return replace(primary, variants=rows)


def _candidates(decision: Decision) -> Bools:
    """[treatment]: the winning ones, or else any that could be chosen."""
    standing = decision.standing
    return standing.left[1:] if any(decision.winners) else standing.evidence.active[1:]


def _clearly_worse(
    evidence: Evidence, contrasts: Mapping[str, Contrast], candidates: Bools
) -> list[tuple[str, str]]:
    others = [metric for metric in evidence.metrics[1:] if not metric.guardrail]
    if not others:
        return []
    p = np.array([contrasts[metric.key].sequential_p_value() for metric in others])
    is_behind = np.array([metric.sign * contrasts[metric.key].estimate < 0 for metric in others])
    worse = (evidence.alpha > holm(p.T).T) & is_behind & candidates
    return [(evidence.variants[treatment + 1], others[at].key) for at, treatment in np.argwhere(worse)]


def _until_windows_close(decision: Decision, guards: Sequence[Guard]) -> Wait | None:
    """Those that the lead rests on. None if no more will."""
    evidence = decision.standing.evidence
    cohorts = evidence.cohorts
    if cohorts is None or evidence.timing is None or evidence.timing.closed:
        return None
    metrics = [one.metric for one in guards if np.any(one.harmed & ~one.harmed_for_good)]
    waits = []
    for metric in metrics + [evidence.metrics[0]] * bool(decision.beaten):
        closed = cohorts.closed(metric)
        if not closed.all():
            age = cohorts.ages.min() if closed.any() else cohorts.ages.max()
            waits.append(Wait(metric.window + metric.coverage.lag - float(age), not closed.any()))
    return max(waits, default=None)


def _later(time: str, seconds: float) -> str:
    later = datetime.fromisoformat(time) + timedelta(seconds=seconds)
    return later.isoformat(timespec="milliseconds").replace("+00:00", "Z")
