"""One Redis server: a few plain connections that never retry, so no script runs twice unseen."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from allocator.store.scripts import Script

Argument = bytes | str | int | float

_IDLE_CONNECTIONS = 8
_REPLICA_WAIT_MS = 500
_REPLICA_SEARCH_MS = 50
_REPLICA_SEARCH_SECONDS = 10.0
_REPLICA_MISSED_SECONDS = 15.0


class Unreplicated(RedisError):
    """The write reached a primary whose replica has just gone silent, as in a failover."""


class Server:
    def __init__(self, options: dict[str, Any]) -> None:
        # A URL's own options could change the shape of replies, or cut a blocking read short.
        self._options: dict[str, Any] = {
            **options,
            "protocol": 2,
            "socket_timeout": None,
            "retry_on_timeout": False,
        }
        for pooled in ("decode_responses", "max_connections", "timeout", "health_check_interval"):
            self._options.pop(pooled, None)
        self._connection_class = self._options.pop("connection_class", Connection)
        self._idle: list[AbstractConnection] = []
        self._replicated = False
        self._missed_since = 0.0
        self._searched_at = 0.0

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
            if replicate:
                await self._await_replica(connection)
            return reply
        finally:
            await self._release(connection)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _await_replica(self, connection: AbstractConnection) -> None:
        """WAIT covers only its own connection's writes, and is the one way to find a replica that any ACL
        user has. A primary that has lost its replica may be about to be demoted, so for a while its writes
        are not acknowledged; after that it is taken to be alone."""
        now = time.monotonic()
        if not self._replicated:
            if now - self._searched_at < _REPLICA_SEARCH_SECONDS:
                return
            self._searched_at = now
        try:
            wait = _REPLICA_WAIT_MS if self._replicated else _REPLICA_SEARCH_MS
            replicas = await _ask(connection, ("WAIT", 1, wait))
        except ResponseError:
            replicas = 0
        if replicas:
            self._replicated, self._missed_since = True, 0.0
        elif self._replicated:
            self._missed_since = self._missed_since or now
            self._replicated = now - self._missed_since < _REPLICA_MISSED_SECONDS
            if self._replicated:
                raise Unreplicated("no replica confirmed the write")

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
        return fresh

    async def _release(self, connection: AbstractConnection) -> None:
        if connection.is_connected and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            await connection.disconnect(nowait=True)


async def _ask(connection: AbstractConnection, command: Sequence[Argument]) -> Any:
    try:
        await connection.send_packed_command(connection.pack_command(*command), check_health=False)
        return await connection.read_response()
    except asyncio.CancelledError:
        await connection.disconnect(nowait=True)
        raise
