"""The decision: an experiment compiled into a pure function from a user to an outcome.

One hash of the id gives four draws: the variant, the gate, the random bucket and the holdback. Holdouts and
layers hash again, with a seed that other experiments share.
"""

from bisect import bisect_right
from collections.abc import Mapping

from xxhash import xxh3_128_intdigest as draws

from allocator.core.cells import Book, Cell, Group
from allocator.core.experiment import CONTROL, Epoch, Experiment, PhaseName
from allocator.core.hashing import DRAW, DRAWS, edges, seed, threshold
from allocator.core.outcome import Needs, Outcome
from allocator.core.outcomes import Outcomes
from allocator.core.stored import PartlyRead

_PHASES: dict[str, PhaseName] = {"shadow": "shadow", "running": "live", "shipped": "holdback"}
_REMEMBERED_CELLS = 4_096


def compile_plan(experiment: Experiment, now: int) -> "Plan":
    if isinstance(experiment, PartlyRead) and experiment.serves != "exactly":
        return UnsurePlan(experiment, now)
    return _by_state(experiment, now)


def _by_state(experiment: Experiment, now: int) -> "Plan":
    live = WithdrawingPlan if experiment.withdrawn else LivePlan
    kinds = {"shadow": ShadowPlan, "running": live, "shipped": ShippedPlan}
    return kinds.get(experiment.state, Plan)(experiment, now)


class Plan:
    """The rules that all states share. Alone, it serves the control: a draft, a pause or a stop."""

    def __init__(self, experiment: Experiment, now: int) -> None:
        definition = experiment.definition
        self.experiment = experiment
        self.dimensions = tuple(definition.dimensions)
        name = _PHASES.get(experiment.state)
        self.book = Book(experiment.generation, 0)  # where `settle` wants its enrolments looked up
        self.expires_at = 0  # when a reshuffle calls for a new plan; never, if 0
        if name in experiment.phases:
            periods = experiment.periods(name)
            self.book = periods.book(periods.number(now))
            self.expires_at = periods.end(self.book.period)
        self._outcomes = outcomes = Outcomes(experiment, name, self.book)

        forced = {key: experiment.slot_of(key) for key in set(definition.overrides.values())}
        overrides = {key: outcomes.unenrolled("override", slot) for key, slot in forced.items()}
        self._overrides = {user.encode(): overrides[key] for user, key in definition.overrides.items()}
        self._targeting = [(key, frozenset(values)) for key, values in definition.targeting.items() if name]
        self._untargeted = outcomes.unenrolled("not_targeted")
        self._idle = outcomes.unenrolled(experiment.state)

        self._seed = seed("experiment", experiment.salt)
        self._per_request = definition.unit == "request"
        self._redraws = self._per_request or definition.reshuffle_every is not None
        self._period_seed = seed("period", experiment.salt, self.book.phase, self.book.period)

        group = definition.holdout_group
        self._holdout_seed = seed("holdout group", group) if group else seed("holdout", experiment.salt)
        self._holdout = threshold(definition.holdout / 100)
        self._held_out = outcomes.enrolled("holdout", Cell(Group.HOLDOUT, CONTROL, 1), 1.0)

    def decide(self, user: bytes, attributes: Mapping[str, str | None], luck: int) -> Outcome:
        """`luck` differs on every call; only per-request draws use it."""
        if user in self._overrides:
            return self._overrides[user]
        for name, values in self._targeting:
            if attributes.get(name) not in values:
                return self._untargeted
        return self._draw(user, luck)

    def settle(self, user: bytes, asked: Outcome, cell: Cell | None, epoch: Epoch | None) -> Outcome:
        """The answer, once the ledger has said what it holds. `epoch` is the cell's own."""
        return asked

    def fallback(self, user: bytes, asked: Outcome) -> Outcome:
        """The answer when the ledger cannot say."""
        return asked

    def _draw(self, user: bytes, luck: int) -> Outcome:
        return self._idle

    def _fresh(self, user: bytes, luck: int) -> int:
        """Draws for this request or period. Who enters is still decided by user."""
        return draws(user, luck if self._per_request else self._period_seed)


class ShadowPlan(Plan):
    def __init__(self, experiment: Experiment, now: int) -> None:
        super().__init__(experiment, now)
        self._edges = edges(experiment.shadow_weights)
        self._variants = [
            self._outcomes.enrolled("shadow", Cell(Group.COMPARED, slot, 1), weight)
            for slot, weight in enumerate(experiment.shadow_weights)
        ]

    def _draw(self, user: bytes, luck: int) -> Outcome:
        bits = self._fresh(user, luck) if self._redraws else draws(user, self._seed)
        return self._variants[bisect_right(self._edges, bits & DRAW)]


