"""An emptied Redis, and nodes that meet one."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from allocator.store.redis import identity, keys
from tests.harness.api import ids, ok, variants
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.topologies import signed_in, user
from tests.harness.waiting import eventually
from tests.recovery.helpers import all_archived, archive_and_stop, done, given, healthy, refused

METRICS = [{"key": "bought"}, {"key": "spent", "event": "bought", "type": "value"}]


def purchases(users, **fields):
    return [{"user_id": user, "event": "bought", "value": 3, **fields} for user in users]


def test_a_new_node_serves_the_archives_experiments_and_rebuilds_all_of_it(redis, serve):
    with serve("old") as old:
        old.create("bandit", strategy="bandit", metrics=METRICS)
        old.create("draws", unit="request", metrics=[{"key": "click"}])
        old.create("paused", metrics=METRICS)
        old.do("paused", "pause")
        told = given(old.assign_all("bandit", ids(500)))
        draws = [answer["assignment_id"] for answer in old.assign_all("draws", ids(50)).values()]
        old.send(purchases(ids(100)))
        history, shown = old.history("paused"), old.show("paused")
        archive_and_stop(old)
    redis.client.flushall()

    with serve("new") as new:
        assert new.assign("paused", "u1")["reason"] == "paused"
        assert new.assign("bandit", "u1")["reason"] == "fallback"
        assert new.http.post("/events", json=purchases(["u1"])).json()["error"] == "store_lost"
        assert new.status()["store_lost"] and redis.client.dbsize() == 0

        said = done(new, "rebuild", "--note", "It was flushed.")
        assert "ledger 0% refilled" in said and said.endswith("The ledger and the reports are complete.\n")
        assert given(new.assign_all("bandit", ids(500), peek=True)) == told
        assert (new.total("bandit"), new.total("bandit", "total", metric=1)) == (500, 300)
        *earlier, last = new.history("paused")
        assert (earlier, last["action"], last["note"]) == (history, "rebuild", "It was flushed.")
        assert new.show("paused") | {"allocation": None} == shown | {"allocation": None}
        assert new.send([{"assignment_id": draw, "event": "click"} for draw in draws[:7]])["accepted"] == 7
        eventually(lambda: new.total("draws", "conversions") == 7)
        assert "nothing to rebuild" in done(new, "rebuild")
        assert new.status()["problems"] == []


def test_changes_that_were_never_archived_come_back_from_the_journal(redis, serve):
    with serve("node") as node:
        kept, deleted = node.create(), node.create(start=False)
        eventually(lambda: all_archived(node))
        (updater,) = node.children("updater")
        updater.suspend()
        for verb in ("pause", "start", "pause"):
            node.do(kept, verb, note=f"To {verb}.")
        node.http.delete(f"/admin/experiments/{deleted}")
        history = node.history(kept)
        node.kill_all()
        redis.client.flushall()
        shutil.rmtree(node.data_dir / "snapshot")
        (node.data_dir / "last-seen.json").unlink()
        done(node.start(), "rebuild")

        def as_before():
            assert [
                one for one in node.history(kept) if one["action"] not in ("rebuild", "recover")
            ] == history
            listed = ok(node.http.get("/admin/experiments"))
            assert [(one["key"], one["state"]) for one in listed] == [(kept, "paused")]

        eventually(as_before)


def test_a_node_with_a_wrong_url_founds_nothing_and_cannot_take_the_archive(serve, tmp_path):
    with serve("right") as right, RedisServer(tmp_path / "other") as other:
        key = right.create()
        eventually(lambda: all_archived(right))
        with serve("wrong", redis_url=other.url) as wrong, serve("none", redis_url="") as without:
            for command in ("rebuild", "reset"):
                assert "running on another Redis" in refused(wrong, command)
            assert other.client.dbsize() == 0
            assert wrong.status()["store_lost"] and without.status()["store_lost"]
            assert right.status()["problems"] == [] and len(right.status()["nodes"]) == 1
            assert wrong.assign(key, "u1")["variant"] == right.assign(key, "u1")["variant"]


@pytest.mark.parametrize("lost", [{"redis_url": ""}, {"redis_url": "", "archive": ""}], ids=str)
def test_a_node_that_has_lost_its_settings_does_not_carry_on_with_a_private_redis(serve, lost):
    with serve("node") as node:
        key = node.create()
        archive_and_stop(node)
        node.settings |= lost
        node.start()
        eventually(lambda: "Checking Redis against the archive is failing" in node.output())
        assert node.status()["store_lost"] and node.assign(key, "u1")["reason"] == "split"


def test_a_rebuild_that_was_cut_short_is_taken_up_unasked(redis, serve):
    with serve("node") as node:
        key = node.create()
        node.assign_all(key, ids(30))
        archive_and_stop(node)
        redis.client.flushall()
        interim = identity.interim_id(identity.REBUILDING, (node.data_dir / "store-id").read_text())
        redis.client.mset({keys.shared("store"): interim, keys.shared("log:state:half"): 1})
        healthy(node.start())
        assert eventually(lambda: node.total(key)) == 30 and not redis.client.exists(
            keys.shared("log:state:half")
        )


def test_rebuilds_that_are_asked_for_together_all_succeed(redis, serve):
    with serve("node") as node, ThreadPoolExecutor(4) as pool:
        key = node.create()
        node.assign_all(key, ids(30))
        redis.client.flushall()
        assert set(pool.map(lambda _: node.http.post("/admin/rebuild").status_code, range(4))) == {200}
        healthy(node)
        eventually(lambda: node.total(key) == 30 == len(node.log(key)))


def test_without_its_archive_a_rebuild_is_refused_and_a_reset_goes_on(redis, serve, tmp_path):
    with serve("node") as node:
        key = node.create()
        node.assign_all(key, ids(30))
        archive_and_stop(node)
        redis.client.flushall()
        (tmp_path / "archive").rename(tmp_path / "away")
        node.start().assign(key, "since")
        assert "check --archive" in refused(node, "rebuild")
        assert "the journals alone" in done(node, "reset")
        healthy(node)
        assert eventually(lambda: node.total(key)) == 1


@pytest.mark.parametrize("missing", [0, 1])
def test_a_gap_in_the_archive_is_named_and_nothing_changes(redis, serve, tmp_path, missing):
    with serve("node") as node:
        done(node, "backup", tmp_path / "backup")
        key = node.create()
        for user_id in ids(3):
            node.assign(key, user_id)
            eventually(lambda user_id=user_id: node.log(key)[-1:] and node.log(key)[-1]["user_id"] == user_id)
            eventually(lambda: all_archived(node))
        sorted(tmp_path.glob("archive/volumes/*/*"))[missing].unlink()
        assert "volumes/ has no file for the batches" in refused(
            node, "restore", tmp_path / "backup", "--force"
        )
        assert node.total(key) == 3
        redis.client.flushall()
        for command in ("rebuild", "reset"):
            assert "volumes/ has no file for the batches" in refused(node, command)
        assert redis.client.dbsize() == 0
        assert "the journals alone" in done(node, "reset", "--force")
        healthy(node)


def test_a_missing_file_holds_up_only_the_experiments_that_need_it(redis, serve, tmp_path):
    with serve("node") as node:
        node.assign_all(node.create("older", strategy="bandit"), ids(30))
        eventually(lambda: node.total("older") == 30 and all_archived(node))
        files = eventually(lambda: list(tmp_path.glob("archive/assignments/*/*")) or False)
        told = given(node.assign_all(node.create("newer", strategy="bandit"), ids(40)))
        archive_and_stop(node)
        redis.client.flushall()
        files[0].rename(tmp_path / "away")
        done(node.start(), "rebuild", "--no-wait")

        eventually(lambda: "put it back, or stop older" in " ".join(node.status()["problems"]))
        assert given(node.assign_all("newer", ids(40))) == told and node.metric("allocator_ledger_stuck")
        assert node.assign("older", "u1")["reason"] == "fallback"
        assert len(node.log("newer")) >= 40 and eventually(lambda: node.total("newer")) == 40
        for call in ("results", "export", "assignments"):
            answer = node.http.get(f"/admin/experiments/older/{call}")
            assert answer.status_code == 503 and files[0].name in answer.json()["detail"]

        (tmp_path / "away").rename(files[0])
        healthy(node)
        assert node.total("older") == 30 and node.assign("older", "u1")["reason"] == "bandit"


def test_a_full_redis_is_archived_though_a_node_cannot_get_on_its_roll(redis, serve, tmp_path):
    with serve("node", archive_every="4s") as node:
        key = node.create()
        eventually(lambda: all_archived(node))
        node.assign_all(key, ids(100))
        eventually(lambda: len(node.log(key)) == 100)
        redis.client.config_set("maxmemory", 1)
        (tmp_path / "archive" / "absent").mkdir(exist_ok=True)
        (tmp_path / "archive" / "absent" / "another").touch()
        eventually(lambda: redis.client.xlen(keys.shared("log")) == 0)


def test_an_emptied_private_redis_needs_no_command_and_takes_the_old_ones(tmp_path):
    with Serve(tmp_path, workers=1, archive_every="1s") as node:
        key = node.create(metrics=METRICS)
        node.assign_all(key, ids(30))
        done(node, "backup", tmp_path / "backup")
        node.assign_all(key, ids(60))
        node.send(purchases(ids(60)))
        archive_and_stop(node)
        shutil.rmtree(node.data_dir / "redis")
        healthy(node.start())
        eventually(lambda: node.total(key, "total", metric=1) == 180)
        assert "rebuilt by itself" in done(node, "reset")
        done(node, "restore", tmp_path / "backup")
        eventually(lambda: node.total(key, "total", metric=1) == 180)


def test_a_node_that_left_cleanly_and_came_back_without_redis_is_waited_for(tmp_path):
    with RedisServer(tmp_path / "redis", *user("app", "secret")) as redis:
        right, stale = (signed_in(redis.url, "app", password) for password in ("secret", "stale"))
        shared = {"redis_url": right, "archive": tmp_path / "archive", "workers": 1}
        with Serve(tmp_path / "a", **shared) as a, Serve(tmp_path / "b", **shared) as b:
            key, name = a.create(metrics=METRICS), b.status()["node"]
            eventually(lambda: all_archived(a))
            assert b.stop() == 0
            b.settings["redis_url"] = stale
            told = given(b.start().assign_all(key, ids(1_000)))
            a.send(purchases(told))
            ok(a.try_edit(key, variants=variants(a=1, b=9)))
            eventually(lambda: f"Node {name} is silent" in " ".join(a.status()["problems"]))
            assert a.show(key)["allocation"]["weights_pending"]
            assert given(a.assign_all(key, ids(300), peek=True)).items() <= told.items()

            assert b.stop() == 0
            b.settings["redis_url"] = right
            b.start()
            eventually(lambda: not a.show(key)["allocation"]["weights_pending"])
            assert given(a.assign_all(key, ids(1_000))) == told
            eventually(lambda: a.total(key, "conversions") == 1_000)
            healthy(a)
