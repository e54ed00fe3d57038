"""The verdict as a sentence that says what to do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allocator.stats.sums import Evidence, Metric
from allocator.stats.troubles import stoppage_of
from allocator.stats.values import cause_of
from allocator.stats.verdict import Decision, Standing
from allocator.stats.wording import amount, duration, figure, interval, names

MISMATCH = (
    "Do not act on this report: users did not arrive in the proportions that were served, "
    "so look for a fault in assignment or logging."
)


class Wait(NamedTuple):
    """Until windows close: the first, or if some have, all that are open now."""

    seconds: float
    is_for_the_first: bool


class Concerns(NamedTuple):
    """What the primary metric does not show. Pairs are a variant and a metric."""

    harms: Sequence[tuple[str, str]]  # to guardrails
    unproven: Sequence[str]  # guardrails
    worse: Sequence[tuple[str, str]]  # other metrics, on which a winner is clearly behind the control
    wait: Wait | None


def summarise(evidence: Evidence, decision: Decision, concerns: Concerns) -> str:
    if decision.status == "invalid":
        return MISMATCH
    harm = _harm(concerns.harms)
    if decision.status == "leading":
        sentence = _lead(evidence, decision, concerns, harm)
    elif decision.winners and not decision.beaten:
        sentence = f"{_action(evidence, decision.winners[0])}: {harm}"
    elif decision.winners:
        sentence = _win(evidence, decision, concerns)
    elif decision.status == "no_difference":
        sentence = _alike(evidence, decision, concerns)
    else:
        sentence = _undecided(evidence, decision)
    return f"{sentence}; {harm}." if harm and harm not in sentence else f"{sentence}."


def withholding(evidence: Evidence, metric: Metric) -> str:
    return f"Do not act on this report: {cause_of(metric, evidence.values[metric.key])}."


def _harm(harms: Sequence[tuple[str, str]]) -> str:
    if not harms:
        return ""
    variants, guardrails = (list(dict.fromkeys(keys)) for keys in zip(*harms, strict=True))
    verb = "harms" if len(variants) == 1 else "harm"
    return f"{names(variants)} {verb} the guardrail {names(guardrails)} and cannot win"


def _keys(evidence: Evidence, variants: Sequence[int]) -> str:
    return names([evidence.variants[at] for at in variants])


def _action(evidence: Evidence, winner: int) -> str:
    verbs = ("Go back to", "Keep") if evidence.phase == "holdback" else ("Keep", "Ship")
    if winner and evidence.phase == "live" and evidence.timing and evidence.timing.closed:
        return f"Choose {evidence.variants[winner]}"
    return f"{verbs[winner > 0]} {evidence.variants[winner]}"


def _doubts(evidence: Evidence, concerns: Concerns) -> str:
    doubts = []
    if concerns.unproven:
        doubts.append(f"harm to the guardrail {names(concerns.unproven)} is not ruled out")
    if concerns.worse:
        variants, metrics = (list(dict.fromkeys(keys)) for keys in zip(*concerns.worse, strict=True))
        verb = "is" if len(variants) == 1 else "are"
        doubts.append(
            f"{names(variants)} {verb} clearly worse than {evidence.variants[0]} on {names(metrics)}"
        )
    return ", and ".join(doubts)


def _win(evidence: Evidence, decision: Decision, concerns: Concerns) -> str:
    metric, winners = evidence.metrics[0].key, decision.winners
    doubts = _doubts(evidence, concerns) if any(winners) else ""
    if len(winners) > 1:
        verb = "is" if len(decision.beaten) == 1 else "are"
        sentence = (
            f"Drop {_keys(evidence, decision.beaten)}, which {verb} beaten on {metric}; "
            f"the data do not separate {_keys(evidence, winners)}"
        )
        return f"{sentence}, and {doubts}" if doubts else sentence
    size = _size(decision.standing, winners[0], decision.beaten[0])
    if doubts:
        advice = (
            "Weigh this before deciding" if concerns.worse or _has_ended(evidence) else "Wait before deciding"
        )
        return f"{advice}: {_keys(evidence, winners)} wins on {metric}{size}, but {doubts}"
    caution = (
        "" if decision.standing.is_last else ", though an estimate read at an early stop tends to be inflated"
    )
    return f"{_action(evidence, winners[0])}: it wins on {metric}{size}{caution}"


def _has_ended(evidence: Evidence) -> bool:
    return evidence.timing is None or evidence.timing.closed


def _lead(evidence: Evidence, decision: Decision, concerns: Concerns, harm: str) -> str:
    metric, winners, beaten = evidence.metrics[0].key, decision.winners, decision.beaten
    if not beaten:
        lead = f"{harm} so far"
    elif len(winners) == 1:
        size = _size(decision.standing, winners[0], beaten[0])
        lead = f"{_keys(evidence, winners)} is ahead on {metric}{size}"
    else:
        lead = f"{_keys(evidence, beaten)} {'is' if len(beaten) == 1 else 'are'} behind on {metric}"
    doubts = _doubts(evidence, concerns) if any(winners) else ""
    return _why_not_final(evidence, lead, concerns.wait) + (f". Also, {doubts}" if doubts else "")


def _why_not_final(evidence: Evidence, lead: str, wait: Wait | None) -> str:
    if stale := next((one for one in evidence.metrics if one.coverage.is_stale), None):
        return f"Wait before deciding: {lead}, but {stoppage_of(stale)}"
    if _has_ended(evidence):
        return (
            f"Treat this as a lead, not a win: {lead}, but the test ended before its windows did, "
            "which favours whichever acts sooner"
        )
    sentence = f"Wait before deciding: {lead}, but a final verdict rests on users whose windows have closed"
    if wait is None:
        return sentence
    if wait.is_for_the_first:
        return f"{sentence}, and the first close in {duration(wait.seconds)}"
    return f"{sentence}: those do not show it yet, and the rest close within {duration(wait.seconds)}"


def _alike(evidence: Evidence, decision: Decision, concerns: Concerns) -> str:
    standing, metric = decision.standing, evidence.metrics[0]
    pairs = standing.pairs
    left = (pairs.a == 0) & standing.left[pairs.b]
    ends = (pairs.estimate - standing.radius)[left].min(), (pairs.estimate + standing.radius)[left].max()
    found = (
        f"variant is within {evidence.margin:g}% of {evidence.variants[0]} on {metric.key} "
        f"({_interval(standing, *ends)})"
    )
    if doubts := _doubts(evidence, concerns):
        found = f"{found}, but {doubts}"
    if decision.beaten:
        return f"Drop {_keys(evidence, decision.beaten)}, and choose on other grounds: every other {found}"
    return f"Choose on other grounds: every {found}"


def _interval(standing: Standing, low: float, high: float) -> str:
    evidence = standing.evidence
    ends = interval(low, high, evidence.metrics[0].type, standing.sample.means)
    return f"{100 * (1 - evidence.alpha):g}% interval {ends}"


def _size(standing: Standing, winner: int, rival: int) -> str:
    """The interval is of the later variant less the earlier, as in the report's rows."""
    pairs, sample, evidence = standing.pairs, standing.sample, standing.evidence
    (at,) = np.flatnonzero((pairs.a == min(winner, rival)) & (pairs.b == max(winner, rival)))
    estimate, radius = float(pairs.estimate[at]), float(standing.radius[at])
    if np.isnan(estimate):
        return ""
    later, earlier = evidence.variants[pairs.b[at]], evidence.variants[pairs.a[at]]
    base = abs(sample.means[pairs.a[at]])
    relative = f" ({figure(100 * abs(estimate) / base, 2)}%)" if base else ""
    size = f"{amount(abs(estimate), evidence.metrics[0].type, sample.means)}{relative}"
    subject = "" if winner > rival else f"with {later} "
    ends = f" ({_interval(standing, estimate - radius, estimate + radius)})" if np.isfinite(radius) else ""
    return f", {subject}{size} {'above' if estimate > 0 else 'below'} {earlier}{ends}"


