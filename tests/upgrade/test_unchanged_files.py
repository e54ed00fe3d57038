"""A deployment goes on applying the files that it wrote for the release, whose default margin was 10."""

import json

from tests.harness.api import ok, variants
from tests.harness.cli import Cli
from tests.upgrade.experiments import DEFINITIONS

WRITTEN = {"variants": variants("a", "b")} | DEFINITIONS["plain"]


def assert_untouched(old, node):
    assert node.show("plain")["analysis"]["margin"] == 10
    old.shown.check_past(node, "plain")


def test_apply_changes_nothing(old, upgraded, tmp_path):
    file = tmp_path / "plain.json"
    file.write_text(json.dumps({"key": "plain"} | WRITTEN))
    assert Cli(upgraded).json("apply", file)["applied"]["action"] == "none"
    assert_untouched(old, upgraded)


def test_put_changes_nothing(old, upgraded):
    assert upgraded.http.post("/admin/experiments/plain/check", json=WRITTEN).status_code == 204
    ok(upgraded.http.put("/admin/experiments/plain", json=WRITTEN))
    assert_untouched(old, upgraded)


def test_a_new_experiment_from_the_same_file_gets_the_new_margin(upgraded):
    assert ok(upgraded.http.put("/admin/experiments/fresh", json=WRITTEN))["analysis"]["margin"] == 2
