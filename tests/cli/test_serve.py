import socket
import subprocess

import pytest

from tests.harness.serve import ALLOCATOR, environment


def refusal(tmp_path, *options, **variables):
    command = [ALLOCATOR, "serve", "--data-dir", tmp_path / "data", "--port", "0", *options]
    done = subprocess.run(command, env=environment() | variables, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1, done
    return done.stderr


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield str(listener.getsockname()[1])


def test_without_redis_it_names_the_command_that_installs_one(tmp_path):
    assert " install redis" in refusal(tmp_path, PATH=str(tmp_path))
    assert not (tmp_path / "data").exists()


def test_a_port_in_use_is_named(tmp_path, taken_port):
    assert f"127.0.0.1:{taken_port} (Address already in use)" in refusal(tmp_path, "--port", taken_port)


def test_a_public_address_needs_every_token_before_it_is_bound(tmp_path, taken_port):
    # The port is taken, so trying to bind first would give another error, and expose nothing.
    said = refusal(tmp_path, "--host", "0.0.0.0", "--port", taken_port, ALLOCATOR_ADMIN_TOKEN="admin-secret")
    assert "set ALLOCATOR_ASSIGN_TOKEN, ALLOCATOR_EVENTS_TOKEN first" in said
    assert not (tmp_path / "data").exists()


def test_a_bad_redis_url_is_refused_without_being_repeated(tmp_path):
    said = refusal(tmp_path, "--redis-url", "redis://:hunter2/x@127.0.0.1")
    assert "percent-encoded" in said and "hunter2" not in said


def test_a_data_directory_that_is_a_file_is_named(tmp_path):
    (tmp_path / "data").touch()
    assert f"{tmp_path / 'data'} cannot be used" in refusal(tmp_path)
