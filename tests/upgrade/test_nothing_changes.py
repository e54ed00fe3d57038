"""An upgraded node shows what the release showed. These tests only read."""

import pytest

from tests.harness.api import ok
from tests.upgrade import reading
from tests.upgrade.experiments import DELETED, KEYS, LASTING_PHASES, PHASES, STICKY


@pytest.mark.parametrize(("key", "phase"), PHASES)
def test_the_report_is_unchanged(old, upgraded, key, phase):
    old.shown.check_report(upgraded, key, phase)


@pytest.mark.parametrize(("key", "phase"), LASTING_PHASES)
def test_the_export_is_unchanged(old, upgraded, key, phase):
    old.shown.check_export(upgraded, key, phase)


@pytest.mark.parametrize("key", KEYS)
def test_the_log_is_unchanged(old, upgraded, key):
    old.shown.check_log(upgraded, key)


@pytest.mark.parametrize("key", KEYS)
def test_the_definition_epochs_and_history_are_unchanged(old, upgraded, key):
    old.shown.check_past(upgraded, key)


@pytest.mark.parametrize("key", STICKY)
def test_nobody_changes_variant(old, upgraded, key):
    found = reading.answers(upgraded, key, list(old.draws[key]), peek=True)
    reading.assert_same(reading.draws(found), old.draws[key], key)


def test_a_deleted_experiment_stays_deleted(upgraded):
    assert {one["key"] for one in ok(upgraded.http.get("/admin/experiments"))} == set(KEYS)
    assert upgraded.http.get("/assign", params={"experiment": DELETED, "user_id": "u1"}).status_code == 404
