import asyncio
import shutil
import stat
from contextlib import aclosing

import pytest

from allocator.core.errors import Conflict
from allocator.store.redis import dump, identity, keys
from allocator.store.redis.client import Client
from loadtest.faults import audit
from loadtest.faults.processes import kill
from loadtest.faults.traffic import Traffic
from tests.harness.api import ids, ok, variants
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.topologies import Cluster
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def source(redis, tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("source"), redis_url=redis.url, archive_every="1s", workers=1) as node:
        yield node


def done(node, *arguments):
    result = node.command(*arguments)
    assert result.returncode == 0, result
    return result.stdout


def refused(node, *arguments):
    result = node.command(*arguments)
    assert result.returncode == 1 and result.stderr.startswith("Error: "), result
    return result.stderr


def replace_worker(node):
    kill(node, "worker")
    eventually(node.ready)


def all_archived(node):
    return node.status()["stream_bytes"] == 0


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


def test_the_ledger_waits_for_a_backup_but_answers_events_and_pauses_do_not(source, redis, event):
    key, other = (
        source.create(strategy="bandit", metrics=[{"key": "bought", "event": event}]),
        source.create(),
    )

    async def while_held():
        async with aclosing(Client(redis.url)) as client:
            client.store = await identity.held(client)
            async with dump.held_still(client):
                await asyncio.to_thread(meanwhile)
                with pytest.raises(Conflict, match="Another backup"):
                    await dump.held_still(client).__aenter__()

    def meanwhile():
        eventually(lambda: source.assign(key, "u1")["reason"] == "bandit")
        assert source.send({"user_id": "u1", "event": event})["accepted"] == 1
        assert source.try_do(other, "pause").status_code == 200
        assert source.total(key) == 0

    asyncio.run(while_held())
    eventually(lambda: source.total(key, "conversions") == 1)


def test_a_restore_takes_back_no_definition_and_only_what_no_journal_holds(source, tmp_path, event):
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
    assert "Kept this node's newer definitions" in done(source, "restore", tmp_path / "backup", "--force")
    eventually(lambda: source.total(key, "conversions") == 30 and source.counts(key) == users)
    assert users["c"]

    for segment in source.data_dir.glob("journal/*.events"):
        segment.unlink()
    done(source, "restore", tmp_path / "backup", "--force")
    eventually(lambda: source.total(key, "conversions") == 10 and source.counts(key) == users)
    assert [source.show(one)["state"] for one in (key, deleted, newer)] == ["paused", "stopped", "running"]
    assert source.total(deleted) == 7
    source.send(purchases)
    eventually(lambda: source.total(key, "conversions") == 30 and all_archived(source))
    assert any(source.data_dir.glob("archive/superseded/*/*.parquet")) and len(source.log(key)) == 150
    audit.check_archive((source.data_dir / "archive").as_uri())

    done(source, "restore", tmp_path / "later", "--force")
    source.assign(newer, "u1")
    eventually(lambda: len(source.log(newer)) == 1 and all_archived(source))
    assert len(source.log(key)) == 150
    audit.check_archive((source.data_dir / "archive").as_uri())


def test_a_backup_restores_after_the_files_that_it_lists_have_been_compacted(tmp_path):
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
        backed_up, before = eventually(facts), reading(old)
        listed = list(archive.glob("*/date=*/*.parquet"))
        done(old, "backup", tmp_path / "backup")
        for number in range(20):
            if any(file.exists() for file in listed):
                add_volume(old, f"later-{number}-")
        assert listed and not any(file.exists() for file in listed)
    assert (backed_up["assignments"], backed_up["events"]) == (60, 15)

    with Serve(tmp_path / "new", **settings) as new:
        done(new, "restore", tmp_path / "backup")
        assert eventually(lambda: reading(new)) == before
        eventually(lambda: facts() == backed_up)
        add_volume(new, "d")
        eventually(lambda: facts() == backed_up | {"assignments": 80, "events": 20})
        assert (new.total("shop"), new.total("shop", "total", metric=1)) == (80, 60)
        assert new.status()["problems"] == []


def test_restoring_a_backup_from_before_the_first_weight_edit_moves_nobody(source, tmp_path):
    key = source.create()
    told = source.assign_all(key, ids(300, "backed-up"))
    done(source, "backup", tmp_path / "backup")
    # Only the backup knows of these now.
    eventually(lambda: source.total(key) == 300)
    replace_worker(source)
    for segment in source.data_dir.glob("journal/*.journal"):
        segment.unlink()
    told |= source.assign_all(key, ids(300, "before-the-edit"))
    source.edit(key, variants=variants(a=1, b=9))
    told |= source.assign_all(key, ids(300, "after-the-edit"))
    assert all(answer["enrolled"] for answer in told.values())
    eventually(lambda: source.total(key) == 900)
    users, moved = source.counts(key), set()

    def all_enrolled():
        answers = source.assign_all(key, list(told))
        enrolled = [user for user, answer in answers.items() if answer["enrolled"]]
        moved.update(user for user in enrolled if answers[user]["variant"] != told[user]["variant"])
        return len(enrolled) == len(told)

    done(source, "restore", tmp_path / "backup", "--force")
    replace_worker(source)  # for it remembers what the ledger has told it
    eventually(all_enrolled)
    assert not moved
    eventually(lambda: source.counts(key) == users)
    newcomers = source.assign_all(key, ids(300, "new"))
    assert {answer["propensity"] for answer in newcomers.values()} == {0.1, 0.9}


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
    redis.client.mset({f"{prefix}store": f"{identity.RESTORING}-dead" for prefix in keys.PREFIXES})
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
        assert [(one["action"], one["note"]) for one in late.history(key)] == [("reset", "No backup.")]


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
