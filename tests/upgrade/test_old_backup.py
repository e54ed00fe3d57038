from tests.harness.serve import Serve
from tests.upgrade import reading
from tests.upgrade.old_data import ARCHIVED, STREAMED


def test_the_releases_backup_restores_on_a_new_machine(old, tmp_path):
    with Serve(tmp_path, workers=1) as node:
        done = node.command("restore", old.backup)
        assert done.returncode == 0, done.stderr

        old.shown_at_backup.check_rows_and_reports(node)
        for key in ("reweighted", "bandit"):
            found = reading.answers(node, key, ARCHIVED + STREAMED, peek=True)
            reading.assert_same(old.draws[key], reading.draws(found), key)
