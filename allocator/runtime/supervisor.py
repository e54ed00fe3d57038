"""Keeping a node's processes running, and ending them in an order that loses nothing."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

_LONGEST_BACKOFF = 10.0
_STEADY_SECONDS = 10.0


@dataclass
class Child:
    name: str
    command: Sequence[str]
    files: Sequence[int]  # inherited
    hint: str = ""  # where to look, when it ends
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0
    start_at: float = 0.0
    backoff: float = 0.0


class Supervisor:
    def __init__(self, stages: Sequence[Sequence[Child]], environment: Mapping[str, str]) -> None:
        """Stages are ended in order, each once the one before has finished."""
        self._stages = stages
        self._environment = environment

    def tend(self) -> None:
        """Start whatever is not running. One that keeps dying waits longer each time."""
        now = time.monotonic()
        for child in (child for stage in reversed(self._stages) for child in stage):
            if child.process and (status := child.process.poll()) is not None:
                steady = now - child.started_at > _STEADY_SECONDS
                afresh = steady or status in (-signal.SIGKILL, -signal.SIGTERM)
                child.backoff = 0.0 if afresh else min(2 * child.backoff + 0.1, _LONGEST_BACKOFF)
                child.process, child.start_at = None, now + child.backoff
                _say(f"The {child.name} ended with status {status}; starting it again.{child.hint}")
            if child.process is None and now >= child.start_at:
                try:
                    child.process, child.started_at = self._start(child), now
                except OSError as error:
                    child.start_at = now + 1
                    _say(f"The {child.name} cannot be started ({error}); trying again.")

    def end(self, patience: float) -> None:
        for stage in self._stages:
            running = [child.process for child in stage if child.process]
            for process in running:
                process.terminate()
            deadline = time.monotonic() + patience
            for process in running:
                try:
                    process.wait(max(deadline - time.monotonic(), 0))
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()

    def _start(self, child: Child) -> subprocess.Popen[bytes]:
        # Ctrl-C and a hang-up reach the whole group. Children inherit them blocked, and wait for their turn.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        try:
            return subprocess.Popen(
                child.command, stdin=subprocess.DEVNULL, env=self._environment, pass_fds=child.files
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _say(line: str) -> None:
    # Output may go to a disk that is full, or to a terminal that has gone.
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
