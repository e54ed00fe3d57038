"""The first release's data, with its files in format 1 and all that an upgrade carries, counted by Spark."""

import pytest

from tests.harness.release import Release
from tests.harness.waiting import eventually
from tests.upgrade.experiments import PHASES
from tests.upgrade.old_data import ARCHIVED, OldData

PATIENCE = 300


def test_it_reports_what_the_release_did_and_counts_on(spark, tmp_path_factory):
    old = OldData(Release(tmp_path_factory.mktemp("release")), tmp_path_factory.mktemp("old"))
    with old.serve(tmp_path_factory.mktemp("upgraded"), engine=spark.url, archive_every="2s") as node:

        def reports_are_unchanged():
            for key, phase in PHASES:
                old.shown.check_report(node, key, phase)

        eventually(reports_are_unchanged, PATIENCE)
        old.shown.check_export(node, "plain", "live")

        # Old event ids must not count again, and an old assignment id counts in its own experiment alone.
        before = {key: node.total(key, "total", metric=1) for key in ("plain", "weekly")}
        answer = next(
            one for one in old.shop.given["plain"] if one["user_id"] in ARCHIVED and one["reason"] == "split"
        )
        node.send(old.shop.orders)
        node.send([{"event": "purchase", "assignment_id": answer["assignment_id"], "value": 3}])
        eventually(
            lambda: node.total("plain", "total", metric=1) == pytest.approx(before["plain"] + 3), PATIENCE
        )
        assert node.total("weekly", "total", metric=1) == pytest.approx(before["weekly"])
        old.shown.check_report(node, "fleeting", "live")
        assert "Traceback" not in node.output(), node.output()
