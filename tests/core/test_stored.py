"""Experiments that a newer release has saved."""

import json
from functools import partial

import pytest

from allocator.core import editing, lifecycle
from allocator.core.decision import compile_plan
from allocator.core.definition import Definition
from allocator.core.errors import Invalid, Unavailable
from allocator.core.experiment import Change, Experiment
from allocator.core.fields import parse
from allocator.core.stored import check_can_save, read_stored
from allocator.core.unknown_fields import drop_unknown_fields
from tests.harness.api import ids, variants

FIELDS = {
    "strategy": "ramp",
    "variants": variants("a", "b", "c"),
    "metrics": [{"key": "first"}, {"key": "second"}, {"key": "third"}],
    "layer": {"key": "page", "range": [0, 100]},
    "ramp": {"stages": [30, 50]},
}
DRAFT = editing.create("x", parse(Definition, FIELDS), 0, "00" * 8, "00").experiment
RUNNING = lifecycle.start(DRAFT, 1).experiment
MAPS = ("targeting", "overrides", "phases", "metrics_added_at", "posteriors", "paused_for_harm")


def objects(value, path=""):
    """Every object with fields in a document, by path."""
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from objects(item, f"{path}/{at}")
    elif isinstance(value, dict):
        if not path.endswith(MAPS):
            yield path, value
        for name, item in value.items():
            yield from objects(item, f"{path}/{name}")


def with_new_fields(experiment):
    document = experiment.model_dump(mode="json")
    for _, found in list(objects(document)):
        found["new"] = ["field", None]
    return Experiment.model_validate_json(json.dumps(document))


def marked(experiment):
    return {path for path, found in objects(json.loads(experiment.model_dump_json())) if "new" in found}


def edit(**changes):
    return partial(editing.edit, definition=parse(Definition, FIELDS | changes))


def test_no_step_drops_a_field_that_it_does_not_know():
    experiment = DRAFT
    for step in (
        edit(variants=variants(a=1, b=2, c=1)),
        lifecycle.shadow,
        edit(variants=variants("a", "c", "b")),
        lifecycle.start,
        partial(lifecycle.ramp, percent=10),
        lifecycle.pause,
        edit(variants=variants(a=1, c=2, b=2, d=1)),
        lambda experiment, now: Change(editing.apply_weights(experiment, now)),
        lifecycle.start,
        partial(lifecycle.ship, variant="b", holdback=5),
        partial(lifecycle.ship, variant="b", holdback=0),
        partial(lifecycle.stop, force=True),
    ):
        before = with_new_fields(experiment)
        experiment = step(before, 5).experiment
        assert marked(experiment) >= marked(before) > {"", "/definition/variants/2", "/slots/0", "/epoch"}, (
            step
        )


def test_leaving_an_unknown_field_out_is_no_edit():
    assert edit()(with_new_fields(RUNNING), 5) is None


def test_a_variants_unknown_fields_follow_it_and_go_with_it():
    listed = [{"key": key, "new": key} for key in "abc"]
    stored = RUNNING.but(definition=Definition.model_validate(FIELDS | {"variants": listed}))
    edited = edit(variants=variants("a", "d", "b"))(stored, 5).experiment.definition
    assert [variant.model_extra for variant in edited.variants] == [{"new": "a"}, {}, {"new": "b"}]


def test_users_may_send_an_unknown_field_only_as_it_is_stored():
    stored = with_new_fields(RUNNING).definition
    sent = stored.model_dump()
    drop_unknown_fields(sent, stored)
    assert parse(Definition, sent) == RUNNING.definition
    for path, _ in objects(stored.model_dump()):
        sent = stored.model_dump()
        dict(objects(sent))[path]["new"] = "changed"
        drop_unknown_fields(sent, stored)
        with pytest.raises(Invalid, match="new is not a known field"):
            parse(Definition, sent)


def newer(experiment=RUNNING, **definition):
    document = experiment.model_dump(mode="json")
    return json.dumps(document | {"definition": document["definition"] | definition}).encode()


def answers(experiment):
    plan = compile_plan(experiment, 5)
    return [plan.decide(user.encode(), {}, 0).entry for user in ids(200)]


