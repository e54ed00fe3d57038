"""A data directory whose own path will not do for a Unix socket, or for DuckDB."""

import os
import shutil
import socket
import stat
from contextlib import closing

import pytest

from allocator.store.disk import stand_ins
from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


@pytest.fixture
def deep(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    return tmp_path / ("deep " * 15) / ("깊은?%" * 10)


def test_it_is_served_backed_up_and_served_again(deep, tmp_path):
    with Serve(deep, workers=1) as node:
        key = node.create()
        node.assign_all(key, ids(20))
        assert node.command("backup", tmp_path / "backup").returncode == 0
        assert node.stop() == 0
        assert node.start().total(key) == 20
        assert stat.S_IMODE(node.data_dir.stat().st_mode) == 0o700


def test_all_that_is_outside_it_may_be_cleaned_away(deep, tmp_path):
    with Serve(deep, workers=1) as node:
        key = node.create()
        node.assign_all(key, ids(20))
        assert node.total(key) == 20

        shutil.rmtree(tmp_path / "caches")
        stand_ins.stand_in(node.data_dir, stand_ins.TEMPORARY).unlink(missing_ok=True)
        # So that every process must find its socket again.
        (redis,) = node.children("redis")
        redis.kill()

        node.assign_all(key, ids(20, "later"))
        eventually(lambda: node.total(key) == 40)
        eventually(lambda: node.metric("allocator_redis_up") == 1)
        assert len(node.export(key)) == 40


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_socket_is_reached_by_the_same_short_path_after_a_cleaning(deep, tmp_path, monkeypatch, has_proc):
    if not has_proc:
        monkeypatch.setattr(stand_ins, "OPEN_FILES", tmp_path / "absent")
    elif not stand_ins.OPEN_FILES.is_dir():
        pytest.skip("this system has no /proc")
    (deep / "run").mkdir(parents=True)
    path = stand_ins.socket_path(deep, "run/test.sock")
    link = stand_ins.stand_in(deep, stand_ins.TEMPORARY)
    with closing(socket.create_server(path, family=socket.AF_UNIX)):
        assert os.path.lexists(link) is not has_proc
        link.unlink(missing_ok=True)
        assert stand_ins.socket_path(deep, "run/test.sock") == path
        with socket.socket(socket.AF_UNIX) as client:
            assert client.connect_ex(path) == 0
    link.unlink(missing_ok=True)


def test_a_back_office_that_cannot_be_reached_is_logged_once_and_so_is_its_return(tmp_path):
    with Serve(tmp_path, workers=1) as node:
        path = node.data_dir / "run" / "backoffice.sock"
        path.rename(tmp_path / "aside")
        assert [node.anonymous.get("/metrics").status_code for _ in range(3)] == [503] * 3
        (tmp_path / "aside").rename(path)
        assert node.anonymous.get("/metrics").status_code == 200
        assert node.output().count("The back office does not answer") == 1
        assert node.output().count("The back office answers again") == 1
