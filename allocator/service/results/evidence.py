"""From a phase's stored sums to the evidence that the statistics take."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.core.cells import Group
from allocator.core.experiment import CONTROL, Experiment, PhaseName
from allocator.stats.counts import Axis, Counts, spread
from allocator.stats.sums import DELAY_BUCKETS, Cells, Evidence, Floats, Horizon, Metric, Sums, Timing
from allocator.store.redis.catalog import Catalog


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
    experiment: Experiment, name: PhaseName, counts: Counts, weights: Floats, kept_since: int, now: int
) -> Evidence:
    """`now` is the time that the sums are of, and `kept_since` that from which the log has events."""
    definition, phase, slots = (
        experiment.definition,
        experiment.phases.get(name),
        compared_slots(experiment, name),
    )
    live = name == "live"
    if phase and phase.closed_at:
        now = phase.closed_at  # no window grew after that

    def table(rows: NDArray[Any], column: str = "units", keys: int = len(weights) + 1) -> Floats:
        return spread(rows, column, keys, len(experiment.slots))[:, :, slots]

    users, sums, delays = table(counts.on(Axis.USERS)), {}, {}
    for position, metric in enumerate(definition.metrics):
        totals = counts.on(Axis.TOTALS, position)
        sums[metric.key] = [table(totals, column) for column in ("units", "total", "squares")]
        if phase and (position >= counts.metrics or experiment.covered_from(name, metric.key, kept_since)):
            sums[metric.key].append(table(counts.on(Axis.USERS, position)))
        delays[metric.key] = table(counts.on(Axis.DELAYS, position), keys=DELAY_BUCKETS)[Group.COMPARED].T

    def cells(*groups: Group, pooled: bool = False) -> Cells:
        def part(whole: Floats) -> Floats:
            by_epoch: Floats = whole[list(groups), 1:].sum(axis=0)  # epochs are numbered from 1
            return by_epoch.sum(axis=0, keepdims=True) if pooled else by_epoch

        return Cells(part(users), {key: Sums(*map(part, tables)) for key, tables in sums.items()})

    compared = cells(Group.COMPARED, Group.BEYOND_PLAN)
    horizon = None
    if live and (experiment.plan_met_at or plan_met(experiment, compared.users, weights)):
        horizon = Horizon(cells(Group.COMPARED), (now - (experiment.plan_met_at or now)) / 1000)
    times, cohorts = counts.cohorts(len(experiment.slots))
    return Evidence(
        variants=tuple(experiment.slots[slot].key for slot in slots),
        metrics=tuple(
            Metric(m.key, m.type, m.goal, m.guardrail, m.window_ms / 1000) for m in definition.metrics
        ),
        cells=compared,
        weights=weights[:, slots],
        timing=Timing(
            ages=np.maximum(now - times, 0) / 1000,
            users=cohorts[:, slots],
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
