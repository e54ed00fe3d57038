"""The store's id, which tells a Redis that has lost its data from one that never had any."""

import secrets

from allocator.core.errors import Unavailable
from allocator.store.formats import FORMAT, newer_format, upgraded_id
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script

_FOUND = Script("found", guarded=False)
# Ids that no node has, held while data goes back in, so that none sees the store before it is all there.
RESETTING, RESTORING = f"{FORMAT}:~resetting", f"{FORMAT}:~restoring"


def is_interim(store: str) -> bool:
    return "~" in store


async def stamped(client: Client) -> str | None:
    """The id as Redis spells it, beginning with the format of its data."""
    store: bytes | None = await client.call("GET", keys.shared("store"))
    return store.decode() if store else None


async def held(client: Client) -> str | None:
    store = await stamped(client)
    return checked(store, "The data in Redis") if store else None


def checked(store: str, what: object) -> str:
    store = upgraded_id(store)
    if not store.startswith(f"{FORMAT}:"):
        raise newer_format(what)
    return store


async def join(client: Client) -> str:
    """The id that Redis holds, or a new one if it is empty. Any number of processes may do this at once."""
    if store := await held(client):
        if is_interim(store):
            raise Unavailable("Redis is being restored or reset.", "not_ready")
        return store
    proposed = f"{FORMAT}:{secrets.token_hex(8)}"
    agreed: bytes = await client.run(_FOUND, keys.shared("founding"), proposed)
    # Shard 0 comes last, for its id is what says that all the others have theirs.
    for shard in reversed(range(keys.SHARDS)):
        await client.run(_FOUND, f"{keys.PREFIXES[shard]}store", agreed, route=shard)
    return agreed.decode()


async def stamp(client: Client, store: str, shards: range = range(keys.SHARDS)[::-1]) -> None:
    for shard in shards:
        await client.call("SET", f"{keys.PREFIXES[shard]}store", store, route=shard)
