"""An experiment as it is stored: its definition, and all that has happened to it since."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from allocator.core.definition import Definition, Layer
from allocator.core.fields import seconds
from allocator.core.metric import Metric
from allocator.core.periods import Periods

State = Literal["draft", "shadow", "running", "paused", "shipped", "stopped"]
PhaseName = Literal["shadow", "live", "holdback"]

CONTROL = 0


class Record(BaseModel):
    """It keeps the fields that a newer release gave it, so make the next from the last, with `but`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Epoch(Record):
    """A stretch with fixed weights. Times, here and below, are Unix milliseconds."""

    number: int
    opened_at: int
    weights: list[float]  # shares of 1, by slot
    drawn: list[int]  # the slots that take new users, among which the random bucket draws evenly

    def weight(self, slot: int) -> float:
        return self.weights[slot] if slot < len(self.weights) else 0.0


class Slot(Record):
    """A variant's place in the stored data. It is the index in `Experiment.slots`, and is never reused."""

    key: str
    payload: Any = None
    removed_by: Epoch | None = None  # the first epoch without it, on whose weights its users draw again
    withdrawn_in: int | None = None  # the epoch in the middle of which it stopped taking users


class Phase(Record):
    id: int
    opened_at: int
    closed_at: int | None = None
    interrupted: bool = False  # a treatment was taken from enrolled users


class Shipment(Record):
    slot: int
    holdback: float


