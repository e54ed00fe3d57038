"""The verdict as one sentence that says what to do."""

from collections.abc import Sequence

import numpy as np

from allocator.stats.sums import Evidence, Metric
from allocator.stats.values import cause_of
from allocator.stats.verdict import Decision
from allocator.stats.wording import amount, figure, names

MISMATCH = (
    "Do not act on this report: users did not arrive in the proportions that were served, "
    "so look for a fault in assignment or logging."
)


def summarise(evidence: Evidence, decision: Decision, harms: Sequence[tuple[str, str]]) -> str:
    """`harms` holds a variant and the guardrail that it harms."""
    if decision.status == "invalid":
        return MISMATCH
    harm = ""
    if harms:
        variants, guardrails = (list(dict.fromkeys(keys)) for keys in zip(*harms, strict=True))
        verb = "harms" if len(variants) == 1 else "harm"
        harm = f"{names(variants)} {verb} the guardrail {names(guardrails)} and cannot win"
    if decision.winners and not decision.beaten:
        return f"{_action(evidence, decision.winners[0])}: {harm}."
    if decision.winners:
        sentence = _ahead(evidence, decision)
    elif decision.status == "no_difference":
        sentence = (
            f"Choose on other grounds: every variant is within {evidence.margin:g}% of "
            f"{evidence.variants[0]} on {evidence.metrics[0].key}"
        )
    else:
        sentence = _undecided(evidence, decision)
    return f"{sentence}; {harm}." if harm else f"{sentence}."


def withholding(evidence: Evidence, metric: Metric) -> str:
    return f"Do not act on this report: {cause_of(metric, evidence.values[metric.key])}."


def _action(evidence: Evidence, winner: int) -> str:
    verbs = ("Go back to", "Keep") if evidence.phase == "holdback" else ("Keep", "Ship")
    if winner and evidence.phase == "live" and evidence.timing and evidence.timing.closed:
        return f"Choose {evidence.variants[winner]}"
    return f"{verbs[winner > 0]} {evidence.variants[winner]}"


def _ahead(evidence: Evidence, decision: Decision) -> str:
    metric = evidence.metrics[0].key
    winners = [evidence.variants[at] for at in decision.winners]
    beaten = [evidence.variants[at] for at in decision.beaten]
    winner = decision.winners[0]
    size = _size(evidence, decision, winner, 0 if 0 in decision.beaten else decision.beaten[0])
    verb = "is" if len(beaten) == 1 else "are"
    if decision.status == "leading":
        lead = f"{winners[0]} is ahead on {metric}{size}"
        lead = lead if len(winners) == 1 else f"{names(beaten)} {verb} behind on {metric}"
        if evidence.timing and evidence.timing.closed:
            return (
                f"Treat this as a lead, not a win: {lead}, but the test ended before its windows did, "
                "which favours whichever converts sooner"
            )
        return f"Wait before deciding: {lead}, but conversions may still be on their way"
    if len(winners) > 1:
        return (
            f"Drop {names(beaten)}, which {verb} beaten on {metric}; "
            f"the data do not separate {names(winners)}"
        )
    caution = ", though an estimate read at an early stop tends to be inflated" if decision.sequential else ""
    return f"{_action(evidence, winner)}: it wins on {metric}{size}{caution}"


def _size(evidence: Evidence, decision: Decision, winner: int, rival: int) -> str:
    pairs, sample = decision.pairs, decision.sample
    assert pairs is not None and sample is not None
    estimate = float(pairs.estimate[(pairs.a == min(winner, rival)) & (pairs.b == max(winner, rival))][0])
    if np.isnan(estimate):
        return ""
    estimate *= 1 if winner > rival else -1
    base = abs(sample.means[rival])
    relative = f" ({figure(100 * abs(estimate) / base, 2)}%)" if base else ""
    direction = "above" if estimate > 0 else "below"
    size = amount(abs(estimate), evidence.metrics[0].type, sample.means)
    return f", {size}{relative} {direction} {evidence.variants[rival]}"


def _undecided(evidence: Evidence, decision: Decision) -> str:
    metric, users = evidence.metrics[0].key, evidence.cells.users.sum(axis=0)
    live = evidence.timing is not None and not evidence.timing.closed
    if evidence.active.sum() < 2:
        return "There is nothing to compare: the experiment has one variant"
    if not users.any():
        return "There is nothing to compare: no user has enrolled" + (" yet" if live else "")
    if evidence.timing is not None and evidence.planned_users and evidence.horizon is None:
        # A bandit starves its losers, so its plan is met by the total.
        count = evidence.active.sum()
        planned, enrolled = evidence.planned_users, users[evidence.active].min()
        opening = "Keep collecting: the test is made once, at" if live else "No verdict: the plan was for"
        if evidence.bandit:
            return f"{opening} {planned * count:,} users in all, and there are {users.sum():,.0f}"
        return f"{opening} {planned:,} users a variant, and the smallest has {enrolled:,.0f}"
    if live and (decision.sequential or not decision.settled):
        return f"Keep collecting: no variant is clearly ahead on {metric} so far"
    if decision.pairs is None:
        return "There is nothing to compare: no two variants have users in the same epoch"
    return (
        f"The test is inconclusive: no variant is clearly ahead on {metric}, and a difference of "
        f"{evidence.margin:g}% is not ruled out, so keep {evidence.variants[0]} or plan a larger test"
    )
