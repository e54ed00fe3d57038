"""From a phase's stored sums to the evidence that the statistics take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.core.cells import Group
from allocator.core.experiment import CONTROL, Experiment, PhaseName
from allocator.stats.counts import Axis, Counts, grid, of_groups
from allocator.stats.sums import DELAY_BUCKETS, Cells, Evidence, Floats, Horizon, Metric, Sums, Timing


class _SumsOnDemand(Mapping[str, Sums]):
    """Laid out when asked for, and not kept: with many epochs and variants, each metric's are megabytes."""

    def __init__(self, metrics: Sequence[str], lay_out: Callable[[int], Sums]) -> None:
        self._positions = {key: position for position, key in enumerate(metrics)}
        self._lay_out = lay_out

    def __getitem__(self, key: str) -> Sums:
        return self._lay_out(self._positions[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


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

    keys = [metric.key for metric in definition.metrics]

    def cells(*groups: Group, pooled: bool = False) -> Cells:
        def table(rows: NDArray[Any], column: str = "units") -> Floats:
            whole = grid(rows, column, len(weights) + 1, len(experiment.slots))
            by_epoch = whole[1:].take(slots, axis=1)  # epochs are numbered from 1
            return by_epoch.sum(axis=0, keepdims=True) if pooled else by_epoch

        def sums(position: int) -> Sums:
            totals, covered = of_groups(counts.on(Axis.TOTALS, position), groups), None
            if phase and (
                position >= counts.metrics or experiment.covered_from(name, keys[position], kept_since)
            ):
                covered = table(of_groups(counts.on(Axis.USERS, position), groups))
            return Sums(table(totals), table(totals, "total"), table(totals, "squares"), covered)

        return Cells(table(of_groups(counts.on(Axis.USERS), groups)), _SumsOnDemand(keys, sums))

    delays = {
        key: grid(counts.on(Axis.DELAYS, position), "units", DELAY_BUCKETS, len(experiment.slots)).T[slots]
        for position, key in enumerate(keys)
    }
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
        withdrawn=tuple(
            (slot.withdrawn_in - 1, at)
            for at, slot in enumerate(experiment.slots)
            if live and slot.withdrawn_in and slot.withdrawn_in <= len(weights)
        ),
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
