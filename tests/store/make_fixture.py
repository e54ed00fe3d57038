"""`python -m tests.store.make_fixture FOLDER` keeps a sample of every stored format, as this code writes it.

Run it once for each new format. The earlier samples stay: users have data like them.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.api import ids, variants
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

KEY = "kept"
# Enough for the ledger's buckets to have split. The last are answered without Redis, and are only journalled.
ARCHIVED, STREAMED, JOURNALLED = ids(1_500), ids(20, "s"), ids(20, "j")


def main(target):
    with (
        tempfile.TemporaryDirectory() as scratch,
        RedisServer(Path(scratch) / "redis") as redis,
        Serve(Path(scratch), redis_url=redis.url, archive_every="1s", workers=1) as node,
    ):
        node.create(KEY, metrics=[{"key": "spent", "type": "value"}])
        answers = node.assign_all(KEY, ARCHIVED)
        events = [
            {"user_id": user, "event": "spent", "event_id": "order", "value": 2.5, "timestamp": time.time()}
            for user in ARCHIVED[:10]
        ]
        node.send(events)
        # From here on, only the ledger can tell what the first users were given.
        node.edit(KEY, variants=variants(a=1, b=9))
        node.create("plain")
        eventually(lambda: node.status()["stream_bytes"] == 0)
        node.stop()
        shutil.rmtree(node.data_dir / "journal")

        node.settings["archive_every"] = "7d"
        answers |= node.start().assign_all(KEY, STREAMED)
        assert all(answer["enrolled"] for answer in answers.values())
        target.mkdir()
        node.command("backup", target / "backup").check_returncode()
        redis.stop()
        node.assign_all("plain", JOURNALLED)
        node.kill_all()
        unwanted = shutil.ignore_patterns("run", "*.lock", "pending", "pauses")
        shutil.copytree(node.data_dir, target / "data", ignore=unwanted)
    expected = {"variants": "".join(answer["variant"] for answer in answers.values()), "event": events[0]}
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
