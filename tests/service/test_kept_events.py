"""What users gain by the log holding their events."""

import json

import duckdb
import pytest

from tests.harness.api import ids, ok, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.rollout.crowd import generation, redis_of


def archived(node, kind, query, *parameters):
    """Files come and go as they are compacted, and a query that meets that is made again."""

    def ask():
        try:
            files = duckdb.read_parquet(f"{node.data_dir}/archive/{kind}/*/*.parquet")
            return duckdb.execute(f"FROM ({files.sql_query()}) {query}", parameters).fetchall()
        except duckdb.IOException as error:
            raise AssertionError from error

    return eventually(ask)


def test_a_metric_added_later_counts_from_the_start(node, event):
    key, users = node.create(), ids(100)
    node.assign_all(key, users)
    assert node.send([{"event": event, "user_id": user, "value": 2} for user in users[:40]])["ignored"] == {
        event: 40
    }

    late = {"key": "late", "event": event, "type": "value"}
    node.edit(key, metrics=[*node.show(key)["metrics"], late])

    eventually(lambda: node.total(key, "total", metric=1) == 80)
    assert node.total(key, metric=1) == 100
    assert not [note for note in node.results(key)["notes"] if note.startswith("late")]
    assert {row["user_id"] for row in node.export(key) if row["late"] == "2"} == set(users[:40])


def test_an_event_with_only_an_assignment_id_counts_only_in_that_experiment(node, event):
    metrics = [{"key": "spent", "event": event, "type": "value"}]
    mine, other = node.create(metrics=metrics), node.create(metrics=metrics)
    assignment = node.assign(mine, "u")["assignment_id"]
    node.assign(other, "u")

    node.send([{"event": event, "assignment_id": assignment, "value": 1}])
    node.send([{"event": event, "assignment_id": assignment, "user_id": "u", "value": 10}])

    eventually(lambda: (node.total(mine, "total"), node.total(other, "total")) == (11, 10))


@pytest.mark.parametrize("strategy", ["split", "ramp"])
def test_a_plain_experiment_stores_nothing_per_user_until_its_weights_are_edited(node, event, strategy):
    key, users = node.create(strategy=strategy, metrics=[{"key": "m", "event": event}]), ids(4_000)
    answers = node.assign_all(key, users)
    node.send([{"event": event, "user_id": user, "event_id": user} for user in users])
    enrolled = sum(answer["enrolled"] for answer in answers.values())
    eventually(lambda: node.total(key, "conversions") == enrolled)
    with redis_of(node) as client:
        owned = f"*:x:{generation(node, key)}:*"
        assert {name.rpartition(":")[2] for name in client.scan_iter(owned)} <= {
            "counted", "notes", "history", "epochs",
        }  # fmt: skip
        node.edit(key, variants=variants(a=1, b=3))
        assert len(list(client.scan_iter(owned))) > 16


def test_events_reach_the_archive_with_their_ids_and_text_stays_text(node, event):
    node.create(metrics=[{"key": "m", "event": event}])
    odd = "é'); DROP TABLE sums; --"
    sent = [
        {"event": event, "user_id": odd, "event_id": 7, "value": 2.5, "timestamp": 1_700_000_000},
        {"event": event, "anonymous_id": "device", "user_id": "null", "timestamp": 1_700_000_001},
    ]
    node.send([*sent, sent[0], {"event": event}])

    query = """SELECT epoch(timestamp), user_id, anonymous_id, event_id, value
        WHERE event = ? ORDER BY batch, position"""
    first, second = (1_700_000_000, odd, None, "7", 2.5), (1_700_000_001, None, "device", None, None)
    eventually(lambda: archived(node, "events", query, event) == [first, second, first])


def test_each_version_of_a_definition_and_each_epoch_reach_the_archive(node):
    key = node.create(unit="request")
    ok(node.try_edit(key, variants=variants(a=1, b=3)))
    node.do(key, "stop")
    node.http.delete(f"/admin/experiments/{key}").raise_for_status()

    def versions():
        query = "SELECT version, state, document WHERE experiment = ? ORDER BY batch"
        found = archived(node, "definitions", query, key)
        states = [(1, "draft"), (2, "running"), (3, "running"), (4, "stopped"), (4, "deleted")]
        assert [row[:2] for row in found] == states
        return [json.loads(document) for *_, document in found]

    assert all(document["key"] == key for document in eventually(versions))
    query = "SELECT DISTINCT epoch, variants, weights WHERE experiment = ? ORDER BY epoch"
    assert archived(node, "epochs", query, key) == [
        (1, ["a", "b"], [0.5, 0.5]),
        (2, ["a", "b"], [0.25, 0.75]),
    ]


def test_small_files_are_compacted_and_hold_each_fact_once(tmp_path):
    with Serve(tmp_path, archive_every="1s", workers=1) as node:
        key, users = node.create(), []

        def compacted():
            users.append(user := f"u{len(users)}")
            node.assign(key, user)
            node.send([{"event": "conversion", "user_id": user}])
            with redis_of(node) as client:
                volumes = client.zrange(next(client.scan_iter("*:log:volumes"), "none"), 0, -1)
            return any(json.loads(volume)["level"] for volume in volumes)

        eventually(compacted, 90)
        eventually(lambda: node.status()["stream_bytes"] == 0)
        for kind in ("assignments", "events"):
            query = "SELECT user_id ORDER BY batch"
            eventually(
                lambda kind=kind, query=query: [row[0] for row in archived(node, kind, query)] == users
            )
            assert len(list(node.data_dir.glob(f"archive/{kind}/*/*"))) < 10
        assert [row["user_id"] for row in node.log(key)] == users
        assert node.total(key, "conversions") == len(users)
