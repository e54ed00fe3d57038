"""A node among newer ones, whose saves are made here straight in Redis."""

import json
import secrets

import pytest
from starlette.datastructures import QueryParams

from allocator.core.definition import Definition
from allocator.core.metric import Metric
from allocator.store.redis import keys
from allocator.web.ui.form import fields_of
from tests.harness.api import ids, ok, variants
from tests.harness.cli import Cli
from tests.harness.dashboard import Visitor
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.rollout.crowd import act, allocation, redis_of, refused, visit

NEW_METRIC = Metric(key="m").model_dump() | {"type": "percentile"}


def stored(node, key):
    with redis_of(node) as redis:
        return json.loads(redis.hget(keys.shared("experiments"), key))


def save(node, document):
    key, token = document["key"], secrets.token_hex(6)
    with redis_of(node) as redis, redis.pipeline() as together:
        together.hset(keys.shared("experiments"), key, json.dumps(document))
        together.hset(keys.shared("tokens"), key, token).hset(keys.shared("catalog"), "token", token)
        together.execute()
    # A save of the node's own waits for every process to have followed the catalog.
    node.create(start=False)


def objects_of(document):
    definition = document["definition"]
    sections = [definition[name] for name in ("ramp", "bandit", "analysis")]
    items = [definition["variants"][1], definition["metrics"][0], document["slots"][1]]
    return [document, definition, document["epoch"], document["phases"]["live"], *sections, *items]


def test_fields_that_it_does_not_know_outlast_every_kind_of_save(node, event, tmp_path):
    written = {
        "strategy": "bandit",
        "variants": variants("a", "b"),
        "metrics": [{"key": "m", "event": event}],
        "bandit": {"update_every": "1s", "min_users": 5},
    }
    key = node.create(**written)
    document = stored(node, key)
    for found in objects_of(document):
        found["new"] = {"field": 1}
    save(node, document)

    def assert_kept(description):
        document = stored(node, key)
        assert document["definition"]["description"] == description
        assert all(found["new"] == {"field": 1} for found in objects_of(document))

    act(node, visit(node, key, ids(300)), event, {"a": 0.1, "b": 0.6})
    eventually(lambda: allocation(node, key)["epoch"] > 1)
    assert_kept("")
    node.do(key, "pause")
    assert node.assign(key, "u1")["reason"] == "paused"

    shown = ok(node.try_edit(key, description="By the API"))
    assert shown["new"] == shown["variants"][1]["new"] == {"field": 1}
    assert_kept("By the API")
    assert node.history(key)[-1]["changes"].keys() == {"description"}
    refused(node.try_edit(key, other=1), 422, "other is not a known field")
    refused(node.try_edit(key, new=2), 422, "new is not a known field")

    with Visitor(node.url, node.token) as visitor:
        path = f"/ui/experiments/{key}/edit"
        typed = fields_of(Definition(**written, description="By the form")).multi_items()
        form = QueryParams([*typed, *visitor.hidden(path).items(), ("stage", "confirmed")])
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        assert visitor.post(path, content=str(form), headers=headers).status_code == 303
    assert_kept("By the form")

    (file := tmp_path / f"{key}.json").write_text(json.dumps(written | {"description": "By apply"}))
    assert [change["field"] for change in Cli(node).json("apply", file)["applied"]["changes"]] == [
        "description"
    ]
    node.do(key, "stop")
    assert_kept("By apply")


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("older"), workers=1) as serve:
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"metrics": [Metric(key="conversion").model_dump(), NEW_METRIC]}, "split"),
        ({"metrics": [NEW_METRIC]}, "split"),
        ({"unit": "household"}, "fallback"),
        ({"strategy": "switchback"}, "fallback"),
        ({"targeting": {"age": {"about": 18}}}, "fallback"),
    ],
    ids=["second metric", "first metric", "unit", "strategy", "targeting"],
)
def test_a_value_that_it_does_not_know_stops_neither_the_others_nor_a_pause(older, tmp_path, value, reason):
    key, other = older.create(), older.create()
    variant, document = older.assign(key, "u1")["variant"], stored(older, key)
    document["definition"] |= value
    save(older, document)
    assert older.assign(key, "u1").items() >= {"variant": variant, "reason": reason}.items()
    older.assign(other, "u1")
    eventually(lambda: older.total(other) == 1)
    older.do(other, "pause")
    assert older.assign(other, "u1")["reason"] == "paused"

    eventually(lambda: allocation(older, key)["alarms"] == ["updater_failing"])
    assert any(problem.startswith(f"{key} was saved by a newer") for problem in older.status()["problems"])
    assert older.show(key).items() >= value.items()
    refused(older.try_edit(key, description="Changed"), 503, "newer release")
    refused(older.try_do(key, "ship", variant="b"), 503, "newer release")
    refused(older.http.get(f"/admin/experiments/{key}/results"), 503, "newer release")
    (file := tmp_path / f"{key}.json").write_text(json.dumps({"variants": variants("a", "b")}))
    assert "newer release" in Cli(older).error("apply", file)
    assert key in Cli(older)("show", key)
    with Visitor(older.url, older.token) as visitor:
        assert "No report" in visitor.get("/ui").text
        assert "open the page on a newer node" in visitor.get(f"/ui/experiments/{key}").text
        assert visitor.get(f"/ui/experiments/{key}/pause").status_code == 200
    assert stored(older, key) == document

    save(older, document | {"state": "paused"})
    assert older.assign(key, "u1")["reason"] == "paused"
    older.do(key, "stop")
    assert older.assign(key, "u1")["reason"] == "stopped"
    assert stored(older, key)["definition"] == document["definition"]
