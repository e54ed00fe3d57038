"""What the updater does with a phase's evidence. Pure: each rule gives a change, or None."""

import math
import re

import numpy as np

from allocator.core import editing, lifecycle
from allocator.core.experiment import Change, Experiment
from allocator.stats.arrays import Floats
from allocator.stats.bandit import MIN_EPOCH_USERS, next_weights, posteriors, weights_from_effects
from allocator.stats.examine import examined
from allocator.stats.health import Health
from allocator.stats.sums import Evidence

# A person who resumes after an automatic pause has seen its evidence. It takes this much more to pause again,
# or harm among the users who have enrolled since.
_MORE_HARM = 1.5
_WEIGHT_CHANGE = 1e-3
_COUNT_SO_FAR = re.compile(r" \([^()]*\)$")


def guard(experiment: Experiment, health: Health, now: int, lag: int = 0) -> Change | None:
    """`lag` is how many milliseconds old the sums are."""
    if experiment.state not in ("running", "shipped"):
        return None
    seen = {f"{harm.metric}/{harm.variant}": harm for harm in health.harmed}
    news = [
        harm
        for key, harm in seen.items()
        if harm.events >= _MORE_HARM * experiment.paused_for_harm.get(key, 0)
        or now - lag - 1000 * harm.age > experiment.stage_since
    ]
    paused = lifecycle.pause(experiment, now) if news else None
    if paused is None:
        return None
    reason = " ".join(harm.sentence for harm in news)
    known = experiment.paused_for_harm | {key: harm.events for key, harm in seen.items()}
    ages = [harm.age for harm in health.harmed if harm.age < math.inf]
    since = now - lag - round(1000 * max(ages)) if ages else None
    changed = paused.experiment.but(paused_for_harm=known, paused_because=reason, harm_since=since)
    return Change(changed, "pause", f"Paused by a guardrail. {reason}")


def waiting_for(experiment: Experiment, health: Health) -> list[str]:
    """What a ramp lacks for its next step, time aside."""
    if experiment.next_stage is None:
        return []
    return ["the edited weights to take effect"] * experiment.weights_pending + list(health.waiting_for)


def step_ramp(experiment: Experiment, health: Health, now: int) -> Change | None:
    ends_at, stage = experiment.hold_ends_at, experiment.next_stage
    if ends_at is None or stage is None or now < ends_at:
        return None
    if reasons := waiting_for(experiment, health):
        # The history gets each reason once a stage, however its count moves.
        kinds = {_COUNT_SO_FAR.sub("", reason) for reason in reasons}
        if kinds <= set(experiment.waits_noted):
            return None
        noted = experiment.but(waits_noted=sorted(kinds.union(experiment.waits_noted)))
        return Change(noted, "wait", f"Holding at {experiment.stage:g}%, waiting for {'; '.join(reasons)}.")
    stepped = lifecycle.ramp(experiment, now, stage)
    hold = experiment.definition.ramp.hold
    return stepped and stepped._replace(detail=f"{stepped.detail} It was healthy after a hold of {hold}.")


def settle_weights(experiment: Experiment, is_backfilled: bool, now: int) -> Change | None:
    """The second step of a first weight edit, once everyone is in the ledger."""
    if is_backfilled:
        applied = editing.apply_weights(experiment, now)
        return Change(applied, "weights", f"The edited weights took effect, in epoch {applied.epoch.number}.")
    # An edit that an earlier release saved has left its removals waiting too.
    withdrawn = editing.withdraw(experiment, now)
    return None if withdrawn is experiment else Change(withdrawn)


def close_plan(experiment: Experiment, evidence: Evidence, now: int) -> Change | None:
    if experiment.plan_met_at or evidence.plan is None or evidence.plan.share_met < 1:
        return None
    detail = "planned_users is met: the verdict rests on the users enrolled until now."
    return Change(experiment.but(plan_met_at=now), "plan_met", detail)


def update_bandit(experiment: Experiment, evidence: Evidence, now: int) -> Change | None:
    evidence, epoch, updated = examined(evidence), experiment.epoch, experiment
    reward = evidence.metrics[0]
    if reward.kind.is_binary:
        alpha, beta = (np.round(one, 6).tolist() for one in _posteriors(experiment, evidence))
        updated = experiment.but(
            posteriors=dict(zip(evidence.variants, zip(alpha, beta, strict=True), strict=True))
        )

    drawn = epoch.drawn
    # Before the first reward there is nothing to learn, and a new epoch would only cause delay.
    is_held = reward.withheld or any(metric.coverage.is_stale for metric in evidence.metrics)
    has_rewards = not is_held and evidence.cells.metrics[reward.key].nonzero.any()
    ripe = evidence.cells.users[-1].sum() >= MIN_EPOCH_USERS and has_rewards
    if ripe and experiment.state == "running" and not experiment.weights_pending:
        weights = np.zeros(len(experiment.slots))
        weights[drawn] = _next_weights(experiment, evidence)
        if any(abs(weights[slot] - epoch.weight(slot)) > _WEIGHT_CHANGE for slot in drawn):
            opened = epoch.but(number=epoch.number + 1, opened_at=now, weights=weights.tolist())
            return Change(updated.but(epoch=opened))
    return None if updated.posteriors == experiment.posteriors else Change(updated)


def _posteriors(experiment: Experiment, evidence: Evidence) -> tuple[Floats, Floats]:
    prior = experiment.definition.bandit.prior
    return posteriors(evidence, (prior[0], prior[1]))


def _next_weights(experiment: Experiment, evidence: Evidence) -> Floats:
    """Of the variants that are drawn."""
    definition, drawn, reward = experiment.definition, experiment.epoch.drawn, evidence.metrics[0]
    floor, min_users = definition.floor, definition.bandit.min_users
    if not reward.kind.is_binary:
        return weights_from_effects(evidence, drawn, floor=floor, min_users=min_users)
    alpha, beta = _posteriors(experiment, evidence)
    users = evidence.cells.users.sum(axis=0)
    return next_weights(
        alpha[drawn], beta[drawn], users[drawn], floor=floor, min_users=min_users, goal=reward.goal
    )
