"""Several nodes on one Redis."""

import json
import re
from pathlib import Path

import pytest

from tests.harness.api import ids
from tests.harness.redis import RedisServer, certificates
from tests.harness.serve import Serve
from tests.harness.topologies import LEAST_RIGHTS, signed_in, user
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), *user("app", "secret")) as server:
        yield server


@pytest.fixture(scope="module")
def nodes(redis, tmp_path_factory):
    """Each has the default archive, in its own data directory; only the first's is ever due."""
    settings = {"redis_url": signed_in(redis.url, "app", "secret"), "workers": 1}
    with (
        Serve(tmp_path_factory.mktemp("first"), archive_every="1s", **settings) as first,
        Serve(tmp_path_factory.mktemp("second"), archive_every="7d", **settings) as second,
    ):
        yield first, second


def test_a_node_with_another_archive_says_so_and_serves_no_part_of_the_log(nodes):
    first, second = nodes
    key = first.create()
    second.assign_all(key, ids(50))
    eventually(lambda: any(first.data_dir.glob("archive/assignments/*/*.parquet")))
    assert len(first.log(key)) == 50
    refused = second.http.get(f"/admin/experiments/{key}/assignments")
    assert (refused.status_code, refused.json()["error"]) == (503, "wrong_archive")
    eventually(lambda: "check --archive" in " ".join(second.status()["problems"]))
    shown = second.command("status")
    assert shown.returncode == 1 and "Problem: This node's archive" in shown.stdout


def test_the_least_rights_are_enough_and_are_the_documented_ones(nodes, redis, tmp_path):
    first, _ = nodes
    key = first.create(
        reshuffle_every="1h",
        metrics=[{"key": "spent", "type": "value"}],
        layer={"key": "l", "range": [0, 100]},
    )
    first.assign_all(key, ids(2_000))
    first.send([{"user_id": "u1", "event": "spent", "value": 2}, {"user_id": "u1", "event": "unused"}])
    eventually(lambda: first.total(key, "total") == 2)
    assert first.command("backup", tmp_path / "backup").returncode == 0
    first.do(key, "stop")
    assert first.http.delete(f"/admin/experiments/{key}").status_code == 204
    assert {denied["object"] for denied in redis.client.acl_log()} == {"info"}

    page = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
    rule = re.search(r"ACL SETUSER allocator on '>PASSWORD' (.*?)```", page, re.DOTALL)[1]
    assert re.sub(r"['\\]", "", rule).split() == LEAST_RIGHTS
    assert not {"+keys", "+config", "+info"} & set(LEAST_RIGHTS)


def test_a_dead_node_is_waited_for_until_it_is_forgotten(nodes):
    first, second = nodes
    key, name = first.create(metrics=[{"key": "waited"}]), second.status()["node"]
    assert "is running" in first.command("forget-node", name).stderr
    assert "No node has the id" in first.command("forget-node", "nobody").stderr

    second.kill_all()
    first.send({"user_id": "perhaps-in-its-journal", "event": "waited"})
    eventually(lambda: f"Node {name} is silent" in " ".join(first.status()["problems"]))
    assert json.loads(first.command("status", "--json").stdout)["inbox_events"] == 1
    assert first.command("forget-node", name).returncode == 0
    first.settle()
    assert "No problems." in first.command("status").stdout
    assert first.total(key) == 0


def test_a_redis_that_may_evict_is_reported_where_it_can_be_asked(tmp_path):
    options = ("--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
    with (
        RedisServer(tmp_path / "redis", *options) as server,
        Serve(tmp_path, redis_url=server.url, workers=1) as node,
    ):
        eventually(lambda: "noeviction" in " ".join(node.status()["problems"]))
        server.client.config_set("maxmemory-policy", "noeviction")
        eventually(lambda: node.status()["problems"] == [])


def test_a_redis_with_an_unknown_certificate_is_not_trusted(tmp_path):
    with RedisServer(tmp_path / "redis", tls=certificates(tmp_path / "tls")) as server:
        node = Serve(tmp_path, redis_url=f"rediss://:the-password@127.0.0.1:{server.port}", workers=1)
        try:
            node.start(wait=False)
            eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in node.output())
            assert node.anonymous.get("/readyz").status_code == 503
        finally:
            node.kill_all()
        assert "the-password" not in node.output() and server.client.dbsize() == 0
