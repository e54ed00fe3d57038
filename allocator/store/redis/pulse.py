"""The pulse: a number that only rises, so that a Redis which has gone back in time can be told by it."""

from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_PULSE = Script("pulse")
_STATE, _OF_SHARDS = keys.shared("log:state"), keys.shared("pulses")


async def beat(client: Client, archives_copy: int, archive_id: str) -> int | None:
    """The new pulse, or None if Redis is behind the archive's copy."""
    pulse = await client.run(_PULSE, archives_copy, archive_id, replicate=True)
    return int(pulse) if pulse else None


async def restart(client: Client, above: int) -> None:
    """For a Redis that has been caught up."""
    ((seconds, _),) = await client.atomically(("TIME",))
    pulse = max(1000 * (int(seconds) + 1), above + 1)
    await client.atomically(("HSET", _STATE, "pulse", pulse), ("DEL", _OF_SHARDS))


async def set_read_only(client: Client, is_read_only: bool) -> None:
    """A Redis that only reads the archive does so until it next beats."""
    await client.atomically(
        ("HSET", _STATE, "read_only", 1) if is_read_only else ("HDEL", _STATE, "read_only")
    )


async def some_shard_went_back(client: Client) -> bool:
    """On a Cluster each other shard has a pulse of its own, and the first keeps the copies."""
    if client.known_routes == 1:
        return False
    copies = pairs((await client.atomically(("HGETALL", _OF_SHARDS)))[0])
    for route in range(1, client.known_routes):
        with suppress(Unavailable):
            (pulse,) = await client.atomically(("GET", f"{keys.PREFIXES[route]}pulse"), route=route)
            if int(pulse or 0) < int(copies.get(b"%d" % route, 0)):
                return True
    return False


async def beat_shards(client: Client, pulse: int) -> None:
    for route in range(1, client.known_routes):
        with suppress(Unavailable):  # one that is down keeps its last
            await client.atomically(
                ("SET", f"{keys.PREFIXES[route]}pulse", pulse), route=route, replicate=True
            )
            await client.atomically(("HSET", _OF_SHARDS, route, pulse))
