"""Events that the release acknowledged but had no time to count."""

import time

from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.upgrade import reading
from tests.upgrade.experiments import BOUGHT, REVENUE


def test_events_acknowledged_just_before_the_release_stopped_count_after_the_upgrade(release, tmp_path):
    with release.serve(tmp_path, workers=1) as node:
        key, users = node.create(metrics=[BOUGHT, REVENUE]), ids(50)
        purchase = {"event": "purchase", "value": 5}
        node.assign_all(key, users)
        # Dated ahead, so that its user may come at any time in the test.
        node.send(purchase | {"user_id": "yet-to-come", "timestamp": time.time() + 240})
        node.send([purchase | {"user_id": user} for user in users])
        assert node.stop() == 0

        node.upgrade().assign(key, "yet-to-come")

        eventually(lambda: reading.by_user(node, key, "revenue") == dict.fromkeys([*users, "yet-to-come"], 5))
        eventually(lambda: node.total(key, "total", metric=1) == 5 * 51)
