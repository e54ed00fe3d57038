import shutil
import stat

import pytest

from allocator.store.redis import identity, keys
from loadtest.faults import audit
from loadtest.faults.processes import kill
from loadtest.faults.traffic import Traffic
from tests.harness.api import ids, ok, variants
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.topologies import Cluster
from tests.harness.waiting import eventually
from tests.recovery.helpers import all_archived, done, healthy, refused


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def source(redis, tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("source"), redis_url=redis.url, archive_every="1s", workers=1) as node:
        yield node


def forget_journals(node):
    segments = list(node.data_dir.glob("journal/*"))
    for role in ("worker", "backoffice", "updater"):
        kill(node, role)
    eventually(lambda: node.ready() and not any(segment.exists() for segment in segments))


def test_a_backup_under_traffic_is_one_instant_and_moves_to_a_cluster_on_a_new_machine(source, tmp_path):
    with Traffic([source]) as traffic:
        traffic.burst(20_000)
        eventually(lambda: traffic.counts[200] > 10 and any(source.data_dir.glob("archive/assignments/*/*")))
        before = {told.answer["assignment_id"] for told in list(traffic.told)}
        done(source, "backup", tmp_path / "backup")
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600

    with (
        Cluster(tmp_path / "redis", replicas=False) as cluster,
        Serve(tmp_path / "new", redis_url=cluster.url, workers=1) as new,
    ):
        done(new, "restore", tmp_path / "backup")
        eventually(lambda: new.status()["problems"] == [])
        new.settle()
        logged = set()
        for key in traffic.keys.values():
            log, theirs = new.log(key), source.log(key)
            assert log == theirs[: len(log)]
            logged |= {row["assignment_id"] for row in log}
            assert new.history(key) == source.history(key)
        for key in (traffic.keys["split"], traffic.keys["bandit"]):
            assert (
                new.total(key, "total", metric=1) == sum(float(row["revenue"]) for row in new.export(key)) > 0
            )
        assert before <= logged
        assert len(cluster.primaries()) == 3 and all(
            server.client.dbsize() > 10 for server in cluster.servers
        )


def test_draws_since_the_backup_count_once_with_their_replayed_clicks(source, tmp_path, event):
    key = source.create(unit="request", metrics=[{"key": "click", "event": event}])
    source.assign_all(key, ids(200))
    done(source, "backup", tmp_path / "backup")
    draws = [answer["assignment_id"] for answer in source.assign_all(key, ids(4_000)).values()]
    clicks = [{"assignment_id": draw, "event": event, "event_id": draw} for draw in draws[:800]]
    source.send(clicks)
    forget_journals(source)
    done(source, "restore", tmp_path / "backup", "--force")
    source.send(clicks)
    source.settle()
    eventually(lambda: (source.total(key), source.total(key, "conversions")) == (4_200, 800))


def test_a_drill_into_another_redis_reads_productions_archive_and_leaves_it_alone(tmp_path):
    shared = {"archive": tmp_path / "archive", "archive_every": "1s", "workers": 1}

    def files():
        return {path for path in tmp_path.glob("archive/**/*") if path.is_file() and ".tmp" not in path.name}

    with (
        RedisServer(tmp_path / "redis") as redis,
        RedisServer(tmp_path / "other") as other,
        Serve(tmp_path / "production", redis_url=redis.url, **shared) as production,
    ):
        key = production.create()
        production.assign_all(key, ids(50))
        eventually(lambda: production.total(key) == 50 and all_archived(production))
        done(production, "backup", tmp_path / "backup")
        production.assign_all(key, ids(50, "later"))
        eventually(lambda: production.total(key) == 100 and all_archived(production))
        eventually(lambda: not any(tmp_path.glob("archive/pending/*")))
        before = files()
        with Serve(tmp_path / "drill", redis_url=other.url, **shared) as drill:
            done(drill, "restore", tmp_path / "backup")
            drill.assign_all(key, ids(7, "drill"))
            eventually(lambda: drill.total(key) == 107)
            assert "running on another Redis" in refused(drill, "rebuild")
            assert "Nothing is archived" in " ".join(drill.status()["problems"])
            assert files() == before
        assert production.status()["problems"] == [] and len(production.log(key)) == 100


