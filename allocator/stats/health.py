"""Whether an experiment may go on, and whether its ramp may step up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from allocator.stats.arrays import Bools
from allocator.stats.examine import examined
from allocator.stats.guardrails import Guard, guards
from allocator.stats.harm import REAL_HARM
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.sums import Evidence
from allocator.stats.troubles import Trouble, troubles_in
from allocator.stats.wording import amount

MIN_USERS = 100


@dataclass(frozen=True)
class Harm:
    metric: str
    variant: str
    events: int  # the pair's guardrail events so far
    age: float  # seconds since the fewest users who show it began to enrol; infinite for all of them
    sentence: str


@dataclass(frozen=True)
class Health:
    srm_alarm: bool
    harmed: tuple[Harm, ...]
    troubles: tuple[Trouble, ...]
    is_silent: bool  # some metric's events are overdue
    waiting_for: tuple[str, ...]  # each completes "waiting for ..."; empty when a ramp may step


def health(evidence: Evidence) -> Health:
    evidence = examined(evidence)
    alarm = srm_p_value(evidence) < ALARM
    # In the zero bucket everyone is served the control, so nothing can do harm.
    watched = [] if evidence.phase == "shadow" else guards(evidence)
    harmed = tuple(harm for guard in watched for harm in _harms(evidence, guard))
    stage = _stage(evidence)
    waiting = ["the sample-ratio alarm to clear"] if alarm else []
    waiting += [f"a decision on {harm.variant}, which harms {harm.metric}" for harm in harmed]
    waiting += [
        f"events of {one.key} to come again" for one in evidence.metrics if not one.coverage.is_expected
    ]
    waiting += _missing_users(evidence, stage)
    waiting += [phrase for guard in watched for phrase in _missing_proof(evidence, guard, stage)]
    is_silent = any(metric.coverage.silence for metric in evidence.metrics)
    return Health(alarm, harmed, tuple(troubles_in(evidence)), is_silent, tuple(waiting))


def _harms(evidence: Evidence, guard: Guard) -> Iterator[Harm]:
    metric = guard.metric
    direction = "higher" if metric.goal == "lower" else "lower"
    for at, found in sorted(guard.findings.items()):
        variant = evidence.variants[at + 1]
        size = amount(abs(found.difference), metric.type, evidence.cells.sample(metric).means)
        latest = "" if found.is_of_everyone else "the latest "
        sentence = (
            f"{variant} harms the guardrail {metric.key}: it is {size} {direction} than in "
            f"{evidence.variants[0]}, on {latest}{found.events:,} events."
        )
        yield Harm(metric.key, variant, int(guard.loss.pairs.events[at]), found.age, sentence)


def _stage(evidence: Evidence) -> Bools | None:
    """A ramp's present stage earns its own step: its cohorts. None where everyone is judged."""
    if evidence.cohorts is None or evidence.stage_age is None:
        return None
    return evidence.cohorts.ages <= max(evidence.stage_age, 0.0)


def _missing_users(evidence: Evidence, stage: Bools | None) -> Iterator[str]:
    cells = (
        evidence.cohorts.cells.users[stage]
        if evidence.cohorts and stage is not None
        else evidence.cells.users
    )
    users = cells.sum(axis=0)
    for at in np.flatnonzero(evidence.drawn & (users < MIN_USERS)):
        yield f"{MIN_USERS} users in {evidence.variants[at]} ({users[at]:.0f} so far)"


def _missing_proof(evidence: Evidence, guard: Guard, stage: Bools | None) -> Iterator[str]:
    metric = guard.metric
    if metric.withheld:
        yield f"values that can be added up in the guardrail {metric.key}"
        return
    loss, wanted = guard.loss_among(stage), metric.tolerance + 100 * REAL_HARM
    most = loss.upper_percent(evidence.alpha)
    for at in np.flatnonzero(evidence.drawn[1:] & ~loss.is_ruled_out(evidence.alpha) & ~guard.harmed):
        so_far = f"{most[at]:,.0f}% is still possible" if np.isfinite(most[at]) else "too few events so far"
        variant = evidence.variants[at + 1]
        yield f"enough data on {metric.key} to rule out {wanted:g}% harm in {variant} ({so_far})"
