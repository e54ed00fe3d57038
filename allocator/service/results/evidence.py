"""From a phase's stored sums to the evidence that the statistics take."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from allocator.core.cells import Group
from allocator.core.experiment import CONTROL, Experiment, PhaseName
from allocator.stats.sums import DELAY_BUCKETS, Cells, Evidence, Floats, Horizon, Metric, Sums, Timing
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.counts import Column, Counts

Timeline = list[tuple[int, list[float]]]

_RESOLUTION = 16  # enrolment times are kept to this part of their age


class WeightHistory:
    """Every epoch's weights. Past epochs never change, so only new ones are fetched."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._past: dict[str, Floats] = {}

    async def of(self, experiment: Experiment, phase: PhaseName) -> Floats:
        """[epoch, slot]"""
        slots, current = len(experiment.slots), experiment.epoch
        weights = np.zeros((current.number if phase == "live" else 1, slots))
        if phase == "shadow":
            weights[0, : len(experiment.shadow_weights)] = experiment.shadow_weights
        elif phase == "holdback":
            weights[0, compared_slots(experiment, phase)] = 0.5
        else:
            past = self._past.get(experiment.generation, weights[:0])[: current.number - 1, :slots]
            weights[: len(past), : past.shape[1]] = past
            weights[len(past) : -1] = np.nan
            for epoch in await self._catalog.weights(
                experiment.generation, range(len(past) + 1, current.number)
            ):
                weights[epoch.number - 1] = epoch.weights + [0.0] * (slots - len(epoch.weights))
            weights[-1, : len(current.weights)] = current.weights
            self._past[experiment.generation] = weights
        return weights

    def keep_only(self, generations: Collection[str]) -> None:
        self._past = {
            generation: past for generation, past in self._past.items() if generation in generations
        }


def compared_slots(experiment: Experiment, phase: PhaseName) -> list[int]:
    if phase == "holdback" and experiment.shipment:
        return [CONTROL, experiment.shipment.slot]
    return list(range(len(experiment.shadow_weights if phase == "shadow" else experiment.slots)))


def evidence_of(
    experiment: Experiment, name: PhaseName, counts: Counts, weights: Floats, timeline: Timeline, now: int
) -> Evidence:
    definition, phase, slots = (
        experiment.definition,
        experiment.phases.get(name),
        compared_slots(experiment, name),
    )
    live = name == "live"
    if phase and phase.closed_at:
        now = phase.closed_at  # no window grew after that

    def table(column: Column, metric: int = 0, length: int = len(weights) + 1) -> Floats:
        return counts.table(column, metric, length, len(experiment.slots))[:, :, slots]

    users, sums, delays = table(Column.USERS), {}, {}
    for position, metric in enumerate(definition.metrics):
        columns = (
            (Column.NONZERO, Column.TOTAL, Column.SQUARES) if metric.type == "value" else (Column.NONZERO,)
        )
        sums[metric.key] = [table(column, position) for column in columns] * (3 // len(columns))
        delays[metric.key] = table(Column.DELAYS, position, DELAY_BUCKETS)[Group.COMPARED].T

    def cells(*groups: Group, pooled: bool = False) -> Cells:
        def part(whole: Floats) -> Floats:
            by_epoch: Floats = whole[list(groups), 1:].sum(axis=0)  # epochs are numbered from 1
            return by_epoch.sum(axis=0, keepdims=True) if pooled else by_epoch

        return Cells(part(users), {key: Sums(*map(part, tables)) for key, tables in sums.items()})

    compared = cells(Group.COMPARED, Group.BEYOND_PLAN)
    horizon = None
    if live and (experiment.plan_met_at or plan_met(experiment, compared.users, weights)):
        horizon = Horizon(cells(Group.COMPARED), (now - (experiment.plan_met_at or now)) / 1000)
    times, totals = zip(*extended(timeline, compared.users.sum(axis=0), now), strict=True)
    return Evidence(
        variants=tuple(experiment.slots[slot].key for slot in slots),
        metrics=tuple(
            Metric(m.key, m.type, m.goal, m.guardrail, m.window_ms / 1000) for m in definition.metrics
        ),
        cells=compared,
        weights=weights[:, slots],
        timing=Timing(
            ages=np.maximum(now - np.array(times), 0) / 1000,
            users=np.diff(np.array(totals), axis=0, prepend=0),
            delays=delays,
            age=(now - phase.opened_at) / 1000 if phase else 0.0,
            closed=bool(phase and phase.closed_at),
        ),
        alpha=definition.analysis.alpha,
        margin=definition.analysis.margin,
        planned_users=definition.analysis.planned_users if live else None,
        horizon=horizon,
        phase=name,
        bandit=live and definition.strategy == "bandit",
        removed=frozenset(
            slot.key for slot in experiment.slots if live and slot.key not in definition.shares
        ),
        holdout=cells(Group.HOLDOUT, pooled=True) if definition.holdout else None,
        holdout_comparable=live and not experiment.partial,
        random=cells(Group.RANDOM, pooled=True) if definition.random_bucket else None,
        interrupted=bool(phase and phase.interrupted),
    )


def plan_met(experiment: Experiment, users: Floats, weights: Floats) -> bool:
    """Judged on the users that each variant was due, so that the draw's luck does not pick the moment."""
    planned, drawn = experiment.definition.analysis.planned_users, experiment.epoch.drawn
    if planned is None:
        return False
    if experiment.definition.strategy == "bandit":
        return bool(users.sum() >= planned * len(drawn))
    due = users.sum(axis=1) @ np.nan_to_num(weights)
    return bool(due[drawn].min() >= planned - 1e-6)


def extended(timeline: Timeline, users: Floats, now: int) -> Timeline:
    """The timeline with a last point for `users`, unless nobody has come since the one before."""
    totals: list[float] = users.tolist()
    # After a failover the sums can be behind the timeline, and variants may have been added since.
    padded = ((time, counts + [0.0] * (len(totals) - len(counts))) for time, counts in timeline)
    points = [(time, list(map(min, counts, totals))) for time, counts in padded]
    return points if points and points[-1][1] == totals else [*points, (now, totals)]


def thinned(timeline: Timeline, now: int) -> Timeline:
    """Without points that lie close together for their age, so that it grows with the logarithm of time."""
    kept = timeline[:1]
    for point, (following, _) in pairwise(timeline[1:]):
        if (following - kept[-1][0]) * _RESOLUTION > now - following:
            kept.append(point)
    return kept + timeline[1:][-1:]
