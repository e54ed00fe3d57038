"""The first release, taken from git and run with this environment's Python and libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.serve import ALLOCATOR, Serve

COMMIT = "f24b6a6"
_CHECKOUT = Path(__file__).parents[2]
_CHILD_MODULE = "allocator.cli.child"  # no later version has it


def _git(*arguments):
    return subprocess.run(["git", *arguments], cwd=_CHECKOUT, capture_output=True, check=True).stdout


class Release:
    """The release's code, unpacked into `folder`. Skips the test if this clone does not have it."""

    def __init__(self, folder):
        try:
            _git("cat-file", "-e", f"{COMMIT}^{{commit}}")
        except (FileNotFoundError, subprocess.CalledProcessError):
            pytest.skip(f"The release, commit {COMMIT}, is not in git's history here: use a full clone.")
        subprocess.run(["tar", "-x", "-C", folder], input=_git("archive", COMMIT, "allocator"), check=True)
        # `serve` starts its children with `python -P -m`, so only the variable leads them to this code.
        python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-c"]
        found = subprocess.check_output([*python, "import allocator; print(allocator.__file__)"], text=True)
        assert Path(found.strip()).is_relative_to(folder), f"{found} is imported in place of the release"
        self.program = [*python, "from allocator.cli.main import main; main()"]

    def serve(self, folder, **settings):
        return ReleaseServe(self, folder, **settings)


class ReleaseServe(Serve):
    """A node that runs the release, for `serve` and for `command`, until it is upgraded."""

    def __init__(self, release, folder, **settings):
        super().__init__(folder, **settings)
        self.program = release.program

    def start(self, wait=True):
        super().start(wait)
        if wait:
            runs_release = {_CHILD_MODULE in worker.cmdline() for worker in self.children("worker")}
            assert runs_release == {self.program != [ALLOCATOR]}, "The workers run the wrong version."
        return self

    def upgrade(self, wait=True):
        """Start today's code on the same port and data. The node must have been stopped or killed."""
        assert self.process.poll() is not None, "The release is still running."
        self.program = [ALLOCATOR]
        return self.start(wait)
