"""The heartbeat: a number that only rises, so that a Redis which has gone back in time can be told by it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from allocator.core.errors import Unavailable
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script

_HEARTBEAT, _SHARD_HEARTBEAT = Script("heartbeat"), Script("shard_heartbeat")
_STATE, _OF_SHARDS = keys.shared("log:state"), keys.shared("heartbeats")


async def beat(client: Client, archives_copy: int, archive_id: str) -> int | None:
    """The new heartbeat, or None if Redis is behind the archive's copy."""
    heartbeat = await client.run(_HEARTBEAT, archives_copy, archive_id, replicate=True)
    return int(heartbeat) if heartbeat else None


async def restart(client: Client, above: int) -> None:
    """For a Redis that has been caught up."""
    ((seconds, _),) = await client.atomically(("TIME",))
    heartbeat = max(1000 * (int(seconds) + 1), above + 1)
    await client.atomically(("HSET", _STATE, "heartbeat", heartbeat), ("DEL", _OF_SHARDS))


async def set_read_only(client: Client, is_read_only: bool) -> None:
    """A Redis that only reads the archive does so until it next beats."""
    await client.atomically(
        ("HSET", _STATE, "read_only", 1) if is_read_only else ("HDEL", _STATE, "read_only")
    )


async def beat_shards(client: Client) -> list[int]:
    """On a Cluster each other shard has a heartbeat of its own, and the first keeps the copies. Returns the
    shards that have gone back in time."""

    async def has_gone_back(route: int, copy: int) -> bool:
        with suppress(Unavailable):  # one that is down keeps its last
            heartbeat = await client.run(_SHARD_HEARTBEAT, copy, route=route, replicate=True)
            if not heartbeat:
                return True
            await client.atomically(("HSET", _OF_SHARDS, route, heartbeat))
        return False

    routes = range(1, client.known_routes)
    if not routes:
        return []
    (copies,) = await client.atomically(("HMGET", _OF_SHARDS, *routes))
    found = await asyncio.gather(*map(has_gone_back, routes, (int(copy or 0) for copy in copies)))
    return list(compress(routes, found))


async def forget_shards(client: Client, routes: Sequence[int]) -> None:
    await client.atomically(("HDEL", _OF_SHARDS, *routes))