class LivePlan(Plan):
    def __init__(self, experiment: Experiment, now: int) -> None:
        super().__init__(experiment, now)
        definition, epoch, outcomes = experiment.definition, experiment.epoch, self._outcomes
        self._outside = outcomes.unenrolled("outside_traffic")
        self._settled: dict[Cell, Outcome] = {}
        self._unenrolled: dict[tuple[str, int], Outcome] = {}

        layer = definition.layer
        self._layer_seed = seed("layer", layer.key) if layer else None
        self._layer_from, self._layer_to = (
            threshold(end / 100) for end in (layer.range if layer else (0, 100))
        )

        moving = experiment.keeps_ledger
        edited = moving and experiment.reweighted
        self._gate = threshold(experiment.gate)
        self._kept_gate = threshold(experiment.kept_gate) if moving else 0
        self._outside_unless_enrolled = outcomes.unenrolled("outside_traffic", needs=Needs.LOOKUP)

        group = Group.BEYOND_PLAN if experiment.plan_met_at else Group.COMPARED
        self._edges = edges(epoch.weights)
        self._variants = [
            self._new(Cell(group, slot, epoch.number), moving) for slot in range(len(self._edges))
        ]

        # The holdout is taken out first, so the bucket is a larger share of those who are left.
        self._random = threshold(definition.random_bucket / max(100 - definition.holdout, 0.01))
        if definition.strategy == "ramp":
            self._randoms = [outcomes.enrolled("random", Cell(Group.RANDOM, CONTROL, 1), 1.0)]
        else:
            number = epoch.number if experiment.reweighted else 1
            self._randoms = [self._new(Cell(Group.RANDOM, slot, number), edited) for slot in epoch.drawn]

    def _new(self, cell: Cell, stored: bool) -> Outcome:
        needs = Needs.CLAIM if stored else Needs.NOTHING
        return self._outcomes.drawn(cell, self.experiment.epoch, needs)

    def _draw(self, user: bytes, luck: int) -> Outcome:
        if self._holdout and draws(user, self._holdout_seed) & DRAW < self._holdout:
            return self._held_out
        if self._layer_seed is not None and not (
            self._layer_from <= draws(user, self._layer_seed) & DRAW < self._layer_to
        ):
            return self._outside
        bits = draws(user, self._seed)
        variant = (self._fresh(user, luck) if self._redraws else bits) & DRAW
        if self._random and bits >> 64 & DRAW < self._random:
            return self._randoms[variant * len(self._randoms) >> 32]
        if self._gate < DRAWS and (gate := bits >> 32 & DRAW) >= self._gate:
            return self._outside_unless_enrolled if gate < self._kept_gate else self._outside
        return self._variants[bisect_right(self._edges, variant)]

    def settle(self, user: bytes, asked: Outcome, cell: Cell | None, epoch: Epoch | None) -> Outcome:
        if cell is None or epoch is None:
            return asked
        if self.experiment.slots[cell.slot].removed_by:
            return self._without_enrolment(asked.entry.reason, self._drawn_again(user, cell.slot))
        if cell not in self._settled:
            if len(self._settled) >= _REMEMBERED_CELLS:
                self._settled.clear()
            self._settled[cell] = self._outcomes.drawn(cell, epoch)
        return self._settled[cell]

    def fallback(self, user: bytes, asked: Outcome) -> Outcome:
        slot = asked.entry.cell[1] if asked.entry.cell else CONTROL
        return self._without_enrolment("fallback", self._drawn_again(user, slot))

    def _drawn_again(self, user: bytes, slot: int) -> int:
        """Draw on the weights that followed the removal, so that later weights move nobody."""
        while epoch := self.experiment.slots[slot].removed_by:
            draw = draws(user, seed("removed", self.experiment.salt, slot)) & DRAW
            slot = bisect_right(edges(epoch.weights), draw)
        return slot

    def _without_enrolment(self, reason: str, slot: int) -> Outcome:
        if reason == "outside_traffic":
            reason = self.experiment.definition.strategy
        if (reason, slot) not in self._unenrolled:
            self._unenrolled[reason, slot] = self._outcomes.unenrolled(reason, slot)
        return self._unenrolled[reason, slot]


