"""The store's id, which tells a Redis that has lost its data from one that never had any."""

import secrets

from allocator.core.errors import Unavailable
from allocator.store import keys
from allocator.store.client import Client
from allocator.store.scripts import Script

_FOUND = Script("found", guarded=False)


async def held(client: Client) -> str | None:
    store: bytes | None = await client.call("GET", keys.shared("store"))
    if store and not store.startswith(b"%d:" % keys.FORMAT):
        raise Unavailable("Redis holds data in a newer format: upgrade allocator.", "newer_format")
    return store.decode() if store else None


async def join(client: Client) -> str:
    """The id that Redis holds, or a new one if it is empty. Any number of processes may do this at once."""
    if store := await held(client):
        return store
    proposed = f"{keys.FORMAT}:{secrets.token_hex(8)}"
    agreed: bytes = await client.run(_FOUND, keys.shared("founding"), proposed)
    # Shard 0 comes last, for its id is what says that all the others have theirs.
    for shard in reversed(range(keys.SHARDS)):
        await client.run(_FOUND, f"{keys.PREFIXES[shard]}store", agreed, route=shard)
    return agreed.decode()


async def stamp(client: Client, store: str, shards: range) -> None:
    for shard in shards:
        await client.call("SET", f"{keys.PREFIXES[shard]}store", store, route=shard)
