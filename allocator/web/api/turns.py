"""Bodies take turns to be parsed and acted on, for that takes ten times their size, and the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

from allocator.core import limits
from allocator.core.errors import Unavailable


class Turns:
    """A queue for each size of body, so that small ones never wait behind a backfill."""

    def __init__(self) -> None:
        self._queues = (
            _Queue(largest=32 << 10, at_once=1 << 20),
            _Queue(largest=1 << 20, at_once=4 << 20),
            _Queue(largest=limits.BODY_BYTES, at_once=limits.BODY_BYTES),
        )

    def take(self, size: int) -> AbstractAsyncContextManager[None]:
        return next(queue for queue in self._queues if size <= queue.largest).take(size)


class _Waiter(NamedTuple):
    size: int
    called: asyncio.Future[Unavailable | None]  # with None, its turn has come


class _Queue:
    """First come, first served. Sizes are in bytes, after gzip."""

    def __init__(self, largest: int, at_once: int) -> None:
        self.largest = largest
        self._free = at_once
        self._waiting: deque[_Waiter] = deque()

    @asynccontextmanager
    async def take(self, size: int) -> AsyncIterator[None]:
        if self._waiting or size > self._free:
            await self._wait(size)
        else:
            self._free -= size
        try:
            yield
        except Unavailable as failure:
            self._turn_away(failure)
            raise
        finally:
            self._free += size
            self._call_next()

    async def _wait(self, size: int) -> None:
        if sum(waiter.size for waiter in self._waiting) + size > limits.BODIES_BYTES:
            raise Unavailable(f"Over {limits.BODIES_BYTES} bytes of bodies are waiting: retry.", "busy")
        waiter = _Waiter(size, asyncio.get_running_loop().create_future())
        self._waiting.append(waiter)
        try:
            await asyncio.wait([waiter.called], timeout=limits.TURN_SECONDS)
        except asyncio.CancelledError:
            self._leave(waiter)
            raise
        if not waiter.called.done():
            self._leave(waiter)
            raise Unavailable(f"Other bodies kept this one waiting {limits.TURN_SECONDS} s: retry.", "busy")
        if failure := waiter.called.result():
            raise type(failure)(failure.detail, failure.code)

    def _leave(self, waiter: _Waiter) -> None:
        if not waiter.called.done():
            self._waiting.remove(waiter)
        elif waiter.called.result() is None:
            self._free += waiter.size
        self._call_next()

    def _call_next(self) -> None:
        while self._waiting and self._waiting[0].size <= self._free:
            waiter = self._waiting.popleft()
            self._free -= waiter.size
            waiter.called.set_result(None)

    def _turn_away(self, failure: Unavailable) -> None:
        """Else each in turn would wait out the same outage."""
        while self._waiting:
            self._waiting.popleft().called.set_result(failure)
