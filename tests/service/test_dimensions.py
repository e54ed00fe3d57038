"""Dimensions, from every door to the log and the archive."""

import csv
import io
import json

import pyarrow.parquet as pq
import pytest
import redis

from allocator.core.columns import LOG_COLUMNS
from allocator.store.disk.datadir import DataDir
from tests.harness.api import ids, ok
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.service.test_kept_events import archived

DIMENSIONS = ["country", "device"]


def logged(node, key, count, names=DIMENSIONS):
    """Each user's values, once the log has that many answers."""

    def read():
        rows = node.log(key)
        assert len(rows) == count
        return {row["user_id"]: tuple(row[name] for name in names) for row in rows}

    return eventually(read)


@pytest.mark.parametrize(
    "fields",
    [{}, {"strategy": "bandit"}, {"unit": "request"}, {"targeting": {"country": ["JP"]}}, {"start": False}],
    ids=str,
)
def test_every_door_logs_them_and_a_peek_logs_nothing(node, fields):
    key = node.create(dimensions=DIMENSIONS, **fields)
    given = {"device": "iPhone 15+", "country": "한국", "email": "a@b.c"}
    query = {f"attr.{name}": value for name, value in given.items()}
    ask = {"experiment": key, "attributes": given}

    node.assign(key, "peek", peek=True, **query)
    ok(node.http.post("/ofrep/v1/evaluate/flags", json={"context": {"targetingKey": "bulk", **given}}))
    for user in ("get", "get-again", "사용자"):
        node.assign(key, user, **query)
    ok(node.http.get("/assign", params={**query, "experiment": key, "user_id": "sorted"}))
    ok(node.http.post("/assign", json=ask | {"user_id": "post"}))
    ok(node.http.post("/assign", content=iter([json.dumps(ask | {"user_id": "chunked"}).encode()])))
    ok(node.http.post(f"/ofrep/v1/evaluate/flags/{key}", json={"context": {"targetingKey": "flag", **given}}))
    batch = [
        {"experiment": key, "user_id": "none"},
        ask | {"user_id": "batch"},
        ask | {"user_id": "peek", "peek": True},
        {"experiment": key, "user_id": "half", "attributes": {"device": "tv"}},
    ]
    ok(node.http.post("/assign/batch", json=batch))

    whole = ("get", "get-again", "사용자", "sorted", "post", "chunked", "flag", "batch")
    expected = dict.fromkeys(whole, ("한국", "iPhone 15+")) | {"none": (None, None), "half": (None, "tv")}
    assert logged(node, key, 10) == expected
    stored = {'{"country":"한국","device":"iPhone 15+"}': 8, '{"device":"tv"}': 1, None: 1}
    counting = "SELECT attributes, count(*) WHERE experiment = ? GROUP BY ALL"
    eventually(lambda: dict(archived(node, "assignments", counting, key)) == stored)
    assert logged(node, key, 10) == expected


def test_a_bandits_returning_user_is_logged_with_each_calls_own(node):
    key = node.create(strategy="bandit", dimensions=["country"])
    for country in ("KR", "JP", "BR"):
        node.assign(key, "u1", **{"attr.country": country})
    eventually(lambda: sorted(row["country"] for row in node.log(key)) == ["BR", "JP", "KR"])


def test_no_value_fails_an_answer(node):
    key = node.create(dimensions=["d"])
    in_json = {
        "number": (4.0, "4"),
        "boolean": (False, "false"),
        "json-null": (None, None),
        "empty": ("", None),
        "spaces": (" \t", None),
        "list": (["a"], None),
        "object": ({"a": 1}, None),
        "long": ("x" * 5_000, "x" * 256),
        "long-korean": ("한" * 100, "한" * 85),
        "nul": ("a\0b", "a\ufffdb"),
        "surrogate": ("a\ud83d", "a\ufffd"),
        "quotes": ('a"\\\n,b', 'a"\\\n,b'),
    }
    for user, (value, _) in in_json.items():
        body = json.dumps({"experiment": key, "user_id": user, "attributes": {"d": value}})
        assert ok(node.http.post("/assign", content=body))["enrolled"]
    in_query = {"bytes": ("%ff%00", "\ufffd\ufffd"), "plus": ("a+b%2B", "a b+"), "twice": ("a&attr.d=b", "b")}
    for user, (value, _) in in_query.items():
        assert ok(node.http.get(f"/assign?experiment={key}&user_id={user}&attr.d={value}"))["enrolled"]

    expected = {user: (kept,) for user, (_, kept) in (in_json | in_query).items()}
    assert logged(node, key, len(expected), ["d"]) == expected


