"""One Redis server: a few plain connections that never retry, so no script runs twice unseen."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection
from redis.exceptions import NoScriptError, ReadOnlyError, RedisError, ResponseError

from allocator.store.redis import versions
from allocator.store.redis.keys import PREFIXES
from allocator.store.redis.scripts import Script

Argument = bytes | str | int | float

MOST_WORDS = 3_999  # in a command, its name included: ElastiCache Serverless takes no more

_DEFAULT_ADDRESS = {"host": "localhost", "port": 6379}
_IDLE_CONNECTIONS = 24
_ALL = 1_000  # more replicas than there are, so that WAIT counts each one that answers in time
_REPLICA_WAIT_MS = 500
_REPLICA_SEARCH_MS = 50
# A silence costs at most 15 s, and a process that is not writing can take the other three to notice it.
_REPLICA_MISSED_SECONDS = 12.0


class Unreplicated(RedisError):
    """The write reached a primary whose replica has just gone silent, as in a failover."""


class TooOld(RedisError):
    """It would take most commands, and then fail halfway through a script."""


class Server:
    def __init__(self, options: dict[str, Any], holds_data: bool = True) -> None:
        self._holds_data = holds_data  # a Sentinel does not, and may be of any version
        # A URL's own options could change the shape of replies, or cut a blocking read short.
        self._options: dict[str, Any] = {
            **options,
            "protocol": 2,
            "socket_timeout": None,
            "retry_on_timeout": False,
            "driver_info": None,
        }
        for pooled in ("decode_responses", "max_connections", "timeout", "health_check_interval"):
            self._options.pop(pooled, None)
        self._connection_class = self._options.pop("connection_class", Connection)
        self._idle: list[AbstractConnection] = []
        # This also checks the options. TLS connections share certificates for as long as one of them exists,
        # and reading those again for each attempt during an outage would hold up every answer.
        self._last_closed: AbstractConnection = self._connection_class(**self._options)
        self.prefix = PREFIXES[0]  # of some keys that this server holds
        self._tells = True
        self._replicas: int | None = None
        self._missed_since = 0.0

    async def call(self, *command: Argument) -> Any:
        connection = await self._connection()
        try:
            return await _ask(connection, command)
        finally:
            await self._release(connection)

    async def run(self, script: Script, arguments: Sequence[Argument], replicate: bool) -> Any:
        connection = await self._connection()
        try:
            try:
                reply = await _ask(connection, ("EVALSHA", script.sha, *arguments))
            except NoScriptError:
                reply = await _ask(connection, ("EVAL", script.source, *arguments))
            if replicate and self._replicas != 0:
                await self._await_replicas(connection)
            return reply
        except ReadOnlyError:
            # Demoted. Its host name may lead to the new primary by now, as a managed Redis's does.
            await connection.disconnect(nowait=True)
            await self.close()
            raise
        finally:
            await self._release(connection)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def count_replicas(self) -> None:
        """Notice replicas that have come or gone, so that no write has to."""
        connection = await self._connection()
        try:
            await self._call_roll(connection, _REPLICA_WAIT_MS)
        finally:
            await self._release(connection)

    async def may_evict(self) -> bool:
        """False, too, where the user may not ask."""
        if not self._tells:
            return False
        try:
            lines = (await self.call("INFO", "memory")).split()
        except ResponseError:
            self._tells = False
            return False
        limited = any(line.startswith(b"maxmemory:") and line != b"maxmemory:0" for line in lines)
        return limited and b"maxmemory_policy:noeviction" not in lines

    def note_demotion(self) -> None:
        """Writes under way must still be doubted, but should it lead again its old replicas are long gone."""
        self._missed_since = self._missed_since or time.monotonic()

    async def _await_replicas(self, connection: AbstractConnection) -> None:
        """Every replica must have the write: one that has gone silent may be the next primary."""
        if self._replicas is None:
            await self._call_roll(connection, _REPLICA_SEARCH_MS)
            return
        expected, asked_at = self._replicas, time.monotonic()
        replicas = await _wait(connection, expected, _REPLICA_WAIT_MS)
        if replicas >= expected:
            return  # which is no sign of life, for the script may have written nothing
        self._note_count(replicas, asked_at)
        if replicas < self._replicas:
            raise Unreplicated("a replica did not confirm the write")

    async def _call_roll(self, connection: AbstractConnection, milliseconds: int) -> None:
        """WAIT counts the replicas that have this connection's last write, however long ago that was and
        however long they have been silent since. So where there are any, it needs a new write."""
        asked_at = time.monotonic()
        replicas = await _wait(connection, 1, milliseconds)
        if replicas:
            with suppress(ResponseError):
                await _ask(connection, ("SET", f"{self.prefix}probe", 1))
            replicas = await _wait(connection, _ALL, milliseconds)
        self._note_count(replicas, asked_at)

    def _note_count(self, replicas: int, asked_at: float) -> None:
        """One that stays away for longer than a failover takes is given up."""
        if replicas < (self._replicas or 0):
            self._missed_since = self._missed_since or asked_at
            if time.monotonic() - self._missed_since < _REPLICA_MISSED_SECONDS:
                return
        self._replicas, self._missed_since = replicas, 0.0

    async def _connection(self) -> AbstractConnection:
        while self._idle:
            connection = self._idle.pop()
            try:
                if not await connection.can_read():
                    return connection
            except RedisError:
                pass
            await connection.disconnect(nowait=True)
        fresh: AbstractConnection = self._connection_class(**self._options)
        if self._holds_data:
            try:
                # On each connection, since another server may have come to this address.
                await self._check_version(fresh)
            except BaseException:
                await self._discard(fresh)
                raise
        return fresh

    async def _check_version(self, connection: AbstractConnection) -> None:
        place = self._options.get("path") or "{host}:{port}".format_map(_DEFAULT_ADDRESS | self._options)
        try:
            hello = await _ask(connection, ("HELLO", 2))
        except ResponseError as error:
            if str(error).startswith("unknown command"):
                raise TooOld(f"{place} is older than Redis 6.0, and {versions.NEEDED}") from error
            raise
        version = hello[hello.index(b"version") + 1].decode()
        if versions.is_too_old(version):
            raise TooOld(f"{place} is Redis {version}, and {versions.NEEDED}")

    async def _release(self, connection: AbstractConnection) -> None:
        if connection.is_connected and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            await self._discard(connection)

    async def _discard(self, connection: AbstractConnection) -> None:
        self._last_closed = connection
        await connection.disconnect(nowait=True)


async def _wait(connection: AbstractConnection, replicas: int, milliseconds: int) -> int:
    """How many replicas have this connection's writes. Unlike INFO, WAIT needs no dangerous rights."""
    try:
        return int(await _ask(connection, ("WAIT", replicas, milliseconds)))
    except ResponseError as error:
        if str(error).startswith("UNBLOCKED") or "with replica instances" in str(error):
            raise Unreplicated("the primary has been demoted") from error
        return 0  # denied, or not offered


async def _ask(connection: AbstractConnection, command: Sequence[Argument]) -> Any:
    if len(command) > MOST_WORDS:
        # The caller's mistake, and no outage: raised on any Redis, so that tests find it.
        raise ValueError(f"{command[0]!r} has {len(command)} words, and the limit is {MOST_WORDS}.")
    try:
        await connection.send_packed_command(connection.pack_command(*command), check_health=False)
        return await connection.read_response()
    except asyncio.CancelledError:
        await connection.disconnect(nowait=True)
        raise
