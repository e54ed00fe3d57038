"""Whatever admin calls are made, in whatever order, no enrolled user moves against the rules.

One machine holds the rules. It drives the pure core with a dictionary for a ledger, and then a real node.
"""

import copy
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from allocator.core import editing, lifecycle
from allocator.core.cells import Cell
from allocator.core.decision import compile_plan
from allocator.core.definition import Definition
from allocator.core.errors import Refusal
from allocator.core.fields import parse
from allocator.core.outcome import Needs
from allocator.service.control import steering
from allocator.service.control.documents import document
from allocator.store.redis.notes import Notes
from tests.harness.api import ids, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import HEALTHY, visit

DRAWN = ("split", "ramp", "bandit", "random")
ANSWER = ("variant", "reason", "enrolled", "propensity", "epoch")


class Core:
    def __init__(self, definition):
        self.now, self.ledger, self.epochs = 1_000, {}, {}
        self.experiment = editing.create(
            "x", parse(Definition, definition), self.now, "00" * 8, "00"
        ).experiment

    def show(self):
        return document(self.experiment, Notes()).model_dump()

    def do(self, verb, **body):
        return self._step(partial(getattr(lifecycle, verb), **body))

    def edit(self, **changes):
        body = self.experiment.definition.model_dump() | changes
        return self._step(lambda experiment, now: editing.edit(experiment, now, parse(Definition, body)))

    def update(self, luck):
        """What the updater may do: apply edited weights, move a bandit's, and step a healthy ramp."""
        experiment, epoch = self.experiment, self.experiment.epoch
        if experiment.weights_pending:
            self.experiment = editing.apply_weights(experiment, self.now)
        elif experiment.definition.strategy == "bandit" and experiment.state == "running":
            weights = [
                (luck if slot % 2 else 1) * (slot in epoch.drawn) for slot in range(len(epoch.weights))
            ]
            shares = [weight / sum(weights) for weight in weights]
            self.experiment = experiment.but(epoch=epoch.but(number=epoch.number + 1, weights=shares))
        else:
            self._step(lambda experiment, now: steering.step_ramp(experiment, HEALTHY, now))

    def answers(self, users):
        plan, answers = compile_plan(self.experiment, self.now), {}
        self.epochs[self.experiment.epoch.number] = self.experiment.epoch
        for user in users:
            outcome = plan.decide(user.encode(), {}, 0)
            if outcome.needs is Needs.CLAIM:
                self.ledger.setdefault((plan.book, user), outcome.entry.cell)
            if outcome.needs:
                packed = self.ledger.get((plan.book, user))
                cell = packed and Cell.unpack(packed)
                outcome = plan.settle(user.encode(), outcome, cell, cell and self.epochs[cell.epoch])
            if outcome.entry.enrolled:
                self.ledger.setdefault((outcome.entry.book, user), outcome.entry.cell)
            answers[user] = {name: getattr(outcome.entry, name) for name in ANSWER}
        return answers

    def _step(self, step):
        self.now += 2 * 86_400_000
        try:
            change = step(self.experiment, self.now)
        except Refusal:
            return False
        self.experiment = change.experiment if change else self.experiment
        return True


class Http:
    def __init__(self, node, definition):
        self.node, self.key = node, node.create(start=False, **definition)

    def show(self):
        return self.node.show(self.key)

    def do(self, verb, **body):
        return self._taken(self.node.try_do(self.key, verb, **body))

    def edit(self, **changes):
        return self._taken(self.node.try_edit(self.key, **changes))

    def update(self, luck):
        eventually(lambda: not self.show()["allocation"]["weights_pending"])

    def answers(self, users):
        answers = visit(self.node, self.key, users)
        return {user: {name: answer[name] for name in ANSWER} for user, answer in answers.items()}

    def _taken(self, response):
        assert response.status_code in (200, 409, 422, 503), response.text
        return response.is_success