def test_an_edit_takes_effect_at_once_and_experiments_keep_their_own(node):
    key, other = node.create(dimensions=["country"]), node.create(dimensions=["device"])

    def ask(user):
        for experiment in (key, other):
            node.assign(experiment, user, **{"attr.country": "KR", "attr.device": "tv"})

    ask("first")
    ok(node.try_edit(key, dimensions=["device"]))
    ask("second")
    ok(node.try_edit(key, dimensions=[]))
    ask("third")
    eventually(lambda: [tuple(row) for row in node.log(key)] == [LOG_COLUMNS] * 3)
    ok(node.try_edit(key, dimensions=DIMENSIONS))
    ask("fourth")

    assert logged(node, key, 4) == {
        "first": ("KR", None), "second": (None, "tv"), "third": (None, None), "fourth": ("KR", "tv"),
    }  # fmt: skip
    assert set(logged(node, other, 4, ["device"]).values()) == {("tv",)}


def test_the_csv_has_them_last_and_as_text(node):
    names = ["=name", "attributes", "batch"]
    key = node.create(dimensions=names)
    node.assign_all(key, ["u1"], attributes={"=name": "=1+1", "attributes": "a,b"})
    assert logged(node, key, 1, names) == {"u1": ("=1+1", "a,b", None)}
    text = node.http.get(f"/admin/experiments/{key}/assignments", params={"format": "csv"}).text
    head, row = csv.reader(io.StringIO(text))
    assert head == [*LOG_COLUMNS, "'=name", "attributes", "batch"]
    assert row[-3:] == ["'=1+1", "a,b", ""]


def test_a_new_value_on_every_call_is_logged_and_adds_no_meters(node):
    key, users = node.create(dimensions=["session"]), ids(10_000)
    asks = [{"experiment": key, "user_id": user, "attributes": {"session": f"s-{user}"}} for user in users]
    ok(node.http.post("/assign/batch", json=asks))
    assert logged(node, key, len(users), ["session"]) == {user: (f"s-{user}",) for user in users}
    eventually(lambda: node.metric("allocator_assignments_total", experiment=key) == len(users))
    assert node.anonymous.get("/metrics").text.count(f'assignments_total{{experiment="{key}"') == 2


def test_a_bandits_fallback_is_logged_with_them(tmp_path):
    with Serve(tmp_path, workers=1) as node:
        key, (store,) = node.create(strategy="bandit", dimensions=["country"]), node.children("redis")
        store.suspend()
        # The first waits out the deadline, and the second is not kept waiting.
        for user, country in (("u1", "KR"), ("u2", "JP")):
            assert node.assign(key, user, **{"attr.country": country})["reason"] == "fallback"
        store.resume()
        eventually(lambda: node.status()["redis_up"])
        assert logged(node, key, 2, ["country"]) == {"u1": ("KR",), "u2": ("JP",)}


def test_what_no_definition_names_is_in_no_file_and_not_in_redis(tmp_path):
    def everything_in_redis():
        with redis.Redis.from_url(DataDir(node.data_dir).private_redis_url()) as client:
            client.config_set("rdbcompression", "no")
            return b"".join(name + (client.dump(name) or b"") for name in client.scan_iter())

    def everything_on_disk():
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        tables = [pq.read_table(path).to_pylist() for path in files if path.suffix == ".parquet"]
        return b"".join(path.read_bytes() for path in files) + str(tables).encode()

    def check(stored):
        assert b"named-attribute" in stored and b"named-property" in stored
        assert b"unnamed" not in stored

    with Serve(tmp_path, workers=1, archive_every="1h") as node:
        metrics = [{"key": "buy", "where": {"platform": ["ios"]}}]
        key = node.create(dimensions=["country"], targeting={"email": ["a@b.c"]}, metrics=metrics)
        attributes = {"country": "named-attribute", "email": "unnamed-1", "unnamed-2": "unnamed-3"}
        node.assign(key, "u1", **{f"attr.{name}": value for name, value in attributes.items()})
        node.assign_all(key, ["u2"], attributes=attributes)
        properties = {"platform": "named-property", "unnamed-4": "unnamed-5"}
        unused = {"event": "unused", "user_id": "u1", "properties": {"platform": "unnamed-6"}}
        node.send([{"event": "buy", "user_id": "u1", "properties": properties}, unused])
        ok(node.http.post("/v1/track", json={"event": "buy", "userId": "u1", "properties": properties}))
        logged(node, key, 2, ["country"])
        check(everything_in_redis())
        check(everything_on_disk())

        node.stop()
        node.settings["archive_every"] = "1s"
        node.start()
        for kind in ("assignments", "events"):
            archived(node, kind, "SELECT 1")
        node.stop()
        check(everything_on_disk())
