"""An upgrade happens once, however often it is started."""

import random
import time

import pytest

from tests.harness.waiting import eventually
from tests.upgrade.experiments import KEYS
from tests.upgrade.old_data import wait_until_counted

KILLS = 6


@pytest.fixture(scope="module")
def finished(old, tmp_path_factory):
    """A node that was upgraded undisturbed and then stopped, and the seconds that the upgrade took."""
    node, began = old.serve(tmp_path_factory.mktemp("finished")), time.monotonic()
    with node:
        wait_until_counted(node)
        seconds = time.monotonic() - began
        assert node.stop() == 0
    return node, seconds


def test_a_second_start_changes_nothing(old, finished):
    node, _ = finished
    with node:
        old.shown.check_rows_and_reports(node)
        for key in KEYS:
            old.shown.check_past(node, key)
        eventually(lambda: node.status()["problems"] == [])
    assert "Traceback" not in node.output(), node.output()


def test_an_upgrade_that_is_killed_resumes(old, finished, tmp_path):
    _, seconds = finished
    chance, node = random.Random(1), old.serve(tmp_path)
    for kill in range(KILLS):
        # Each start gets further than the last. The first fifth of one goes on imports.
        share = 0.2 + 0.8 * (kill + chance.random()) / KILLS
        try:
            node.start(wait=False)
            time.sleep(share * seconds)
            assert node.process.poll() is None, node.output()
        finally:
            node.kill_all()
    with node:
        wait_until_counted(node)
        old.shown.check_rows_and_reports(node)
