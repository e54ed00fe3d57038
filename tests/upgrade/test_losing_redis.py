"""What an upgrade carried over is in the archive, and comes back from there."""

import shutil

import pytest

from allocator.store.redis import keys
from tests.harness.api import ok
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.recovery.helpers import all_archived, archive_and_stop, done, healthy
from tests.upgrade import reading
from tests.upgrade.experiments import KEYS, STICKY
from tests.upgrade.old_data import wait_until_counted


@pytest.mark.parametrize("loss", ["emptied", "as before the upgrade", "restored from the release's backup"])
def test_an_upgraded_node_loses_its_redis_and_nothing_else(old, tmp_path, loss):
    node = old.serve(tmp_path, archive_every="1s")
    shutil.copytree(node.data_dir, tmp_path / "before")
    with node:
        wait_until_counted(node)
        histories = {key: node.history(key) for key in KEYS}
        archive_and_stop(node)
        # As if their deletion had not reached the disk.
        shutil.copytree(tmp_path / "before" / "journal", node.data_dir / "journal", dirs_exist_ok=True)
        shutil.rmtree(node.data_dir / "redis")
        if loss == "as before the upgrade":
            shutil.copytree(tmp_path / "before" / "redis", node.data_dir / "redis")
        node.start()
        eventually(
            lambda: node.metric("allocator_rollbacks_total") > 0 and "from the archive" in node.output()
        )
        if loss.startswith("restored"):
            done(node, "restore", old.backup, "--force")
        healthy(node)
        wait_until_counted(node)

        old.shown.check_rows_and_reports(node)
        for key in KEYS:
            assert node.history(key)[: len(histories[key])] == histories[key]
        for key in STICKY:
            found = reading.answers(node, key, list(old.draws[key]), peek=True)
            reading.assert_same(reading.draws(found), old.draws[key], key)


def test_what_an_old_node_changes_during_a_rolling_upgrade_outlasts_a_rebuild(release, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        shared = {
            "redis_url": redis.url,
            "archive": tmp_path / "archive",
            "archive_every": "1s",
            "workers": 1,
        }
        with release.serve(tmp_path / "old", **shared) as old:
            deleted, paused = old.create(), old.create()
            with Serve(tmp_path / "new", **shared) as new:
                eventually(lambda: "The stored data is upgraded" in new.output())
                old.do(paused, "pause")
                old.do(deleted, "stop")
                old.http.delete(f"/admin/experiments/{deleted}").raise_for_status()
                assert old.stop() == 0
                eventually(
                    lambda: redis.client.get(keys.shared("store")).startswith(b"2:") and all_archived(new)
                )
        redis.client.flushall()
        with Serve(tmp_path / "newest", **shared) as node:
            done(node, "rebuild", "--no-wait")
            listed = eventually(lambda: ok(node.http.get("/admin/experiments")))
            assert [(one["key"], one["state"]) for one in listed] == [(paused, "paused")]
