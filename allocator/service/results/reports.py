"""The live report."""

import asyncio
from dataclasses import replace

from allocator.core.cells import Group
from allocator.core.errors import NotFound
from allocator.core.experiment import Experiment, PhaseName
from allocator.service import clock
from allocator.service.control.documents import Epoch
from allocator.service.node import Node, alive
from allocator.service.results.evidence import WeightHistory, compared_slots, evidence_of
from allocator.stats.report import report
from allocator.stats.results import Report
from allocator.stats.sums import Floats
from allocator.store.redis.counts import read_counts
from allocator.store.redis.notes import read_notes

_MOST_PAYERS = 200_000
_CATCH_UP_SECONDS = 1.0


async def catch_up(node: Node, events: bool = True) -> None:
    """Wait a moment for what was answered and acknowledged before now, so that callers see their own work."""
    asked_at = clock.now()

    async def caught_up() -> bool:
        if any(member.value < asked_at for member in alive(await node.presence.nodes.members())):
            return False
        return not events or ((await node.inbox.backlog()).oldest or asked_at + 1) > asked_at

    await clock.wait_until(caught_up, _CATCH_UP_SECONDS)


def check_phase(experiment: Experiment, phase: PhaseName) -> None:
    if phase != "live" and phase not in experiment.phases:
        raise NotFound(f"{experiment.key} has had no {phase} phase.", "unknown_phase")


class Reports:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.weights = WeightHistory(node.catalog)

    async def report(self, experiment: Experiment, phase: PhaseName = "live", models: bool = True) -> Report:
        """Without `models`, no revenue model is fitted: with many payers, that is most of the work."""
        check_phase(experiment, phase)
        node = self._node
        self.weights.keep_only({one.generation for one in node.snapshot.experiments()})
        stored = [(experiment.generation, experiment.phases[phase].id if phase in experiment.phases else 0)]
        (counts,), (notes,) = await read_counts(node.client, stored), await read_notes(node.client, stored)
        weights, now = await self.weights.of(experiment, phase), clock.now()
        payers = await self._payers(experiment, phase) if models and phase in experiment.phases else {}

        late_metrics = [
            f"{key} was added at {clock.iso(at)}. Its rates and effects count only events since then, over "
            "all users, so they are smaller than if it had been there from the start."
            for key, at in experiment.metrics_added_at.items()
            if phase in experiment.phases and at > experiment.phases[phase].opened_at
        ]

        def compute() -> Report:
            evidence = evidence_of(experiment, phase, counts, weights, notes.timeline, now)
            return report(
                replace(evidence, payers=payers), experiment.key, clock.iso(now), notes_after=late_metrics
            )

        return await asyncio.to_thread(compute)

    async def epochs(self, experiment: Experiment) -> list[Epoch]:
        """The live phase's weights over time."""
        numbers = range(1, experiment.epoch.number + 1 if experiment.started else 1)
        keys = [slot.key for slot in experiment.slots]
        return [
            Epoch(epoch.number, clock.iso(epoch.opened_at), dict(zip(keys, epoch.weights, strict=False)))
            for epoch in await self._node.catalog.weights(experiment.generation, numbers)
        ]

    async def _payers(self, experiment: Experiment, phase: PhaseName) -> dict[str, tuple[Floats, ...]]:
        payers = {}
        for position, metric in enumerate(experiment.definition.metrics):
            if metric.type == "value":
                periods = experiment.metric_periods(phase, metric)
                books = periods.kept_books(clock.now(), experiment.phases[phase].closed_at)
                states = await self._node.ledger.sample_states(books, position, _MOST_PAYERS)
                states = states[(states["group"] < Group.HOLDOUT) & (states["total"] != 0)]
                slots = compared_slots(experiment, phase)
                payers[metric.key] = tuple(states["total"][states["slot"] == slot] for slot in slots)
        return payers