class Rollout(RuleBasedStateMachine):
    def __init__(self, driver):
        super().__init__()
        self.driver, self.users, self.added = driver, ids(60), 0
        self.enrolled = {}  # each user's first live answer
        self.gets = {}  # the variant that they were last served in the test
        self.treated = set()
        self.may_leave = set()  # those who were enrolled before a step down
        self.after_ship = {}
        self.has_dropped = False  # until the weights follow, a new user may draw the dropped variant's part

    @initialize(
        strategy=st.sampled_from(["split", "ramp", "bandit"]),
        groups=st.sampled_from([{}, {"holdout": 10, "random_bucket": 20}]),
        first=st.sampled_from([["start"], ["shadow", "start"], ["shadow"]]),
    )
    def create(self, strategy, groups, first):
        ramp = {"stages": [10, 20, 30], "hold": "1d"}
        self.system = self.driver(
            {"salt": "any", "strategy": strategy, "variants": variants("a", "b", "c"), "ramp": ramp, **groups}
        )
        for verb in first:
            assert self.system.do(verb)

    @rule(verb=st.sampled_from(["start", "start", "pause", "shadow"]))
    def change_state(self, verb):
        self.system.do(verb)

    @rule(percent=st.sampled_from([0, 5, 20, 30, 50, 66]))
    def change_traffic(self, percent):
        before = self.system.show()
        if before["strategy"] == "ramp":
            self.system.do("ramp", percent=percent)
        else:
            self.system.edit(traffic=percent * 1.5)
        if self.system.show()["allocation"]["percent"] < before["allocation"]["percent"]:
            self.may_leave |= self.enrolled.keys()

    @rule(at=st.integers(0, 5), weight=st.sampled_from([0, 0.5, 1, 3]))
    def reweigh(self, at, weight):
        listed = self._variants()
        listed[at % len(listed)]["weight"] = weight
        self.system.edit(variants=listed)

    @rule()
    def add_variant(self):
        self.added += 1
        self.system.edit(variants=[*self._variants(), {"key": f"new{self.added}"}])

    @rule(at=st.integers(0, 5))
    def drop_variant(self, at):
        listed = self._variants()
        del listed[at % len(listed)]
        self.has_dropped |= self.system.edit(variants=listed)

    @rule()
    def reorder_treatments(self):
        control, *treatments = self._variants()
        assert self.system.edit(variants=[control, *reversed(treatments)])

    @precondition(lambda self: len(self.users) > 150)
    @rule(holdback=st.sampled_from([10, 25]), end=st.sampled_from(["ship", "ship", "stop"]))
    def end(self, holdback, end):
        winner = {"variant": self._variants()[-1]["key"], "holdback": holdback}
        self.system.do(end, **(winner if end == "ship" else {}))

    @rule(luck=st.sampled_from([0.2, 5]))
    def updater_acts(self, luck):
        before = self.system.show()
        self.system.update(luck)
        after = self.system.show()
        assert after["state"] == before["state"]
        if before["state"] != "running" or before["allocation"]["stepped_down"]:
            assert after["allocation"]["percent"] == before["allocation"]["percent"]

    @invariant()
    def users_move_only_by_the_rules(self):
        self.users += ids(8, f"since{len(self.users)}-")
        answers, shown = self.system.answers(self.users), self.system.show()
        control, listed = shown["variants"][0]["key"], {variant["key"] for variant in shown["variants"]}
        for user, answer in answers.items():
            if answer["reason"] in DRAWN:
                assert shown["state"] == "running"
                self._check_drawn(user, answer, listed)
                if answer["variant"] != control:
                    self.treated.add(user)
            elif answer["reason"] in ("shipped", "holdback"):
                assert self.after_ship.setdefault(user, answer) == answer
                assert not (answer["enrolled"] and user in self.treated)
                winner = shown["allocation"]["shipped"]["variant"]
                assert answer["variant"] == (winner if answer["reason"] == "shipped" else control)
            else:
                assert answer["variant"] == control
                if shown["state"] == "running":
                    assert user not in self.enrolled or user in self.may_leave

    def _check_drawn(self, user, answer, listed):
        assert answer["variant"] in listed, "a removed variant was served"
        first = self.enrolled.setdefault(user, answer)
        if not first["enrolled"]:
            assert self.has_dropped and not answer["enrolled"]
        elif first["variant"] in listed:
            assert answer == first, "an enrolled user moved"
        else:
            assert not answer["enrolled"]
        if self.gets.get(user) in listed:
            assert answer["variant"] == self.gets[user]
        self.gets[user] = answer["variant"]

    def _variants(self):
        return copy.deepcopy(self.system.show()["variants"])


def run(driver, **sizes):
    seeded = settings(
        derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), **sizes
    )
    run_state_machine_as_test(lambda: Rollout(driver), settings=seeded)


def test_the_core_moves_nobody_against_the_rules():
    run(Core, max_examples=120, stateful_step_count=25)


def test_a_node_moves_nobody_against_the_rules(node):
    run(partial(Http, node), max_examples=5, stateful_step_count=18, phases=[Phase.generate])


def test_the_rules_catch_a_core_that_forgets_its_ledger():
    class Forgetful(Core):
        def answers(self, users):
            self.ledger.clear()
            return super().answers(users)

    with pytest.raises(AssertionError, match="an enrolled user moved"):
        run(Forgetful, max_examples=30, phases=[Phase.generate], report_multiple_bugs=False)