class Experiment(Record):
    format: Literal[1] = 1
    key: str
    generation: str  # random, so that an experiment made again under its key inherits nothing
    secret: str  # signs per-request assignment ids
    created_at: int
    updated_at: int
    revived_at: int = 0  # when a restore brought it back, which undoes any earlier deletion
    # Until then an earlier experiment gave the same users the same variants, so their past is no covariate.
    salt_used_until: int = 0
    version: int = 1
    definition: Definition
    slots: list[Slot]
    epoch: Epoch

    state: State = "draft"
    resumes: State = "running"  # where `start` leads from a pause
    phases: dict[PhaseName, Phase] = {}
    shadow_weights: list[float] = []
    shipment: Shipment | None = None

    # Once weights are edited the hash no longer tells what a user first got, so answers consult the ledger.
    # The first edit waits, on the old weights, until every earlier answer has reached it. A removal does not.
    reweighted: bool = False
    weights_pending: bool = False

    stage: float = 0.0
    stage_since: int = 0
    stage_users_since: int | None = None  # if before `stage_since`, which a pause begins again
    stepped_down: bool = False
    waits_noted: list[str] = []  # the reasons for holding this stage that the history already gives
    kept_gate: float = 0.0  # users enrolled under a wider gate stay when only the weights narrowed it
    widest_gate: float = 0.0
    # How wide a ramp's gate had been by its last weight edit, and the treated share of those within it.
    earlier_band: tuple[float, float] = (0.0, 0.0)
    partial: bool = False  # at some time, not every user could enter

    metrics_added_at: dict[str, int] = {}  # of those added after the start
    posteriors: dict[str, tuple[float, float]] = {}
    plan_met_at: int | None = None
    paused_because: str | None = None  # the reason for the last pause, if it was automatic
    harm_since: int | None = (
        None  # when its users began to enrol, if that pause was for harm among the latest
    )
    paused_for_harm: dict[str, int] = {}  # by guardrail and variant, the events seen at its last pause

    @property
    def etag(self) -> str:
        return f'"{self.generation}-{self.version}"'

    @property
    def salt(self) -> str:
        return self.definition.salt or self.key

    @property
    def started(self) -> bool:
        return "live" in self.phases

    @property
    def ended(self) -> bool:
        return self.state == "stopped" or self.shipment is not None

    @property
    def layer_claim(self) -> Layer | None:
        """The range that no other experiment may take. A draft holds its own, to be sure of starting."""
        return None if self.ended else self.definition.layer

    @property
    def withdrawn(self) -> list[int]:
        """The removed slots that keep their part of the hash until the edited weights take effect."""
        return [at for at, slot in enumerate(self.slots) if slot.removed_by and self.epoch.weight(at)]

    @property
    def keeps_ledger(self) -> bool:
        """Whether weights move, so that the hash alone cannot tell which variant a user was given."""
        if self.definition.unit == "request":
            return False
        return self.reweighted or self.definition.strategy == "bandit"

    @property
    def needs_backfill(self) -> bool:
        """Whether the ledger must be given the users who were enrolled before a first weight edit."""
        return self.keeps_ledger and self.reweighted

    @property
    def relies_on_backfill(self) -> bool:
        """Until that edit takes effect, the hash still gives each of them the variant that they had."""
        return self.keeps_ledger and self.reweighted and not self.weights_pending and self.epoch.number > 1

    @property
    def gate(self) -> float:
        """The share of users who enter. A ramp admits a control beside its treatments, by weight."""
        if self.definition.strategy != "ramp":
            return self.definition.traffic / 100
        treated = 1 - self.epoch.weights[CONTROL]
        if not self.stage or not treated:
            return 0.0
        # A stage is rounded to 0.01, and the one nearest the treatments' share means everyone.
        if self.stage >= 100 * treated - 0.005:
            return 1.0
        # Users enrolled on heavier weights keep their treatments, and count towards the stage.
        band, treated_in_band = self.earlier_band[0], max(self.earlier_band[1], treated)
        beyond = self.stage / 100 - band * treated_in_band
        return band + beyond / (treated if beyond > 0 else treated_in_band)

    @property
    def percent(self) -> float:
        return self.stage if self.definition.strategy == "ramp" else self.definition.traffic

    @property
    def next_stage(self) -> float | None:
        """The stage that a ramp under way would step up to."""
        if self.definition.strategy != "ramp" or not self.started or self.ended:
            return None
        return next((stage for stage in self.definition.ramp.stages if stage > self.stage), None)

    @property
    def stage_began(self) -> int | None:
        """When a ramp last stepped, or resumed after harm. Its stage is judged on the users since."""
        return (self.stage_users_since or self.stage_since) if self.definition.strategy == "ramp" else None

    def late_harm_began(self, phase: PhaseName) -> int | None:
        """Until it resumes. Those users stay apart, or the harm would fade as their cohorts merge."""
        is_last = all(other.id <= self.phases[phase].id for other in self.phases.values())
        return self.harm_since if is_last and self.state in ("paused", "stopped") else None

    @property
    def hold_ends_at(self) -> int | None:
        """None unless the ramp is to step up by itself."""
        hold = self.definition.ramp.hold
        if hold and self.state == "running" and self.next_stage:
            return self.stage_since + 1000 * seconds(hold)
        return None

    @property
    def interrupted(self) -> bool:
        return self.started and self.phases["live"].interrupted

    @property
    def open_phase(self) -> PhaseName | None:
        return next((name for name, phase in self.phases.items() if not phase.closed_at), None)

    def periods(self, name: PhaseName) -> Periods:
        phase = self.phases[name]
        return Periods.of(self.definition, self.generation, phase.id, phase.opened_at)

    def covered_from(self, phase: PhaseName, metric: Metric, kept_since: int) -> int:
        """A metric that is added late counts from the start, unless its events, or a property that it needs,
        were not being kept yet. It then covers the units enrolled from the time returned."""
        needed = [self._kept_from(metric.event_name, name) for name in metric.properties]
        if self.metrics_added_at.get(metric.key, 0) > kept_since:
            needed.append(kept_since)
        since = max(needed, default=0)
        return since if since > self.phases[phase].opened_at else 0

    def _kept_from(self, event: str, property: str) -> int:
        """When one of its metrics first named that property of that event."""
        return min(
            self.metrics_added_at.get(metric.key, 0)
            for metric in self.definition.metrics
            if metric.event_name == event and property in metric.properties
        )

    def slot_of(self, variant: str) -> int:
        return next(index for index, slot in enumerate(self.slots) if slot.key == variant)

    def defined_weights(self) -> list[float]:
        shares = self.definition.shares
        return [shares.get(slot.key, 0.0) for slot in self.slots]

    def with_interruption(self) -> Self:
        name = self.open_phase
        if name is None or name == "shadow":
            return self
        return self.but(phases={**self.phases, name: self.phases[name].but(interrupted=True)})

    def with_gate_noted(self) -> Self:
        layer = self.definition.layer
        partial = self.partial or self.gate < 1 or (layer is not None and layer.range != [0, 100])
        return self.but(widest_gate=max(self.widest_gate, self.gate), partial=partial)


class Change(NamedTuple):
    """An experiment after a step, and the history's words for it. A routine step has none."""

    experiment: Experiment
    action: str = ""
    detail: str = ""