VALUES = {
    "metric type": {"metrics": [{"key": "first"}, {"key": "second", "type": "median"}, {"key": "third"}]},
    "rule across fields": {"metrics": [{"key": "first", "cap": 5}]},
    "unit": {"unit": "household"},
    "strategy": {"strategy": "switchback"},
    "targeting": {"targeting": {"age": {"about": 18}}},
    "targeting in a list": {"targeting": {"age": [{"about": 18}]}},
    "weight": {"variants": [{"key": "a", "weight": "auto"}, {"key": "b"}, {"key": "c"}]},
}


def test_what_is_understood_is_read_as_it_is():
    assert read_stored(RUNNING.model_dump_json().encode(), None) == RUNNING


@pytest.mark.parametrize("known", [None, DRAFT, RUNNING], ids=["unknown", "a draft", "running"])
@pytest.mark.parametrize("value", VALUES)
def test_an_unknown_value_is_halted_as_told_and_never_written_over(value, known):
    document = newer(**VALUES[value])
    read = read_stored(document, known)
    assert json.loads(read.model_dump_json()) == json.loads(document)
    assert "secret" not in read.model_dump(exclude={"secret"})
    for step in (lifecycle.pause, lifecycle.stop):
        halted = step(RUNNING, 5).experiment
        followed = read_stored(newer(halted, **VALUES[value]), read)
        assert {(one.variant, one.reason) for one in answers(followed)} == {("a", halted.state)}
        check_can_save(own := step(read, 5))
        assert json.loads(own.experiment.model_dump_json()) == json.loads(newer(halted, **VALUES[value]))
    with pytest.raises(Unavailable, match="newer release"):
        check_can_save(lifecycle.ship(read, 5, "b", 0))
    with pytest.raises(Unavailable, match="newer release"):
        edit(description="Changed")(read, 5)


def test_an_unknown_metric_changes_no_answer_and_ends_those_that_are_counted():
    read = read_stored(newer(**VALUES["metric type"]), None)
    assert answers(read) == answers(RUNNING)
    assert [metric.key for metric in read.definition.metrics] == ["first"]


def test_an_unknown_unit_is_not_counted():
    read = read_stored(newer(RUNNING.but(reweighted=True), **VALUES["unit"]), RUNNING)
    assert read.definition.metrics == []


def test_an_unknown_rule_enrols_nobody_and_moves_nobody():
    read = read_stored(newer(**VALUES["targeting"]), RUNNING)
    expected = [(one.variant, "fallback", False) for one in answers(RUNNING)]
    assert [(one.variant, one.reason, one.enrolled) for one in answers(read)] == expected


@pytest.mark.parametrize("known", [None, DRAFT, RUNNING.but(generation="other")])
def test_with_no_earlier_rule_to_go_by_everyone_gets_the_control(known):
    for _ in range(2):
        known = read_stored(newer(**VALUES["strategy"]), known)
        assert {(one.variant, one.reason, one.enrolled) for one in answers(known)} == {
            ("a", "fallback", False)
        }


@pytest.mark.parametrize(
    ("state", "reason"), [("paused", "paused"), ("stopped", "stopped"), ("odd", "paused")]
)
def test_a_newer_format_is_served_as_last_known_until_its_state_changes(state, reason):
    document = RUNNING.model_dump(mode="json") | {"format": 2, "slots": "elsewhere"}
    assert read_stored(json.dumps(document).encode(), None) is None
    read = read_stored(json.dumps(document).encode(), RUNNING)
    assert answers(read) == answers(RUNNING)
    with pytest.raises(Unavailable):
        check_can_save(lifecycle.pause(read, 5))
    halted = read_stored(json.dumps(document | {"state": state}).encode(), read)
    assert {(one.variant, one.reason) for one in answers(halted)} == {("a", reason)}
    assert json.loads(halted.model_dump_json()) == document | {"state": state}


@pytest.mark.parametrize("document", [b"{", b"[]", b'{"definition": {}}', b"\xff"])
def test_a_damaged_document_leaves_what_was_known(document):
    assert read_stored(document, None) is None
    assert answers(read_stored(document, RUNNING)) == answers(RUNNING)
