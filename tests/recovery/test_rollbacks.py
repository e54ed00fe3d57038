"""A Redis that goes back in time is caught up unasked."""

import pytest

from loadtest.faults.losses import going_back
from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually
from tests.recovery.helpers import archive_and_stop, given, healthy

METRICS = [{"key": "bought"}]


@pytest.mark.parametrize("known_to", ["the node", "the archive alone"])
def test_a_deleted_experiment_stays_deleted_and_the_one_in_its_range_runs(redis, serve, known_to):
    layer = {"key": "page", "range": [0, 100]}
    with serve("first") as first, going_back_after(redis, lambda: first.create("x", layer=layer)):
        first.do("x", "stop")
        assert first.http.delete("/admin/experiments/x").status_code == 204
        first.create("y", layer=layer)
        history = first.history("y")
        archive_and_stop(first)
    with serve("first" if known_to == "the node" else "new") as node:

        def only_y_runs():
            listed = ok(node.http.get("/admin/experiments"))
            assert [(one["key"], one["state"]) for one in listed] == [("y", "running")]
            assert node.history("y")[: len(history)] == history

        eventually(only_y_runs)
        eventually(lambda: node.metric("allocator_rollbacks_total") > 0)
        only_y_runs()
        assert node.http.get("/assign", params={"experiment": "x", "user_id": "u1"}).status_code == 404


def going_back_after(redis, action):
    action()
    return going_back(redis)


@pytest.mark.parametrize("archive_every", ["1s", "1h"])
def test_events_come_back_and_the_loss_is_counted_even_if_the_node_restarts_too(redis, serve, archive_every):
    with serve("node", archive_every=archive_every) as node:
        key = node.create(metrics=METRICS)
        node.assign_all(key, ids(100))
        eventually(
            lambda: node.total(key) == 100 and any(node.data_dir.parent.parent.glob("archive/def*/*/*"))
        )
        with going_back(redis):
            node.send([{"user_id": user, "event": "bought"} for user in ids(40)])
            eventually(lambda: node.total(key, "conversions") == 40)
            node.kill_all()
        node.start()
        eventually(lambda: node.metric("allocator_rollbacks_total") > 0)
        healthy(node)
        eventually(lambda: node.total(key, "conversions") == 40)


def test_every_worker_gives_each_user_one_variant_after_a_rollback_past_a_weight_edit(redis, serve):
    with serve("node", workers=2) as node:
        key = node.create()
        told = given(node.assign_all(key, ids(200, "early")))
        with going_back(redis):
            node.edit(key, variants=variants(a=1, b=9))
            told |= given(node.assign_all(key, ids(200, "middle")))
            node.edit(key, variants=variants(a=9, b=1))
            epochs = ok(node.http.get(f"/admin/experiments/{key}/epochs"))
            archive_and_stop(node)
        node.start()

        def on_every_worker():
            enrolled = []
            for user, variant in told.items():
                query = {"experiment": key, "user_id": user}
                answer = ok(node.anonymous.get("/assign", params=query, headers={"Connection": "close"}))
                enrolled.append(answer["enrolled"])
                moved.update([user] * (answer["enrolled"] and answer["variant"] != variant))
            return all(enrolled)

        moved = set()
        eventually(on_every_worker, 60)
        assert not moved
        assert ok(node.http.get(f"/admin/experiments/{key}/epochs")) == epochs
