"""What the admin calls take and give, apart from the report."""

from typing import Any, Literal

from pydantic import Field

from allocator.core.definition import READ_ONLY, Definition
from allocator.core.experiment import PhaseName, State
from allocator.web.api.admin import Noted
from allocator.web.openapi.shapes import Reason, Shape, Time, absent

Alarm = Literal["sample_ratio", "guardrail"]


def _takes_read_only(schema: dict[str, Any]) -> None:
    schema["patternProperties"] = {f"^({'|'.join(READ_ONLY)})$": {}}


class NotedDefinition(Noted, Definition):
    """The fields that GET adds to a definition are ignored, so its answer can be edited and sent back."""

    model_config = Definition.model_config | {"json_schema_extra": _takes_read_only}


class Posterior(Shape):
    alpha: float
    beta: float


class Shipped(Shape):
    variant: str
    holdback: float


class Allocation(Shape):
    epoch: int
    percent: float
    """A ramp's stage, or else `traffic`."""
    weights: dict[str, float]
    """Each variant's share of new users, out of 1."""
    posteriors: dict[str, Posterior]
    """A bandit's Beta posteriors, by variant."""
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
    paused_because: str | None
    """The reason for an automatic pause."""
    shipped: Shipped | None
    phases: list[PhaseName]


class Experiment(Definition):
    model_config = Definition.model_config | {"extra": "ignore"}

    key: str
    state: State
    version: int
    created_at: Time
    updated_at: Time
    allocation: Allocation


class FieldChange(Shape):
    before: Any = Field(alias="from")
    to: Any


class HistoryEntry(Shape):
    time: Time
    by: str
    """The token's name, or `updater`."""
    action: str
    detail: str
    note: str | None
    version: int = absent()
    state: State = absent()
    epoch: int = absent()
    percent: float = absent()
    changes: dict[str, FieldChange] = absent("For an edit, by field.")


class Epoch(Shape):
    epoch: int
    opened_at: Time
    weights: dict[str, float]


class LoggedAnswer(Shape):
    """One line of the log."""

    timestamp: Time
    experiment: str
    user_id: str
    variant: str
    reason: Reason
    enrolled: bool
    propensity: float | None
    epoch: int | None
    assignment_id: str
    shadow_variant: str | None
    phase: PhaseName | None


class ExportedUnit(Shape):
    """One line of the export. It also has a field for each metric."""

    model_config = Shape.model_config | {"extra": "allow"}

    user_id: str
    variant: str
    reason: Reason
    epoch: int
    propensity: float
    enrolled_at: Time


class NodeStatus(Shape):
    id: str
    silent_seconds: float
    lag_seconds: float
    """How old its oldest answer that is not yet in Redis may be."""


class Status(Shape):
    node: str
    """The id of the node that answered."""
    redis_up: bool
    store_lost: bool
    problems: list[str]
    """A sentence each."""
    nodes: list[NodeStatus]
    updater_age_seconds: float | None
    journal_backlog_bytes: float
    journal_spilling: bool
    local_pauses: list[str]
    """Experiments paused on this node while Redis could not be told."""
    stream_bytes: int | None
    inbox_events: int | None
    alarms: dict[str, list[Alarm]]
    """By experiment."""


class EventCounts(Shape):
    accepted: int
    matched: int
    unmatched: int
    duplicate: int
    ignored: int
    rejected: int
    unmatched_share: float | None


class RefusedEvent(Shape):
    time: Time
    outcome: Literal["ignored", "rejected"]
    event: str
    detail: str


class EventHealth(Shape):
    recent: EventCounts
    """This hour and the one before."""
    day: EventCounts
    refused: list[RefusedEvent]


class Done(Shape):
    detail: str
