"""The live report."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from allocator.core.columns import DAY
from allocator.core.errors import Invalid, NotFound, Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.core.ids import quoted
from allocator.core.stored import check_understood
from allocator.service import clock
from allocator.service.control.documents import Epoch
from allocator.service.node import Node
from allocator.service.results.evidence import compared_slots, evidence_of, layout_of, segments_of
from allocator.service.results.weights import WeightHistory, stored_epochs
from allocator.stats.report import report
from allocator.stats.results import Report
from allocator.stats.segments import split_report
from allocator.store.formats import upgrading


def check_phase(experiment: Experiment, phase: PhaseName) -> None:
    check_understood(experiment)
    if phase != "live" and phase not in experiment.phases:
        raise NotFound(f"{experiment.key} has had no {phase} phase.", "unknown_phase")


def check_dimension(experiment: Experiment, by: str) -> None:
    known = [*experiment.definition.dimensions, DAY]
    if by not in known:
        raise Invalid(
            f"by is {quoted(by)}, but {experiment.key} can be split only by {', '.join(known)}: "
            "an attribute must be among its dimensions."
        )


class Reports:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.weights = WeightHistory(node.catalog)

    async def report(
        self,
        experiment: Experiment,
        phase: PhaseName = "live",
        models: bool = True,
        complete_until: int = 0,
        by: str | None = None,
    ) -> Report:
        """Without `models`, no revenue model is fitted: with many payers, that is most of the work.
        A caller that has waited for the counter may know the sums to be fresher than it last said.
        With `by`, it is a `SegmentedReport`."""
        check_phase(experiment, phase)
        if by is not None:
            check_dimension(experiment, by)
        node, opened = self._node, experiment.phases.get(phase)
        self.weights.keep_only({one.generation for one in node.snapshot.experiments()})
        log, progress = await node.stream.state(), (await node.sums.counter()).progress
        if not log.is_open:
            raise upgrading()
        if not progress.version:
            raise Unavailable("The log is being counted: retry, or see `allocator status`.", "not_counted")
        progress.check_counted(experiment, phase)
        as_of = max(progress.as_of, complete_until)
        counts = await node.sums.read((experiment.generation, opened.id if opened else 0), by)
        experiment = await self._with_later_removals(experiment)
        weights = await self.weights.of(experiment, phase)
        notes = list(_late_metrics(experiment, phase, counts.metrics, log.upgraded_at)) if opened else []

        def compute() -> Report:
            layout = layout_of(experiment, phase, counts, log.upgraded_at)
            evidence = evidence_of(experiment, phase, layout, weights, as_of)
            payers = {
                metric.key: counts.payers(position, compared_slots(experiment, phase))
                for position, metric in enumerate(experiment.definition.metrics)
                if models and opened and metric.type == "value"
            }
            evidence = replace(evidence, payers=payers, amounts=layout.amounts())
            whole = report(evidence, experiment.key, clock.iso(as_of), notes_after=notes)
            if by is None:
                return whole
            return split_report(whole, evidence, by, segments_of(experiment, phase, layout, by, as_of))

        return await asyncio.to_thread(compute)

    async def epochs(self, experiment: Experiment) -> list[Epoch]:
        """The live phase's weights over time."""
        numbers = range(1, experiment.epoch.number + 1 if experiment.started else 1)
        keys = [slot.key for slot in experiment.slots]
        return [
            Epoch(epoch.number, clock.iso(epoch.opened_at), dict(zip(keys, epoch.weights, strict=False)))
            async for epoch in stored_epochs(self._node.catalog, experiment, numbers)
        ]

    async def _with_later_removals(self, experiment: Experiment) -> Experiment:
        """Sums may be newer than the caller's experiment. New epochs, variants and metrics are left out of
        them, but a variant that was withdrawn since would seem to have lost users."""
        snapshot = self._node.snapshot
        await snapshot.refresh()
        latest = snapshot.experiment(experiment.key)
        if latest.generation != experiment.generation or not experiment.started:
            return experiment
        pairs = zip(experiment.slots, latest.slots, strict=False)
        slots = [later if later.withdrawn_in else slot for slot, later in pairs]
        return experiment.but(slots=slots + experiment.slots[len(slots) :])


def _late_metrics(experiment: Experiment, phase: PhaseName, counted: int, kept_since: int) -> Iterator[str]:
    for position, metric in enumerate(experiment.definition.metrics):
        key, added_at = metric.key, experiment.metrics_added_at.get(metric.key, 0)
        if added_at <= experiment.phases[phase].opened_at:
            continue
        if position >= counted:
            yield f"{key} has just been added, and is still being counted."
        elif since := experiment.covered_from(phase, metric, kept_since):
            lost = "earlier events" if since == kept_since else "the properties that it names"
            yield f"{key} covers only the users enrolled since {clock.iso(since)}: {lost} were not kept."
        elif added_at <= kept_since:
            yield (
                f"{key} was added at {clock.iso(added_at)}. Its rates and effects count only events since "
                "then, over all users, so they are smaller than if it had been there from the start."
            )
