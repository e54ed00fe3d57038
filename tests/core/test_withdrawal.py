"""A variant that is removed while the edited weights must wait."""

from collections import Counter

import msgspec
import pytest

from allocator.core import editing, lifecycle
from allocator.core.cells import Cell
from allocator.core.decision import compile_plan
from allocator.core.definition import Definition
from allocator.core.outcome import Entry, Needs
from allocator.service.control import steering
from allocator.web.ui.shares import served
from tests.harness.api import ids, variants

EARLIER, LATER = ids(3_000), ids(3_000, "later")
KINDS = [{}, {"random_bucket": 20}, {"strategy": "bandit", "random_bucket": 20}, {"strategy": "ramp"}]


class World:
    """An experiment, with a dictionary for its ledger. `logged` has each user's first counted cell."""

    def __init__(self, **fields):
        self.fields, self.ledger, self.logged, self.epochs = fields, {}, {}, {}
        created = editing.create("x", self.defined(variants("a", "b", "c", "d")), 0, "00", "00").experiment
        self.experiment = lifecycle.start(created, 0).experiment

    def defined(self, listed):
        return Definition.model_validate({"variants": listed, "ramp": {"stages": [40]}, **self.fields})

    def edit(self, listed):
        self.experiment = editing.edit(self.experiment, 1, self.defined(listed)).experiment

    def apply_weights(self):
        self.ledger = self.logged | self.ledger
        self.experiment = editing.apply_weights(self.experiment, 2)

    def answers(self, users):
        plan, answers = compile_plan(self.experiment, 0), {}
        self.epochs[self.experiment.epoch.number] = self.experiment.epoch
        for user in users:
            outcome = plan.decide(user.encode(), {}, 0)
            if outcome.needs is Needs.CLAIM:
                self.ledger.setdefault(user, outcome.entry.cell)
            if outcome.needs and self.ledger.get(user, outcome.entry.cell) != outcome.entry.cell:
                cell = Cell.unpack(self.ledger[user])
                outcome = plan.settle(user.encode(), outcome, cell, self.epochs[cell.epoch])
            answers[user] = entry = msgspec.msgpack.decode(outcome.record, type=Entry)
            if entry.cell:
                self.logged.setdefault(user, entry.cell)
        return answers


def drawn(answers):
    return {user: entry for user, entry in answers.items() if entry.reason != "outside_traffic"}


@pytest.mark.parametrize("fields", KINDS, ids=str)
def test_it_goes_at_once_and_its_users_move_once(fields):
    world = World(**fields)
    before = drawn(world.answers(EARLIER))
    world.edit(variants(a=1, b=3, d=1))
    assert world.experiment.weights_pending
    waiting = drawn(world.answers(EARLIER + LATER))
    assert {entry.variant for entry in waiting.values()} == {"a", "b", "d"}
    for user, entry in before.items():
        if entry.variant == "c":
            assert (waiting[user].enrolled, waiting[user].propensity, waiting[user].cell) == (
                False,
                None,
                None,
            )
        else:
            assert waiting[user] == entry
    assert not any(Cell.unpack(world.logged[user]).slot == 2 for user in LATER if user in world.logged)
    world.apply_weights()
    assert world.answers(list(waiting)) == waiting


def test_its_users_draw_on_the_edited_weights_and_the_rest_enrol_with_their_true_chance():
    world = World()
    world.edit(variants(a=1, b=3, d=0))
    answers = world.answers(ids(20_000)).values()
    shares = Counter((entry.variant, entry.propensity) for entry in answers)
    expected = {
        ("a", 0.25): 0.25,
        ("b", 0.25): 0.25,
        ("d", 0.25): 0.25,
        ("a", None): 1 / 16,
        ("b", None): 3 / 16,
    }
    assert {kind: count / 20_000 for kind, count in shares.items()} == pytest.approx(expected, abs=0.01)
    assert served(world.experiment) == pytest.approx({"a": 5 / 16, "b": 7 / 16, "c": 0, "d": 4 / 16})


def test_later_edits_in_the_wait_move_only_the_users_of_what_they_remove():
    world = World()
    world.edit(variants("a", "b", "d"))
    first = world.answers(EARLIER)
    world.edit(variants(a=1, b=9, e=1))
    second = world.answers(EARLIER)
    assert {entry.variant for entry in second.values()} == {"a", "b", "e"}
    assert all(second[user] == entry for user, entry in first.items() if entry.variant != "d")
    world.apply_weights()
    assert world.answers(EARLIER) == second


def test_a_fallback_gives_the_same_draw():
    world = World()
    world.edit(variants("a", "b"))
    plan = compile_plan(world.experiment, 0)
    for user, entry in world.answers(EARLIER).items():
        assert plan.fallback(user.encode(), plan.decide(user.encode(), {}, 0)).entry.variant == entry.variant


def test_a_paused_experiment_resumes_without_it():
    world = World()
    world.experiment = lifecycle.pause(world.experiment, 1).experiment
    world.edit(variants("a", "b"))
    world.experiment = lifecycle.start(world.experiment, 2).experiment
    assert {entry.variant for entry in world.answers(EARLIER).values()} == {"a", "b"}


def test_the_updater_withdraws_one_that_an_earlier_release_left_waiting():
    world = World()
    slots = world.experiment.slots
    world.edit(variants("a", "b"))
    assert steering.settle_weights(world.experiment, False, 1) is None
    assert steering.settle_weights(world.experiment.but(slots=slots), False, 1).experiment == world.experiment
