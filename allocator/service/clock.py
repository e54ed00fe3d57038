"""The time, and work that is done again and again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from allocator.core.errors import Unavailable

_IDLE_AFTER_SECONDS = 3.0
_log = logging.getLogger(__name__)


def now() -> int:
    """Unix milliseconds."""
    return time.time_ns() // 1_000_000


def iso(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Pace:
    """How long to rest: a little while there is work, and longer once there has been none for a while."""

    def __init__(self, busy: float, idle: float) -> None:
        self._busy, self._idle = busy, idle
        self.note_work()

    def note_work(self) -> None:
        self._idle_from = time.monotonic() + _IDLE_AFTER_SECONDS

    def __float__(self) -> float:
        return self._busy if time.monotonic() < self._idle_from else self._idle


async def repeat(job: str, step: Callable[[], Awaitable[object]], seconds: float | Pace) -> None:
    """Run `step` for ever, resting after each run unless it returns True. An outage is logged once."""
    failure = ""
    while True:
        busy = False
        try:
            busy = await step() is True
            if failure:
                _log.warning("%s works again.", job)
            failure = ""
        except Exception as error:
            kind = error.code if isinstance(error, Unavailable) else type(error).__name__
            if kind == "not_ready":  # it passes, or whoever is at work on it says why not
                kind = failure
            if kind != failure:
                _log.error(
                    "%s is failing: %s", job, error, exc_info=not isinstance(error, Unavailable | OSError)
                )
            failure = kind
        await asyncio.sleep(0 if busy else float(seconds))


async def wait_until(condition: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    deadline, rest = time.monotonic() + seconds, 0.002
    while not await condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(rest)
        rest = min(2 * rest, 0.02)
    return True
