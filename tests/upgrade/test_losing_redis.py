"""What an upgrade carried over is in the archive, and comes back from there."""

import shutil

import pytest

from tests.harness.waiting import eventually
from tests.recovery.helpers import archive_and_stop, done, healthy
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
