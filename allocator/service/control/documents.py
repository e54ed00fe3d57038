"""An experiment as the admin API shows it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from allocator.core.definition import Definition
from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment, PhaseName, State
from allocator.service import clock
from allocator.service.node import Node
from allocator.stats.plain import Time
from allocator.store.redis.notes import Notes, read_notes

Alarm = Literal[
    "sample_ratio", "guardrail", "updater_failing", "stale_metric", "mixed_currencies", "missing_values"
]
ALARMS: tuple[Alarm, ...] = get_args(Alarm)


@dataclass(frozen=True)
class Posterior:
    """A Beta distribution of a variant's rate."""

    alpha: float
    beta: float


@dataclass(frozen=True)
class Shipped:
    """The variant that ended the test, and the percent of users who are kept on the control."""

    variant: str
    holdback: float


@dataclass(frozen=True)
class Allocation:
    """How new users are divided now."""

    epoch: int
    percent: float
    """A ramp's stage, or else `traffic`."""
    weights: dict[str, float]
    """Each variant's share of new users, out of 1."""
    posteriors: dict[str, Posterior]
    """A bandit's Beta posteriors, by variant, if its primary metric is a conversion."""
    weights_pending: bool
    """A first edit of the weights is waiting for earlier answers to reach the ledger."""
    stepped_down: bool
    """A step down has turned `hold` off."""
    next_stage: float | None
    waiting_for: list[str]
    """What keeps a ramp with a `hold` from its next step."""
    health_needs: list[str] | None
    """What a ramp lacks to be healthy. Null if there is no step to take, or it is not yet known."""
    alarms: list[Alarm]
    alarm_causes: list[str]
    """For each metric that is stale or withheld: what is wrong, and what to do."""
    paused_because: str | None
    """The reason for an automatic pause."""
    shipped: Shipped | None
    phases: list[PhaseName]


class _Keyed(BaseModel):
    key: str


# The last base's fields come first, so the key leads the JSON.
class ExperimentDocument(Definition, _Keyed):
    """A definition, with its state, version and allocation."""

    model_config = ConfigDict(title="Experiment", extra="ignore", use_attribute_docstrings=True)

    state: State
    version: int
    created_at: Time
    updated_at: Time
    allocation: Allocation


@dataclass(frozen=True)
class Epoch:
    """A stretch with fixed weights."""

    epoch: int
    opened_at: Time
    weights: dict[str, float]


async def documents(node: Node, experiments: Sequence[Experiment]) -> list[ExperimentDocument]:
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


def raised_alarms(notes: Notes) -> list[Alarm]:
    return [alarm for alarm in ALARMS if alarm in notes.alarms]


def noted_problems(notes: Mapping[str, Notes]) -> list[str]:
    """A sentence for each experiment whose update is failing, and each withheld or stale metric."""
    failing = [
        f"The updater is failing on {key}: {some.failure}." for key, some in notes.items() if some.failure
    ]
    return failing + [f"In {key}, {cause}." for key, some in notes.items() for cause in some.troubles]


def document(experiment: Experiment, notes: Notes) -> ExperimentDocument:
    # The definition was checked when it was saved, and may hold thousands of overrides.
    return ExperimentDocument.model_construct(
        key=experiment.key,
        **dict(experiment.definition),
        state=experiment.state,
        version=experiment.version,
        created_at=clock.iso(experiment.created_at),
        updated_at=clock.iso(experiment.updated_at),
        allocation=_allocation(experiment, notes),
    )


def _allocation(experiment: Experiment, notes: Notes) -> Allocation:
    definition, epoch, shipment = experiment.definition, experiment.epoch, experiment.shipment
    weights = {slot.key: epoch.weight(at) for at, slot in enumerate(experiment.slots) if not slot.removed_by}
    learns_a_rate = definition.strategy == "bandit" and all(
        one.kind.is_binary for one in definition.metrics[:1]
    )
    posteriors = {
        key: Posterior(*experiment.posteriors.get(key, definition.bandit.prior))
        for key in (weights if learns_a_rate else ())
    }
    return Allocation(
        epoch=epoch.number,
        percent=experiment.percent,
        weights=weights,
        posteriors=posteriors,
        weights_pending=experiment.weights_pending,
        stepped_down=experiment.stepped_down,
        next_stage=experiment.next_stage,
        waiting_for=_waiting_for(experiment, notes),
        health_needs=notes.waiting_for if experiment.next_stage and notes.looked_at else None,
        alarms=raised_alarms(notes),
        alarm_causes=list(notes.troubles),
        paused_because=experiment.paused_because if experiment.state == "paused" else None,
        shipped=Shipped(experiment.slots[shipment.slot].key, shipment.holdback) if shipment else None,
        phases=list(experiment.phases),
    )


def _waiting_for(experiment: Experiment, notes: Notes) -> list[str]:
    ends_at = experiment.hold_ends_at
    if ends_at is None:
        return []
    hold = [f"the hold to end, at {clock.iso(ends_at)}"] if clock.now() < ends_at else []
    return hold + notes.waiting_for
