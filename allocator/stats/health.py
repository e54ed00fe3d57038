"""Whether an experiment may go on, and whether its ramp may step up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from allocator.stats.examine import examined
from allocator.stats.guardrails import HEALTHY_EVENTS, Guard, guards
from allocator.stats.results import Fault
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.sums import Evidence
from allocator.stats.values import cause_of
from allocator.stats.wording import amount

MIN_USERS = 100


@dataclass(frozen=True)
class Harm:
    metric: str
    variant: str
    events: int  # the pair's guardrail events so far
    sentence: str


@dataclass(frozen=True)
class Withheld:
    fault: Fault
    cause: str


@dataclass(frozen=True)
class Health:
    srm_alarm: bool
    harmed: tuple[Harm, ...]
    withheld: tuple[Withheld, ...]
    waiting_for: tuple[str, ...]  # each completes "waiting for ..."; empty when a ramp may step


def health(evidence: Evidence) -> Health:
    evidence = examined(evidence)
    alarm = srm_p_value(evidence) < ALARM
    # In the zero bucket everyone is served the control, so nothing can do harm.
    watched = [] if evidence.phase == "shadow" else guards(evidence)
    harmed = tuple(harm for guard in watched for harm in _harms(evidence, guard))
    waiting = ["the sample-ratio alarm to clear"] if alarm else []
    waiting += [f"a decision on {harm.variant}, which harms {harm.metric}" for harm in harmed]
    waiting += _missing_users(evidence)
    waiting += [phrase for guard in watched for phrase in _missing_events(evidence, guard)]
    withheld = tuple(
        Withheld(metric.withheld, cause_of(metric, evidence.values[metric.key]))
        for metric in evidence.metrics
        if metric.withheld
    )
    return Health(alarm, harmed, withheld, tuple(waiting))


def _harms(evidence: Evidence, guard: Guard) -> Iterator[Harm]:
    metric = guard.metric
    for at in np.flatnonzero(guard.harmed):
        variant, events = evidence.variants[at + 1], int(guard.effects.events[at])
        size = amount(abs(guard.effects.estimate[at]), metric.type, evidence.cells.sample(metric).means)
        direction = "higher" if metric.goal == "lower" else "lower"
        sentence = (
            f"{variant} harms the guardrail {metric.key}: it is {size} {direction} than in "
            f"{evidence.variants[0]}, on {events:,} events."
        )
        yield Harm(metric.key, variant, events, sentence)


def _drawn(evidence: Evidence) -> NDArray[np.bool_]:
    """The variants that take new users. Waiting for data on any other could be waiting for ever."""
    if evidence.weights is None or not len(evidence.weights):
        return evidence.active
    drawn: NDArray[np.bool_] = evidence.active & (evidence.weights[-1] != 0)
    return drawn


def _missing_users(evidence: Evidence) -> Iterator[str]:
    users = evidence.cells.users.sum(axis=0)
    for at in np.flatnonzero(_drawn(evidence) & (users < MIN_USERS)):
        yield f"{MIN_USERS} users in {evidence.variants[at]} ({users[at]:.0f} so far)"


def _missing_events(evidence: Evidence, guard: Guard) -> Iterator[str]:
    if guard.metric.withheld:
        yield f"values that can be added up in the guardrail {guard.metric.key}"
        return
    for at in np.flatnonzero(_drawn(evidence)[1:] & ~guard.healthy & ~guard.harmed):
        yield (
            f"enough data on {guard.metric.key} to have seen harm in {evidence.variants[at + 1]} "
            f"({guard.effects.events[at]:.0f} of {HEALTHY_EVENTS} events)"
        )
