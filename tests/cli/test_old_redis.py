"""A Redis before 7.0 is refused by name. Two tests need a real 6.x, named by TEST_OLD_REDIS_SERVER."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import redis as harness
from tests.harness.redis import REDIS_SERVER, RedisServer
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

SCRIPT = Path(__file__).parents[2] / "scripts" / "redis.sh"
NEEDED = "allocator needs Redis 7.0 or later, or Valkey"
# Redis 5 has no HELLO.
AS_REDIS_5 = ("--rename-command", "HELLO", "")


def program(folder, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def old(tmp_path):
    """A folder whose redis-server gives its version as Ubuntu 22.04's does."""
    program(tmp_path / "old", "redis-server", "echo 'Redis server v=6.0.16 sha=00000000:0 bits=64'")
    return tmp_path / "old"


def refusal(node):
    done = node.command("serve")
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done
    assert not node.data_dir.exists()
    return done.stderr


def test_an_old_one_on_path_is_named(tmp_path, old, monkeypatch):
    monkeypatch.setenv("PATH", str(old))
    assert f"{old}/redis-server is version 6.0.16, and {NEEDED}" in refusal(Serve(tmp_path))


@pytest.mark.parametrize("name", ["redis-server", "valkey-server"])
def test_a_newer_one_later_on_path_is_used(tmp_path, old, monkeypatch, name):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / name).symlink_to(shutil.which(REDIS_SERVER))
    monkeypatch.setenv("PATH", f"{old}:{tmp_path / 'new'}")
    with Serve(tmp_path, workers=1) as node:
        assert node.status()["redis_up"]


@pytest.fixture(params=["older than Redis 6.0", "Redis 6."])
def make_old(request, monkeypatch):
    """Makes a server old from its next start, and returns what must be said of it."""
    real = os.environ.get("TEST_OLD_REDIS_SERVER")
    if request.param == "Redis 6." and not real:
        pytest.skip("TEST_OLD_REDIS_SERVER is not set")

    def make(server):
        if request.param == "Redis 6.":
            monkeypatch.setattr(harness, "REDIS_SERVER", real)
        else:
            server.options = AS_REDIS_5
        return f"127.0.0.1:{server.port} is {request.param}"

    return make


def test_an_old_shared_one_is_named_at_start(tmp_path, make_old):
    redis = RedisServer(tmp_path / "redis")
    named = make_old(redis)
    with redis:
        said = refusal(Serve(tmp_path, redis_url=redis.url))
        assert named in said and NEEDED in said
        assert redis.client.dbsize() == 0


def test_an_old_shared_one_that_is_met_later_is_named_in_status(tmp_path, make_old):
    with RedisServer(tmp_path / "redis") as redis, Serve(tmp_path, redis_url=redis.url, workers=1) as node:
        key = node.create()
        redis.stop()
        named = make_old(redis)
        redis.start()
        eventually(lambda: any(named in problem for problem in node.status()["problems"]))
        assert node.assign(key, "u1")["enrolled"]


def run_script(tmp_path, old, apt_candidate):
    """On a PATH of stand-ins for the package managers, which install a server that only gives its version."""
    tools, new = tmp_path / "tools", tmp_path / "new"
    program(new, "redis-server", "echo 'Redis server v=7.0.15 sha=00000000:0'")
    program(tools, "id", "echo 0")
    program(tools, "apt-cache", f"[ $2 != redis-server ] || echo '  Candidate: {apt_candidate}'")
    program(tools, "apt-get", f"[ $1 = update ] || cp '{new}/redis-server' '{old}'")
    program(tools, "micromamba", f"""mkdir -p "$5/bin" && cp '{new}/redis-server' "$5/bin" """)
    for name in ("sed", "env", "cp", "mkdir"):
        if not (tools / name).exists():
            (tools / name).symlink_to(shutil.which(name))
    command = ["/bin/sh", SCRIPT, tmp_path / "own"]
    done = subprocess.run(command, env={"PATH": f"{old}:{tools}"}, capture_output=True, text=True)
    assert done.returncode == 0, done
    return done.stdout


@pytest.mark.parametrize(
    ("candidate", "way"), [("5:6.0.16-1ubuntu1", "with micromamba"), ("5:7.0.15-1", "apt-get install")]
)
def test_the_script_gets_a_newer_one_once(tmp_path, old, candidate, way):
    (said,) = run_script(tmp_path, old, candidate).splitlines()
    assert way in said
    assert run_script(tmp_path, old, candidate) == ""