def test_a_restore_takes_nothing_back_and_revives_what_was_deleted(source, tmp_path, event):
    key, deleted = source.create(metrics=[{"key": "bought", "event": event}]), source.create()
    source.assign_all(key, ids(100))
    source.assign_all(deleted, ids(7))
    purchases = [{"user_id": user, "event": event, "event_id": "order"} for user in ids(30)]
    source.send(purchases[:10])
    done(source, "backup", tmp_path / "backup")

    source.send(purchases[10:])
    source.edit(key, variants=variants("a", "b", "c"))
    source.assign_all(key, ids(50, "later"))
    source.do(key, "pause")
    source.do(deleted, "stop")
    source.http.delete(f"/admin/experiments/{deleted}")
    newer = source.create()
    eventually(lambda: source.total(key, "conversions") == 30 and all_archived(source))
    users = source.counts(key)
    done(source, "backup", tmp_path / "later")

    assert "--force" in refused(source, "restore", tmp_path / "backup")
    assert "Kept the newer definitions" in done(source, "restore", tmp_path / "backup", "--force")
    eventually(lambda: source.total(key, "conversions") == 30 and source.counts(key) == users)
    assert users["c"]

    forget_journals(source)
    done(source, "restore", tmp_path / "backup", "--force")
    eventually(lambda: source.total(key, "conversions") == 30 and source.counts(key) == users)
    assert [source.show(one)["state"] for one in (key, deleted, newer)] == ["paused", "stopped", "running"]
    assert source.total(deleted) == 7
    source.send(purchases)
    eventually(lambda: source.total(key, "conversions") == 30 and all_archived(source))
    assert len(source.log(key)) == 150
    audit.check_archive((source.data_dir / "archive").as_uri())

    done(source, "restore", tmp_path / "later", "--force")
    source.assign(newer, "u1")
    eventually(lambda: len(source.log(newer)) == 1 and all_archived(source))
    assert len(source.log(key)) == 150
    audit.check_archive((source.data_dir / "archive").as_uri())


def test_a_backup_restores_all_that_came_later_though_the_files_that_it_lists_have_been_compacted(tmp_path):
    archive = tmp_path / "archive"
    settings = {"archive": archive, "archive_every": "1s", "workers": 1}
    metrics = [{"key": "bought"}, {"key": "spent", "event": "bought", "type": "value"}]

    def add_volume(node, prefix):
        users = ids(20, prefix)
        node.assign_all("shop", users)
        node.send([{"user_id": user, "event": "bought", "value": 3} for user in users[:5]])
        eventually(
            lambda: prefix + "0" in {row["user_id"] for row in node.log("shop")} and all_archived(node)
        )

    def reading(node):
        export = sorted(node.export("shop"), key=lambda row: row["user_id"])
        return export, node.log("shop"), node.results("shop")["metrics"]

    def facts():
        audit.check_archive(archive.as_uri())
        assert not any(archive.glob("pending/*"))
        kinds = ("assignments", "events", "definitions", "epochs")
        return {kind: len(audit.archived(archive.as_uri(), kind)) for kind in kinds}

    with Serve(tmp_path / "old", **settings) as old:
        old.create("shop", metrics=metrics)
        for prefix in "abc":
            add_volume(old, prefix)
        listed = list(archive.glob("*/date=*/*.parquet"))
        done(old, "backup", tmp_path / "backup")
        for number in range(20):
            if any(file.exists() for file in listed):
                add_volume(old, f"later-{number}-")
        assert listed and not any(file.exists() for file in listed)
        backed_up, before = eventually(facts), reading(old)

    with Serve(tmp_path / "new", **settings) as new:
        done(new, "restore", tmp_path / "backup")
        assert eventually(lambda: reading(new)) == before
        healthy(new)
        add_volume(new, "d")
        eventually(lambda: facts()["assignments"] == backed_up["assignments"] + 20)
        assert new.status()["problems"] == []


def test_restoring_a_backup_from_before_the_first_weight_edit_moves_nobody(source, tmp_path):
    key = source.create()
    told = source.assign_all(key, ids(300, "backed-up"))
    done(source, "backup", tmp_path / "backup")
    told |= source.assign_all(key, ids(300, "before-the-edit"))
    source.edit(key, variants=variants(a=1, b=9))
    told |= source.assign_all(key, ids(300, "after-the-edit"))
    assert all(answer["enrolled"] for answer in told.values())
    eventually(lambda: source.total(key) == 900)
    forget_journals(source)
    users, moved = source.counts(key), set()

    def all_enrolled():
        answers = source.assign_all(key, list(told))
        enrolled = [user for user, answer in answers.items() if answer["enrolled"]]
        moved.update(user for user in enrolled if answers[user]["variant"] != told[user]["variant"])
        return len(enrolled) == len(told)

    done(source, "restore", tmp_path / "backup", "--force")
    eventually(all_enrolled)
    assert not moved
    eventually(lambda: source.counts(key) == users)
    newcomers = source.assign_all(key, ids(300, "new"))
    assert {answer["propensity"] for answer in newcomers.values()} == {0.1, 0.9}


def test_a_move_keeps_what_the_backup_has_and_the_archive_lacks(tmp_path):
    """The new node rebuilds its private Redis first, and archives under the backup's batch numbers."""
    shared = {"archive": tmp_path / "archive", "workers": 1}
    with Serve(tmp_path / "old", **shared) as old:
        key = old.create(metrics=[{"key": "bought"}])
        eventually(lambda: all_archived(old))
        old.assign_all(key, ids(100))
        old.send([{"user_id": user, "event": "bought"} for user in ids(40)])
        done(old, "backup", tmp_path / "backup")
        assert old.stop() == 0
    with Serve(tmp_path / "new", **shared) as new:
        eventually(lambda: "was rebuilt" in new.output() and all_archived(new), 60)
        done(new, "restore", tmp_path / "backup")
        eventually(lambda: (new.total(key), new.total(key, "conversions")) == (100, 40))


