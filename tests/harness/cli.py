import json
import subprocess

from tests.harness.serve import ALLOCATOR, environment


def run(*arguments, cwd=None, **settings):
    """The real command. Settings go by name."""
    command = [ALLOCATOR, *map(str, arguments)]
    env = environment(**settings) | {"COLUMNS": "200"}
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


class Cli:
    """Commands against one node."""

    def __init__(self, node):
        self.settings = {"url": node.url, "admin_token": node.token}

    def __call__(self, *arguments):
        done = run(*arguments, **self.settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        done = run(*arguments, **self.settings)
        assert (done.returncode, done.stdout) == (1, ""), done
        assert done.stderr.startswith("Error: "), done.stderr
        return done.stderr
