"""`allocator apply`, as a deployment pipeline runs it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from allocator.cli.remote import apply as remote_apply
from allocator.cli.remote.connection import Connection
from allocator.core.errors import Conflict
from tests.harness.api import ok, variants
from tests.harness.cli import Cli

RAMP = {"strategy": "ramp", "ramp": {"stages": [5, 30], "hold": "1h"}}


@pytest.fixture
def cli(node):
    return Cli(node)


@pytest.fixture
def key(request):
    return request.node.name[5:60].strip("_")


@pytest.fixture
def write(tmp_path, key):
    def write(**definition):
        path = tmp_path / f"{key}.json"
        path.write_text(json.dumps({"variants": variants("a", "b"), **definition}))
        return path

    return write


def test_it_shows_what_changes_and_can_be_run_again(node, cli, key, write):
    assert f"Created {key}" in cli("apply", write(), "--start", "--note", "build 1")
    assert cli.json("apply", write(), "--start")["applied"]["action"] == "none"
    assert [(one["action"], one["note"]) for one in node.history(key)] == [
        ("create", "build 1"),
        ("start", "build 1"),
    ]

    shown = cli("apply", write(variants=variants(a=1, b=3), traffic=50))
    assert "  variants[b].weight: 3\n" in shown
    assert "  traffic: 100 -> 50\n" in shown
    assert node.show(key)["allocation"]["weights"] == {"a": 0.25, "b": 0.75}


def test_a_dry_run_changes_nothing_and_foresees_refusals(node, cli, key, write):
    layer = {"key": key, "range": [0, 50]}
    shown = cli("apply", write(layer=layer), "--dry-run", "--start")
    assert f"Would create {key}" in shown
    assert f"Would start {key}" in shown
    assert node.http.get(f"/admin/experiments/{key}").status_code == 404

    node.create(key, layer=layer)
    planned = cli.json("apply", write(layer=layer, variants=variants("a", "c")), "--dry-run")["applied"]
    assert planned["changes"][0] == {"field": "variants", "from": ["a", "b"], "to": ["a", "c"]}
    assert "salt is fixed" in cli.error("apply", write(layer=layer, salt="new"), "--dry-run")
    assert "overlaps" in cli.error("apply", write(layer=layer, key="rival"), "--dry-run")
    assert node.show(key)["version"] == 2


def test_start_takes_a_shadow_but_leaves_a_pause_and_an_ending(node, cli, key, write):
    node.create(key, start=False)
    node.do(key, "shadow")
    assert cli.json("apply", write(), "--start")["state"] == "running"
    node.do(key, "pause")
    assert "stays paused" in cli("apply", write(description="edited"), "--start")
    assert (node.show(key)["state"], node.show(key)["description"]) == ("paused", "edited")
    node.do(key, "stop")
    assert cli.json("apply", write(), "--start")["state"] == "stopped"


def test_hold_stays_off_after_a_step_down_until_asked_for(node, cli, key, write):
    node.create(key, **RAMP)
    node.do(key, "ramp", percent=1)
    for description in ("", "edited", "edited"):
        assert "--resume-hold" in cli("apply", write(**RAMP, description=description), "--start")
        assert node.show(key)["ramp"]["hold"] is None
    resumed = cli.json("apply", write(**RAMP), "--resume-hold")
    assert (resumed["ramp"]["hold"], resumed["allocation"]["percent"]) == ("1h", 1)


def test_what_show_prints_can_be_applied(node, cli, key, tmp_path):
    node.create(key, variants=[{"key": "no", "payload": {"size": 1.0, "big": 1e22}}, {"key": "on"}], **RAMP)
    for name in ("saved.json", "saved.yaml"):
        (tmp_path / name).write_text(cli("show", key, "--json"))
        assert cli("apply", tmp_path / name).startswith(f"{key} already matches")


def test_two_runs_at_once_both_succeed(node, cli, key, write):
    file = write()
    with ThreadPoolExecutor(3) as pool:
        states = list(pool.map(lambda _: cli.json("apply", file, "--start")["state"], range(3)))
    assert states == ["running"] * 3
    assert len(node.history(key)) == 2


def test_a_change_between_its_calls_is_not_undone(node, key, write, monkeypatch):
    class Interrupted(Connection):
        def call(self, *arguments, **options):
            while interruptions:
                interruptions.pop()()
            return super().call(*arguments, **options)

    def apply(file):
        options = remote_apply.Options(start=True, dry_run=False, resume_hold=False)
        return remote_apply.apply(Interrupted(node.url), remote_apply.read_wanted(file, None), options)

    monkeypatch.setenv("ALLOCATOR_ADMIN_TOKEN", node.token)
    node.create(key, start=False)
    interruptions = [lambda: (node.do(key, "start"), node.do(key, "pause"))]
    assert apply(write())["state"] == "paused"

    interruptions = [lambda: ok(node.try_edit(key, traffic=10))]
    with pytest.raises(Conflict, match="Someone else"):
        apply(write(description="mine"))
    assert (node.show(key)["traffic"], node.show(key)["description"]) == (10, "")


def test_every_field_of_a_metric_is_applied_once_shown_and_compared(cli, write, key):
    def file(platforms, tolerance):
        where = {"value": {"gt": 500}, "platform": {"not": platforms}}
        slow = {"key": "slow", "type": "ratio", "per": "served", "where": where, "after": "1d"}
        spend = {"key": "spend", "type": "mean", "cap": 500, "currency": "usd", "guardrail": True}
        return write(metrics=[slow, spend | {"tolerance": tolerance}], dimensions=["country"])

    assert cli.json("apply", file("web", 5))["applied"]["action"] == "create"
    assert cli.json("apply", file("web", 5))["applied"]["action"] == "none"
    assert cli("apply", file(["web", 7], 2.5), "--dry-run").splitlines()[1:] == [
        '  metrics[slow].where.platform.not: ["web"] -> ["web", "7"]',
        "  metrics[spend].tolerance: 5 -> 2.5",
    ]
    shown = " ".join(cli("show", key).split())
    assert 'dimensions ["country"]' in shown
    assert 'slow per served ratio 1d to 7d higher primary where {"value": {"gt": 500}, "platform"' in shown
    assert "guardrail cap 500, currency USD, tolerance 5" in shown