def test_a_restore_that_is_given_a_stale_copy_of_the_archive_cuts_nothing_from_the_real_one(tmp_path):
    with Serve(tmp_path, workers=1, archive=tmp_path / "archive", archive_every="1s") as node:
        key = node.create()
        node.assign_all(key, ids(10))
        eventually(lambda: node.total(key) == 10 and all_archived(node))
        done(node, "backup", tmp_path / "backup")
        assert node.stop() == 0
        shutil.copytree(tmp_path / "archive", tmp_path / "stale")
        node.start().assign_all(key, ids(100, "later"))
        forget_journals(node)
        done(node, "restore", tmp_path / "backup", "--force", "--archive", tmp_path / "stale")
        eventually(lambda: node.total(key) == 110)
        healthy(node)
        assert len(node.log(key)) == 110


def test_a_drill_from_a_running_nodes_data_directory_does_not_take_its_archive(source, tmp_path):
    source.create()
    done(source, "backup", tmp_path / "backup")
    with RedisServer(tmp_path / "other") as other:
        assert "only reads it" in done(source, "restore", tmp_path / "backup", "--redis-url", other.url)


def test_a_backup_restores_into_a_new_deployment_of_two_nodes(source, tmp_path):
    key = source.create()
    source.assign_all(key, ids(10))
    done(source, "backup", tmp_path / "backup")
    with RedisServer(tmp_path / "redis") as fresh:
        shared = {"redis_url": fresh.url, "archive": tmp_path / "archive", "workers": 1}
        with Serve(tmp_path / "a", **shared) as a, Serve(tmp_path / "b", **shared) as b:
            eventually(lambda: b.status()["node"] in (tmp_path / "archive" / "owner.json").read_text())
            done(a, "restore", tmp_path / "backup")
            assert eventually(lambda: b.total(key)) == 10
            healthy(b)


def test_a_bad_file_is_refused_before_anything_changes(source, tmp_path):
    key, path = source.create(), tmp_path / "backup"
    source.assign_all(key, ids(10))
    done(source, "backup", path)
    whole = path.read_bytes()
    for contents, complaint in (
        (b"variants: []\n", "is not a backup"),
        (whole[:-9], "damaged or cut short"),
        (whole[:500] + bytes([whole[500] ^ 1]) + whole[501:], "Error: "),
        (whole.replace(b"backup 2\n", b"backup 3\n", 1), "newer format"),
    ):
        path.write_bytes(contents)
        assert complaint in refused(source, "restore", path, "--force")
    assert source.total(key) == 10
    assert "cannot be written: No such file" in refused(source, "backup", tmp_path / "missing" / "backup")


def test_a_restore_that_was_cut_short_is_not_served_and_can_be_run_again(source, redis, tmp_path):
    key = source.create()
    source.assign_all(key, ids(10))
    done(source, "backup", tmp_path / "backup")
    redis.client.flushall()
    interim = identity.interim_id(identity.RESTORING, (source.data_dir / "store-id").read_text())
    redis.client.mset({f"{prefix}store": interim for prefix in keys.PREFIXES})
    assert source.status()["store_lost"] and source.assign(key, "u1")["reason"] == "split"
    assert "was cut short" in refused(source, "reset")
    done(source, "restore", tmp_path / "backup")
    eventually(lambda: source.total(key) == 10 and len(source.log(key)) == 11)


def test_without_a_node_it_says_where_it_looked(tmp_path):
    assert f"No private Redis is running in {tmp_path}" in refused(Serve(tmp_path), "backup", tmp_path / "b")


def test_a_node_that_starts_on_an_emptied_redis_joins_the_others_after_their_reset(source, redis, tmp_path):
    key = source.create()
    assert "nothing to reset" in refused(source, "reset")
    redis.client.flushall()
    with Serve(tmp_path / "late", redis_url=redis.url, workers=1) as late:
        assert source.assign(key, "u1")["reason"] == "split"
        assert "has lost the data" in source.command("status").stdout
        done(source, "reset", "--note", "No backup.")
        eventually(lambda: late.assign(key, "u1")["reason"] == "split")
        assert ("reset", "No backup.") in [(one["action"], one["note"]) for one in late.history(key)]


def test_a_node_leaves_its_experiments_for_another_stores_only_by_force(source, tmp_path):
    key = source.create()
    with Serve(tmp_path, workers=1) as stranger:
        own = stranger.create()
        stranger.stop()
        shutil.rmtree(stranger.data_dir / "redis")
        stranger.settings["redis_url"] = source.settings["redis_url"]
        assert stranger.start().assign(own, "u1")["reason"] == "split"
        assert "Redis holds other experiments" in refused(stranger, "reset")
        done(stranger, "reset", "--force")
        eventually(lambda: stranger.assign(key, "u1")["reason"] == "split")
        assert own not in [one["key"] for one in ok(source.http.get("/admin/experiments"))]