def _undecided(evidence: Evidence, decision: Decision) -> str:
    metric, standing, is_live = evidence.metrics[0].key, decision.standing, not _has_ended(evidence)
    if evidence.active.sum() < 2:
        return "There is nothing to compare: the experiment has one variant"
    if not evidence.cells.users.any():
        return "There is nothing to compare: no user has enrolled" + (" yet" if is_live else "")
    if stale := next((one for one in evidence.metrics if one.coverage.is_stale), None):
        return f"Wait before deciding: {stoppage_of(stale)}"
    found = f"no variant is clearly ahead on {metric}"
    if decision.beaten:
        verb = "is" if len(decision.beaten) == 1 else "are"
        found = (
            f"{_keys(evidence, decision.beaten)} {verb} beaten on {metric}, and the data do not separate "
            f"{_keys(evidence, np.flatnonzero(standing.left).tolist())}"
        )
    if evidence.plan and evidence.plan.share_met < 1:
        opening = "Keep collecting" if is_live else "No verdict"
        each = "a variant on average" if evidence.bandit else "a variant"
        share = np.floor(100 * evidence.plan.share_met)
        plan = f"the plan of {evidence.plan.users:,} users {each} is {share:.0f}% met"
        return f"{opening}: {found} so far, and {plan}"
    if is_live and not decision.is_final:
        return f"Keep collecting: {found} so far"
    if not standing.contested.any():
        lacking = f"a denominator for {metric}" if standing.sample.is_ratio else "users"
        return f"There is nothing to compare: no two variants have {lacking} in the same epoch"
    if decision.beaten:
        return f"The test is inconclusive: {found}"
    return (
        f"The test is inconclusive: {found}, and a difference of {evidence.margin:g}% is not ruled out, "
        f"so keep {evidence.variants[0]} or plan a larger test"
    )
