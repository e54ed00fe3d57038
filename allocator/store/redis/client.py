"""The way to Redis. Any failure there, of whatever kind, comes out as `Unavailable`."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from redis.exceptions import RedisError

from allocator.core.errors import Unavailable
from allocator.store.formats import upgrading
from allocator.store.redis.keys import PREFIXES
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import Argument, Server
from allocator.store.redis.topology import Topology

Command = Sequence[Argument]

TIMEOUT = 2.0
_REDISCOVER_SECONDS = 1.0
_COMMANDS = Script("commands")

# Scripts build most of their keys themselves, which a Cluster cannot see. `fence` never exists, and naming
# a missing key makes it refuse the whole script while the slot is migrating, before anything is half done.
_DECLARED = [(2, f"{prefix}store", f"{prefix}fence") for prefix in PREFIXES]


class StoreLost(Unavailable):
    code = "store_lost"


class Recovering(Unavailable):
    code = "not_ready"


class Client:
    """A route is where a script runs: route 0 spans every shard of a lone Redis, and on a Cluster each shard
    is a route of its own."""

    def __init__(self, url: str, replicas: bool = True) -> None:
        self.store = ""  # the id that Redis must hold for any script to run
        self._topology = Topology(url)
        self._replicas = replicas
        self._servers: list[Server] = []
        self._discovered_at = 0.0
        self._discovery: asyncio.Task[None] | None = None

    @property
    def known_routes(self) -> int:
        return len(self._servers) or 1

    async def routes(self) -> int:
        if not self._servers:
            async with self._failing_as_unavailable(TIMEOUT):
                await self._server(0)
        return len(self._servers)

    async def run(
        self,
        script: Script,
        *arguments: Argument,
        route: int = 0,
        timeout: float | None = TIMEOUT,
        replicate: bool = False,
    ) -> Any:
        """With `replicate`, a write returns only once the replicas have it too, where there are any."""
        try:
            async with asyncio.timeout(timeout):
                server = await self._server(route)
                everything = (*_DECLARED[route], self.store, *arguments)
                return await server.run(script, everything, replicate and self._replicas)
        except (RedisError, OSError) as error:
            raise self._failure(error) from error

    async def atomically(self, *commands: Command, route: int = 0, replicate: bool = False) -> list[Any]:
        flat = [part for command in commands for part in (len(command), *command)]
        replies: list[Any] = await self.run(_COMMANDS, *flat, route=route, replicate=replicate)
        return replies

    async def call(self, *command: Argument, route: int = 0, timeout: float = TIMEOUT) -> Any:
        """A plain command, for the few that no script may run. It does not check the store's id."""
        async with self._failing_as_unavailable(timeout):
            return await (await self._server(route)).call(*command)

    async def count_replicas(self) -> None:
        async def count(server: Server) -> None:
            with contextlib.suppress(RedisError, OSError):
                async with asyncio.timeout(TIMEOUT):
                    await server.count_replicas()

        if self._replicas:
            await asyncio.gather(*map(count, set(self._servers)))

    async def may_evict(self) -> bool:
        async with self._failing_as_unavailable(TIMEOUT):
            return any([await server.may_evict() for server in set(self._servers)])

    async def close(self) -> None:
        if self._discovery:
            self._discovery.cancel()
        await self._topology.close()

    aclose = close  # for contextlib.aclosing

    async def _server(self, route: int) -> Server:
        if not self._servers:
            self._servers = await self._topology.discover()
        elif self._topology.moves and time.monotonic() - self._discovered_at > _REDISCOVER_SECONDS:
            # Asked even while all seems well, for a demoted primary goes on answering.
            self._rediscover()
        return self._servers[route % len(self._servers)]

    def _rediscover(self) -> None:
        async def look() -> None:
            with contextlib.suppress(RedisError, OSError):
                self._servers = await self._topology.discover()

        if self._discovery is None or self._discovery.done():
            self._discovered_at = time.monotonic()
            self._discovery = asyncio.create_task(look())

    @contextlib.asynccontextmanager
    async def _failing_as_unavailable(self, timeout: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout):
                yield
        except (RedisError, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> Unavailable:
        if str(error).startswith("UPGRADING"):
            return upgrading()
        if str(error).startswith("RECOVERING"):
            return Recovering("Redis is being caught up from the archive: retry.")
        # Every process fails many times a second during an outage, and need not ask as often.
        if self._topology.moves and time.monotonic() - self._discovered_at > _REDISCOVER_SECONDS / 10:
            self._rediscover()
        if str(error).startswith("STORELOST restoring"):
            return StoreLost("Redis is being restored. If that was cut short, run `allocator restore` again.")
        if str(error).startswith("STORELOST"):
            return StoreLost(
                "Redis does not hold this node's data: it came back empty, or is another Redis. "
                "Check its URL, and then run `allocator rebuild`."
            )
        reason = str(error).split(" script: ")[0].rstrip(".") or "no answer in time"
        return Unavailable(f"Redis is unavailable ({reason}).", "redis_unavailable")


def pairs(flat: Sequence[Any]) -> dict[Any, Any]:
    """A hash, as HGETALL returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))
