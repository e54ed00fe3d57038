"""From a phase's stored sums to the evidence that the statistics take."""

from datetime import UTC, datetime, timedelta

import numpy as np

from allocator.core.cells import Group
from allocator.core.columns import DAY
from allocator.core.experiment import CONTROL, Experiment, PhaseName
from allocator.stats.arrays import Floats
from allocator.stats.counts import Axis, Counts, grid
from allocator.stats.layout import Layout
from allocator.stats.sums import DELAY_BUCKETS, Evidence, Metric, Plan, SegmentCells, Timing


def compared_slots(experiment: Experiment, phase: PhaseName) -> list[int]:
    if phase == "holdback" and experiment.shipment:
        return [CONTROL, experiment.shipment.slot]
    return list(range(len(experiment.shadow_weights if phase == "shadow" else experiment.slots)))


def layout_of(experiment: Experiment, name: PhaseName, counts: Counts, kept_since: int) -> Layout:
    """`kept_since` is the time from which the log has events."""
    defined = experiment.definition.metrics
    metrics = [
        Metric(
            key=one.key,
            type=one.type,
            goal=one.goal,
            guardrail=one.guardrail,
            window=one.window_ms / 1000,
            after=one.after_ms / 1000,
            tolerance=one.tolerance,
            currency=one.currency,
        )
        for one in defined
    ]
    late = [
        position
        for position, metric in enumerate(defined if name in experiment.phases else ())
        if position >= counts.metrics or experiment.covered_from(name, metric, kept_since)
    ]
    last_epoch = experiment.epoch.number if name == "live" else 1
    return Layout(counts, metrics, compared_slots(experiment, name), range(1, last_epoch + 1), late)


def segments_of(experiment: Experiment, name: PhaseName, layout: Layout, by: str, now: int) -> SegmentCells:
    segments = layout.segments(by)
    if by != DAY or not segments.values:
        return segments
    until = datetime.fromtimestamp((experiment.phases[name].closed_at or now) / 1000, UTC)

    def age(day: str) -> float:
        ended = datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=1)
        return (until - ended).total_seconds()

    return segments._replace(ages=np.array([age(day) for day in segments.values]))


def evidence_of(
    experiment: Experiment, name: PhaseName, layout: Layout, weights: Floats, now: int
) -> Evidence:
    """`now` is the time that the sums are of."""
    definition, phase = experiment.definition, experiment.phases.get(name)
    counts, slots = layout.counts, list(layout.slots)
    live = name == "live"
    if phase and phase.closed_at:
        now = phase.closed_at  # no window grew after that

    delays = {
        metric.key: grid(counts.on(Axis.DELAYS, at), "units", DELAY_BUCKETS, len(experiment.slots)).T[slots]
        for at, metric in enumerate(layout.metrics)
    }
    compared, planned = layout.compared(), definition.analysis.planned_users if live else None
    plan = None
    if planned:
        share_met = users_a_variant(experiment, compared.users, weights) / planned
        plan = Plan(planned, 1.0 if experiment.plan_met_at or share_met > 1 - 1e-9 else share_met)
    cohorts = layout.cohorts(now)
    harm_began = experiment.late_harm_began(name) if phase else None
    stage_began = experiment.stage_began if live else None
    return Evidence(
        variants=tuple(experiment.slots[slot].key for slot in slots),
        metrics=tuple(layout.metrics),
        cells=compared,
        weights=weights[:, slots],
        withdrawn=tuple(
            (slot.withdrawn_in - 1, at)
            for at, slot in enumerate(experiment.slots)
            if live and slot.withdrawn_in and slot.withdrawn_in <= len(weights)
        ),
        timing=Timing(
            ages=cohorts.ages,
            users=cohorts.cells.users,
            delays=delays,
            age=(now - phase.opened_at) / 1000 if phase else 0.0,
            closed=bool(phase and phase.closed_at),
            deliveries=layout.deliveries(now),
        ),
        alpha=definition.analysis.alpha,
        margin=definition.analysis.margin,
        cohorts=cohorts,
        plan=plan,
        stage_age=None if stage_began is None else (now - stage_began) / 1000,
        harm_age=None if harm_began is None else (now - harm_began) / 1000,
        phase=name,
        bandit=live and definition.strategy == "bandit",
        removed=frozenset(
            slot.key for slot in experiment.slots if live and slot.key not in definition.shares
        ),
        holdout=layout.apart(Group.HOLDOUT) if definition.holdout else None,
        holdout_comparable=live and not experiment.partial,
        random=layout.apart(Group.RANDOM) if definition.random_bucket else None,
        interrupted=bool(phase and phase.interrupted),
        values=layout.values(),
    )


def users_due(users: Floats, weights: Floats) -> Floats:
    """[variant]: what the weights give each, without the draw's luck."""
    due: Floats = users.sum(axis=1) @ np.nan_to_num(weights)
    return due


def users_a_variant(experiment: Experiment, users: Floats, weights: Floats) -> float:
    """What a plan is held against. It counts the users that each variant was due, so that the draw's luck
    does not pick the moment. A bandit starves its losers, so its plan is met by the total."""
    drawn = experiment.epoch.drawn
    if experiment.definition.strategy == "bandit":
        return float(users.sum() / len(drawn))
    return float(users_due(users, weights)[drawn].min())