class WithdrawingPlan(LivePlan):
    """A variant is removed, but the hash must keep the old weights until the ledger holds every earlier user.

    Whoever hashes to that variant may have had it, so all of them draw again as its users do. The claim of
    its cell keeps them where they land once the weights have moved.
    """

    def __init__(self, experiment: Experiment, now: int) -> None:
        super().__init__(experiment, now)
        withdrawn = experiment.withdrawn
        self._withdrawn = {
            outcome: slot
            for outcome in (*self._variants, *self._randoms)
            if (slot := experiment.slot_of(outcome.entry.variant)) in withdrawn
        }
        self._redrawn: dict[tuple[Outcome, int], Outcome] = {}

    def _draw(self, user: bytes, luck: int) -> Outcome:
        drawn = super()._draw(user, luck)
        if drawn not in self._withdrawn:
            return drawn
        slot = self._drawn_again(user, self._withdrawn[drawn])
        if (drawn, slot) not in self._redrawn:
            self._redrawn[drawn, slot] = self._outcomes.redrawn(drawn, slot)
        return self._redrawn[drawn, slot]


class ShippedPlan(Plan):
    """The winner for all but the holdback, which is measured against an equal slice of like users.

    Both slices come from users who never saw a treatment. One who was drawn into the control with
    propensity p stands for 1/p users, and is that much likelier to be chosen.
    """

    def __init__(self, experiment: Experiment, now: int) -> None:
        super().__init__(experiment, now)
        assert experiment.shipment
        winner, outcomes = experiment.shipment.slot, self._outcomes
        self._share = experiment.shipment.holdback / 100
        self._winner = outcomes.unenrolled("shipped", winner)
        self._winner_unless_untreated = outcomes.unenrolled("shipped", winner, needs=Needs.LOOKUP)
        self._held_back = outcomes.enrolled("holdback", Cell(Group.COMPARED, CONTROL, 1), 0.5)
        self._matched = outcomes.enrolled("shipped", Cell(Group.COMPARED, winner, 1), 0.5)
        self._fallbacks = (outcomes.unenrolled("fallback", winner), outcomes.unenrolled("fallback", CONTROL))
        if not self._share:
            self._held_out = outcomes.unenrolled("holdout")

        live = experiment.but(
            state="running", reweighted=experiment.reweighted and experiment.epoch.number > 1
        )
        self._live = LivePlan(live, now)
        self._live._gate = threshold(experiment.widest_gate)
        self._live._holdout = 0
        self.book = self._live.book

    def _draw(self, user: bytes, luck: int) -> Outcome:
        if self._holdout and draws(user, self._holdout_seed) & DRAW < self._holdout:
            return self._held_out
        if not self._share:
            return self._winner
        if self._redraws:
            return self._slice(self._fresh(user, luck), CONTROL, 1.0)
        before = self._live._draw(user, luck)
        if before.needs:
            return self._winner_unless_untreated
        slot = before.entry.cell[1] if before.entry.cell else CONTROL
        return self._slice(draws(user, self._seed), slot, before.entry.propensity or 1.0)

    def settle(self, user: bytes, asked: Outcome, cell: Cell | None, epoch: Epoch | None) -> Outcome:
        if cell is None or epoch is None:
            return self._slice(draws(user, self._seed), CONTROL, 1.0)
        propensity = 1 / len(epoch.drawn) if cell.group == Group.RANDOM else epoch.weight(cell.slot)
        return self._slice(draws(user, self._seed), cell.slot, propensity or 1.0)

    def fallback(self, user: bytes, asked: Outcome) -> Outcome:
        return self._fallbacks[self.settle(user, asked, None, None) is self._held_back]

    def _slice(self, bits: int, slot: int, propensity: float) -> Outcome:
        if slot != CONTROL:
            return self._winner
        width, draw = threshold(min(self._share / propensity, 0.5)), bits >> 96
        if draw < width:
            return self._held_back
        return self._matched if draw >= DRAWS - width else self._winner


class UnsurePlan(Plan):
    """This release cannot read a rule about who gets what. It answers `fallback`, and so enrols nobody."""

    def __init__(self, experiment: PartlyRead, now: int) -> None:
        super().__init__(experiment, now)
        self._understood = _by_state(experiment, now)
        self._is_active = experiment.state in _PHASES
        self._fallbacks = {
            slot.key: self._outcomes.unenrolled(
                "fallback", at if experiment.serves == "as_known" else CONTROL
            )
            for at, slot in enumerate(experiment.slots)
        }

    def decide(self, user: bytes, attributes: Mapping[str, str | None], luck: int) -> Outcome:
        outcome = self._understood.decide(user, attributes, luck)
        if self._is_active and outcome.entry.reason != "override":
            return self._fallbacks[outcome.entry.variant]
        return outcome
