"""An experiment as the admin API shows it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.store.redis.notes import Notes, read_notes


async def documents(node: Node, experiments: Sequence[Experiment]) -> list[dict[str, Any]]:
    notes: dict[str, Notes] = {}
    # A change that was saved is reported as saved, even if Redis fails the next instant.
    with suppress(Unavailable):
        notes = await open_phase_notes(node, experiments)
    return [document(experiment, notes.get(experiment.key, Notes())) for experiment in experiments]


async def open_phase_notes(node: Node, experiments: Sequence[Experiment]) -> dict[str, Notes]:
    phases = {
        one.key: (one.generation, one.phases[name].id) for one in experiments if (name := one.open_phase)
    }
    return dict(zip(phases, await read_notes(node.client, list(phases.values())), strict=True))


def document(experiment: Experiment, notes: Notes) -> dict[str, Any]:
    definition, epoch, shipment = experiment.definition, experiment.epoch, experiment.shipment
    weights = {slot.key: epoch.weight(at) for at, slot in enumerate(experiment.slots) if not slot.removed_by}
    posteriors = {
        key: dict(
            zip(("alpha", "beta"), experiment.posteriors.get(key, definition.bandit.prior), strict=True)
        )
        for key in (weights if definition.strategy == "bandit" else ())
    }
    return {
        "key": experiment.key,
        **definition.model_dump(),
        "state": experiment.state,
        "version": experiment.version,
        "created_at": clock.iso(experiment.created_at),
        "updated_at": clock.iso(experiment.updated_at),
        "allocation": {
            "epoch": epoch.number,
            "percent": experiment.percent,
            "weights": weights,
            "posteriors": posteriors,
            "weights_pending": experiment.weights_pending,
            "stepped_down": experiment.stepped_down,
            "next_stage": experiment.next_stage,
            "waiting_for": _waiting_for(experiment, notes),
            # Null where there is no step to take, or until the updater has had its first look.
            "health_needs": notes.waiting_for if experiment.next_stage and notes.timeline else None,
            "alarms": notes.alarms,
            "paused_because": experiment.paused_because if experiment.state == "paused" else None,
            "shipped": shipment
            and {"variant": experiment.slots[shipment.slot].key, "holdback": shipment.holdback},
            "phases": list(experiment.phases),
        },
    }


def _waiting_for(experiment: Experiment, notes: Notes) -> list[str]:
    """What keeps a ramp with a `hold` from its next step."""
    ends_at = experiment.hold_ends_at
    if ends_at is None:
        return []
    hold = [f"the hold to end, at {clock.iso(ends_at)}"] if clock.now() < ends_at else []
    return hold + notes.waiting_for
