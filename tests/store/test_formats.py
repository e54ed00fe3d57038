import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from allocator.store.redis import keys
from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.store.make_fixture import ARCHIVED, JOURNALLED, KEY, STREAMED

SAMPLE = Path(__file__).with_name("format-1")


def from_sample(folder, **settings):
    node = Serve(folder, workers=1, **settings)
    shutil.copytree(SAMPLE / "data", node.data_dir)
    return node


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def restored(redis, tmp_path_factory):
    with from_sample(tmp_path_factory.mktemp("restored"), redis_url=redis.url) as node:
        assert node.assign("plain", "u1", peek=True)["reason"] == "split"
        node.command("restore", SAMPLE / "backup").check_returncode()
        eventually(lambda: node.status()["problems"] == [])
        yield node


def test_data_in_the_first_format_still_opens(restored):
    expected = json.loads((SAMPLE / "expected.json").read_text())
    given = dict(zip(ARCHIVED + STREAMED, expected["variants"], strict=True))

    def unchanged():
        answers = restored.assign_all(KEY, list(given), peek=True)
        assert {user: answer["variant"] for user, answer in answers.items()} == given

    eventually(unchanged)
    assert restored.counts(KEY) == Counter(given.values())
    assert {row["user_id"]: row["variant"] for row in restored.log(KEY)} == given
    assert [row["user_id"] for row in restored.export("plain")] == JOURNALLED
    restored.send([expected["event"], expected["event"] | {"event_id": "another", "value": 1}])
    eventually(lambda: restored.total(KEY, "total") == 26)


def test_a_newer_archive_is_refused(restored):
    marker = restored.data_dir / "archive" / "archive.json"
    eventually(lambda: replace(marker, b'"format":2', b'"format":3'))
    refused = restored.http.get(f"/admin/experiments/{KEY}/assignments")
    replace(marker, b'"format":3', b'"format":2')
    assert refused.status_code == 503 and "newer format: upgrade allocator" in refused.json()["detail"]


def test_a_newer_experiment_in_redis_is_reported_and_the_known_one_served(restored, redis):
    def save(document, token):
        with redis.client.pipeline() as together:
            together.hset(keys.shared("experiments"), "plain", document)
            together.hset(keys.shared("tokens"), "plain", token).hset(keys.shared("catalog"), "token", token)
            together.execute()

    known = redis.client.hget(keys.shared("experiments"), "plain")
    save(known.replace(b'"format":1', b'"format":2'), "newer")
    assert restored.status()["problems"][0] == (
        "plain was saved by a newer release, whose format this node cannot read: upgrade allocator."
    )
    assert restored.assign("plain", "u1", peek=True)["reason"] == "split"
    save(known, "known")


def test_a_newer_redis_is_reported_and_left_alone(restored, redis):
    known = redis.client.getset(keys.shared("store"), "3:newer")
    assert restored.status()["problems"] == ["The data in Redis is in a newer format: upgrade allocator."]
    for command in (["rebuild"], ["reset", "--force"], ["restore", SAMPLE / "backup", "--force"]):
        assert "newer format" in restored.command(*command).stderr
    assert redis.client.getset(keys.shared("store"), known) == b"3:newer"


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [("journal/*", b"journal 1\n", b"journal 3\n"), ("snapshot/*", b'"format":1', b'"format":2')],
)
def test_serve_refuses_a_newer_data_directory(tmp_path, pattern, old, new):
    node = from_sample(tmp_path)
    replace(path := next(node.data_dir.glob(pattern)), old, new)
    assert node.command("serve").stderr == f"Error: {path} is in a newer format: upgrade allocator.\n"


def test_a_damaged_snapshot_costs_only_its_own_experiment(tmp_path):
    node = from_sample(tmp_path)
    next(path for path in node.data_dir.glob("snapshot/*") if b'"kept"' in path.read_bytes()).write_text("{")
    with node:
        assert node.assign("plain", "u1")["reason"] == "split"
        assert "is damaged" in node.output()
