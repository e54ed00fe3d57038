"""Keeping a node's processes running, and ending them in an order that loses nothing."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_LONGEST_BACKOFF = 10.0
_STEADY_SECONDS = 10.0


@dataclass
class Child:
    name: str
    command: Sequence[str]
    files: Sequence[int]  # inherited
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
                child.backoff = (
                    0.0 if steady or status < 0 else min(2 * child.backoff + 0.1, _LONGEST_BACKOFF)
                )
                child.process, child.start_at = None, now + child.backoff
                print(
                    f"The {child.name} ended with status {status}; starting it again.",
                    file=sys.stderr,
                    flush=True,
                )
            if child.process is None and now >= child.start_at:
                child.process, child.started_at = self._start(child), now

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
        # Ctrl-C reaches the whole process group. Children inherit it blocked, and wait for their turn.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return subprocess.Popen(
                child.command, stdin=subprocess.DEVNULL, env=self._environment, pass_fds=child.files
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
