"""Each guide's ```sh blocks run, in order, against a fresh node. Blocks of any other kind are not run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.serve import ALLOCATOR, Serve, environment

ROOT = Path(__file__).parents[2]
GUIDES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("rollout", "ranking", "operating", "apps", "pipelines", "analyst")),
]
_BLOCK = re.compile(r"^( *)```sh\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    blocks = _BLOCK.findall((ROOT / page).read_text())
    return "".join(re.sub(f"(?m)^{indent}", "", block) for indent, block in blocks)


def output_of(page):
    """The lines of its ```console blocks, with single spaces."""
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```$", (ROOT / page).read_text())
    return [" ".join(line.split()) for block in blocks for line in block.splitlines()]


def run_as_a_reader(script, folder):
    """What it printed. As after `make run`, the node's data is in `.allocator`, with a token of its own."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    # curl succeeds whatever the status, so have it tell.
    (folder / ".curlrc").write_text('write-out = "%{stderr}\\ncurl got %{http_code}\\n"\n')
    path = f"{Path(ALLOCATOR).parent}{os.pathsep}{os.environ['PATH']}"
    with Serve(folder, data_dir=folder / ".allocator", admin_token="") as node:
        done = subprocess.run(
            ["bash", "-euxo", "pipefail", "-c", script.replace("http://127.0.0.1:8000", node.url)],
            cwd=folder,
            env=environment() | {"PATH": path, "CURL_HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stderr
    assert not re.search(r"curl got [45]", done.stderr), done.stderr
    assert "Traceback" not in node.output(), node.output()
    return done.stdout


@pytest.mark.parametrize("page", [page for page in GUIDES if (ROOT / page).exists() and script_of(page)])
def test_the_guide_runs(page, tmp_path):
    printed = run_as_a_reader(script_of(page), tmp_path)
    if page == "docs/rollout.md":
        assert "The split and the event pipeline look sound" in printed
        assert "wide (removed)" in printed
        assert "ranker is shipped: users get deep." in printed
    if page in ("docs/rollout.md", "docs/ranking.md", "docs/analyst.md"):
        lines = {" ".join(line.split()) for line in printed.splitlines()}
        # What a ramp is waiting for depends on the clock.
        shown = [line for line in output_of(page) if not line.startswith(("- ", "..."))]
        assert [line for line in shown if line not in lines] == []


def test_a_refused_call_fails_its_guide(tmp_path):
    with pytest.raises(AssertionError, match="curl got 404"):
        run_as_a_reader("curl 'http://127.0.0.1:8000/assign?experiment=absent&user_id=u1'\n", tmp_path)
