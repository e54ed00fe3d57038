import fcntl
import json
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.harness.doors import guarded_node

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    with guarded_node(tmp_path_factory.mktemp("guarded")) as serve:
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


@pytest.fixture(scope="session")
def npm_packages():
    with (HERE / "package.json").open() as manifest:
        fcntl.flock(manifest, fcntl.LOCK_EX)  # test files may run side by side
        options = "--no-package-lock --ignore-scripts --no-audit --no-fund --prefer-offline"
        subprocess.run(["npm", "install", *options.split()], cwd=HERE, check=True)
    return HERE


@pytest.fixture(scope="session")
def site(npm_packages):
    """The port that serves shop.html and its libraries."""
    handler = partial(SimpleHTTPRequestHandler, directory=npm_packages)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def run_node(npm_packages):
    def run(script, **arguments):
        done = subprocess.run(
            ["node", HERE / script, json.dumps(arguments)], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
