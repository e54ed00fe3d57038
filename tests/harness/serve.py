import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.harness.api import Api
from tests.harness.redis import free_port
from tests.harness.waiting import eventually

ALLOCATOR = str(Path(sys.executable).with_name("allocator"))


def environment(**settings):
    """This process's, with only these ALLOCATOR_ variables."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("ALLOCATOR_")}
    return others | {f"ALLOCATOR_{name.upper()}": str(value) for name, value in settings.items()}


class Serve(Api):
    """A real `allocator serve`, which keeps its port and data when started again. Settings go by name."""

    def __init__(self, folder, prefix=(), **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.data_dir, self.log_file, self.port = folder / "data", folder / "serve.log", free_port()
        self.settings = {
            "workers": 2,
            "admin_token": "admin-secret",
            "data_dir": self.data_dir,
            "port": self.port,
        }
        self.settings |= settings
        self.prefix = prefix
        self.program = [ALLOCATOR]
        self.process = None
        self._groups = []
        super().__init__(f"http://127.0.0.1:{self.port}", "admin-secret")

    def start(self, wait=True):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *self.program, "serve"],
                env=environment(**self.settings),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._groups.append(self.process.pid)
        if wait:
            eventually(self.ready, 60)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill_all(self):
        """`kill -9` of everything that it has started."""
        while self._groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._groups.pop(), signal.SIGKILL)
        self.process.wait()

    def children(self, role):
        """Processes by role: worker, backoffice, drainer, counter, updater or redis."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if role in child.cmdline() or (role == "redis" and child.name().endswith("-server")):
                    found.append(child)
        return found

    def command(self, *arguments):
        """Run `allocator` with this node's settings, as an operator on its machine would."""
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(
            command, env=environment(**self.settings), capture_output=True, text=True, timeout=120
        )

    def output(self):
        return self.log_file.read_text()

    def ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"serve ended:\n{self.output()}")
        try:
            # The second call is the back office's.
            return all(self.anonymous.get(path).is_success for path in ("/readyz", "/metrics"))
        except httpx.TransportError:
            return False

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill_all()
            raise

    def __exit__(self, *_):
        self.kill_all()
