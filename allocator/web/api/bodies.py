"""Reading a request's body, within the limits."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from typing import TypeVar

from fastapi import Request

from allocator.core import limits
from allocator.core.errors import Invalid, TooLarge
from allocator.web.api.context import context_of
from allocator.web.api.spool import Spool
from allocator.web.api.turns import Turns

Result = TypeVar("Result")

_INFLATED_AT_ONCE = 64 << 10


async def read_body(request: Request, limit: int) -> bytes:
    """For a call whose limit is small enough that it need not wait its turn."""
    with closing(await _Body.of(request, limit)) as body:
        await body.receive()
        return await body.read()


async def in_turn(
    request: Request,
    turns: Turns,
    work: Callable[[bytes], Awaitable[Result]],
    limit: int = limits.BODY_BYTES,
) -> Result:
    """A body joins the queue only once it is all here, and waits there as it was sent."""
    with closing(await _Body.of(request, limit)) as body:
        await body.receive()
        async with turns.take(await body.size()):
            return await work(await body.read())


class _Body:
    def __init__(self, request: Request, limit: int, spool: Spool) -> None:
        self._request = request
        self._limit = limit
        self._spool = spool
        self._encoding = request.headers.get("content-encoding", "identity").lower()

    @classmethod
    async def of(cls, request: Request, limit: int) -> "_Body":
        return cls(request, limit, Spool((await context_of(request)).room))

    async def receive(self) -> None:
        self._check_size(int(self._request.headers.get("content-length", 0)))
        if self._encoding not in ("identity", "gzip"):
            raise Invalid("Content-Encoding must be gzip, or absent.")
        async for chunk in self._request.stream():
            self._check_size(self._spool.size + len(chunk))
            self._spool.write(chunk)

    async def size(self) -> int:
        """After gzip. The size that ends a gzip file is only its last member's, so this inflates it."""
        if self._encoding == "gzip":
            return sum([len(piece) async for piece in self._inflated()])
        return self._spool.size

    async def read(self) -> bytes:
        if self._encoding == "gzip":
            return b"".join([piece async for piece in self._inflated()])
        return self._spool.rewound().read()

    def close(self) -> None:
        self._spool.close()

    async def _inflated(self) -> AsyncIterator[bytes]:
        file = gzip.GzipFile(fileobj=self._spool.rewound(), mode="rb")
        try:
            while piece := file.read(_INFLATED_AT_ONCE):
                self._check_size(file.tell())
                yield piece
                await asyncio.sleep(0)
        except (OSError, EOFError, zlib.error):
            raise Invalid("Content-Encoding is gzip, but the body is not whole, valid gzip.") from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(
                f"The body is larger than the limit here of {self._limit} bytes, counted after gzip."
            )
