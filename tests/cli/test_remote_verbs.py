"""The admin verbs, and how they find their node."""

import csv
import io
import json
import os
import pty
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from allocator.cli.remote.connection import Connection
from tests.harness.api import ids
from tests.harness.cli import Cli, run
from tests.harness.redis import RedisServer, free_port
from tests.harness.serve import ALLOCATOR, Serve, environment
from tests.harness.waiting import eventually
from tests.rollout.crowd import act, visit

HOSTILE = "[red]x[/] \x1b[2J\x9b0m\u202e"
SHOWN = r"[red]x[/] \x1b[2J\x9b0m\u202e"


@pytest.fixture
def cli(node):
    return Cli(node)


@contextmanager
def stand_in(answer):
    """A loopback server that gives one raw answer, and keeps the requests' headers."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def test_the_verbs_take_an_experiment_through_its_life(node, cli):
    key = node.create(start=False, strategy="ramp")
    assert "in shadow" in cli("shadow", key)
    assert "running at 5%" in cli("start", key)
    assert "running at 30%" in cli("ramp", key, "30%", "--note", "looks fine")
    assert "from 0 to 100" in cli.error("ramp", key, "nan")
    assert cli.json("pause", key)["state"] == "paused"
    assert "holdback of 5% on a" in cli("ship", key, "b", "--holdback", 5)
    assert "--holdback 0" in cli.error("ship", key, "b")
    assert cli.json("results", key, "--phase", "holdback")["phase"] == "holdback"
    assert "--force" in cli.error("stop", key)
    assert "stopped" in cli("stop", key, "--force")
    assert any(
        "Stage 5% to 30%" in line and "looks fine" in line for line in cli("history", key).splitlines()
    )
    assert [key, "ramp", "stopped"] in [line.split()[:3] for line in cli("list").splitlines()]
    assert cli.json("delete", key) == {"key": key, "deleted": True}
    assert key in cli.error("show", key)
    assert "not an experiment's key" in cli.error("show", "../status")


def test_show_says_what_a_ramp_waits_for_and_why_it_stopped(node, cli, event):
    crash = {"key": "crash", "event": event, "goal": "lower", "guardrail": True}
    key = node.create(salt="shown", strategy="ramp", ramp={"stages": [30, 50], "hold": "1h"}, metrics=[crash])
    eventually(lambda: node.show(key)["allocation"]["health_needs"] is not None)
    assert "steps to 50% by itself, and is waiting for:\n  - the hold to end" in cli("show", key)
    assert "by hand. The next stage is 30%.\nTo be healthy it needs:\n  - 100 users in a" in cli(
        "ramp", key, 25
    )

    act(node, visit(node, key, ids(2_000)), event, {"a": 0.01, "b": 0.2})
    eventually(lambda: node.show(key)["state"] == "paused")
    assert "A guardrail paused it. b harms the guardrail crash" in cli("show", key)
    assert "guardrail harmed" in cli("results", key)


def test_a_pause_without_redis_says_how_far_it_reaches(tmp_path):
    with RedisServer(tmp_path / "redis") as redis, Serve(tmp_path, redis_url=redis.url, workers=1) as node:
        key = node.create()
        redis.stop()
        done = run("pause", key, **Cli(node).settings)
        assert (done.returncode, done.stdout) == (0, f"{key} is paused: everyone gets a.\n")
        assert "only this node" in done.stderr


def test_peek_tells_what_a_user_gets_and_leaves_no_trace(node, cli):
    key = node.create(targeting={"country": ["KR"]})
    assert "reason: not_targeted" in cli("peek", key, "u1")
    answer = cli.json("peek", key, "u1", "--attr", "country=KR")
    assert "needs a value" in cli.error("peek", key, "u1", "--attr", "country")
    assert node.assign(key, "u1", **{"attr.country": "KR"})["variant"] == answer["variant"]
    assert len(eventually(lambda: node.log(key) or False)) == 1


def test_export_and_log_write_every_row(node, cli, tmp_path):
    key, file = node.create(), tmp_path / "log.ndjson"
    visit(node, key, ids(300) * 2)
    eventually(lambda: len(node.log(key)) == 600)
    assert sorted(row["user_id"] for row in csv.DictReader(io.StringIO(cli("export", key)))) == sorted(
        ids(300)
    )
    assert len([json.loads(line) for line in cli("export", key, "--json").splitlines()]) == 300
    assert cli("log", key, "-o", file) == ""
    assert len(file.read_text().splitlines()) == 600
    assert cli("log", key, "--until", "2020-01-01T00:00:00+09:00") == ""
    assert "cannot be written" in cli.error("log", key, "-o", tmp_path / "absent" / "log")


def test_a_download_that_is_cut_short_fails_and_spares_the_old_file(tmp_path):
    (tmp_path / "export.csv").write_text("old")
    with stand_in(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\na,b\n\r\n") as (url, _):
        done = run("export", "x", "-o", "export.csv", cwd=tmp_path, url=url)
    assert (done.returncode, "cut short" in done.stderr) == (1, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("export.csv", "old")]


def test_events_lists_what_was_refused(node, cli, event):
    node.send([{"user_id": "u1", "event": f"[b]{event[-20:]}"}, {"event": "nobody's"}])
    shown = cli("events")
    assert f"[b]{event[-20:]}" in shown
    assert "user_id, anonymous_id or assignment_id is required" in shown
    assert "unmatched share" in shown


def test_users_text_is_never_markup_or_an_escape(node, cli, tmp_path):
    key = node.create(description=HOSTILE, variants=[{"key": "[/a]"}, {"key": ":smile:", "payload": HOSTILE}])
    node.do(key, "pause", note=HOSTILE)
    (tmp_path / "x.json").write_text(json.dumps({HOSTILE: 1}))
    for shown in (
        cli("show", key),
        cli("history", key),
        cli("peek", key, HOSTILE),
        cli.error("apply", tmp_path / "x.json"),
    ):
        assert SHOWN in shown
        assert not set(shown) & set("\x1b\x9b\u202e")
    assert "[/a]" in cli("results", key)

    node.assign(key, HOSTILE)
    eventually(lambda: len(node.log(key)) == 1)
    ours, theirs = pty.openpty()
    with open(ours, "rb") as screen:
        command = [ALLOCATOR, "log", key, "--format", "csv"]
        subprocess.run(command, env=environment(**cli.settings), stdout=theirs, check=True)
        os.close(theirs)
        written = b""
        with suppress(OSError):
            while piece := screen.read1():
                written += piece
    assert SHOWN.encode() in written


def test_a_local_node_is_found_through_its_data_directory(node, tmp_path):
    local = tmp_path / ".allocator"
    (local / "run").mkdir(parents=True)
    (local / "run" / "url").write_text(node.url)
    assert "needs a token: set ALLOCATOR_ADMIN_TOKEN" in run("list", cwd=tmp_path).stderr
    (local / "admin-token").write_text(node.token + "\n")
    assert run("list", "--json", cwd=tmp_path).returncode == 0
    assert run("list", "--json", "--data-dir", local).returncode == 0
    assert "not valid" in run("list", cwd=tmp_path, admin_token="wrong").stderr
    assert run("list", "--json", url=node.url, admin_token=f"ci:{node.token},old").returncode == 0


def test_the_data_directorys_token_is_only_for_loopback(tmp_path, monkeypatch):
    monkeypatch.delenv("ALLOCATOR_ADMIN_TOKEN", raising=False)
    (tmp_path / "admin-token").write_text("secret")
    # Nothing is called: a connection chooses its token when it is made.
    tokens = {
        host: Connection(f"http://{host}:8000", tmp_path).token
        for host in ("127.0.0.1", "[::1]", "localhost", "192.0.2.1", "127.0.0.1.example", "localhost.example")
    }
    assert [host for host in tokens if tokens[host]] == ["127.0.0.1", "[::1]", "localhost"]


def test_a_wrong_address_is_explained_and_no_redirect_is_followed():
    assert "Nothing is listening" in run("list", url=f"http://127.0.0.1:{free_port()}").stderr
    assert "must look like" in run("list", "--url", "127.0.0.1:port").stderr
    with stand_in(b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n<html>") as (url, heard):
        assert "not as allocator does" in run("list", url=url, admin_token="secret").stderr
    assert len(heard) == 1
