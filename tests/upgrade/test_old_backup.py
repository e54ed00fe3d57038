from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.recovery.helpers import all_archived, done, healthy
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


def test_a_drill_only_reads_the_releases_archive_until_it_is_told_to_take_over(release, tmp_path):
    shared = {"archive": tmp_path / "archive", "archive_every": "1s", "workers": 1}

    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("archive/**/*") if path.is_file()}

    with release.serve(tmp_path / "production", **shared) as production:
        key = production.create()
        for prefix in ("before", "after"):
            production.assign_all(key, ids(20, prefix))
            eventually(lambda: len(production.log(key)) % 20 == 0 and all_archived(production))
            if prefix == "before":
                eventually(lambda: production.total(key) == 20 and all_archived(production))
                done(production, "backup", tmp_path / "backup")
        assert production.stop() == 0
    before, drill = files(), Serve(tmp_path / "drill", **shared)
    try:
        drill.start(wait=False)
        eventually(lambda: "the archive holds a deployment's log" in drill.output())
        assert "only reads it" in done(drill, "restore", tmp_path / "backup")
        eventually(lambda: drill.total(key) == 20)
        assert "Nothing is archived" in " ".join(drill.status()["problems"]) and files() == before
        done(drill, "rebuild")
        healthy(drill)
        eventually(lambda: all_archived(drill) and drill.total(key) == 20)
    finally:
        drill.kill_all()
