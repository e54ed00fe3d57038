"""The store's id, which tells a Redis that has lost its data from one that never had any."""

import secrets

from allocator.core.errors import Unavailable
from allocator.store.formats import FORMAT, newer_format, store_name, upgraded_id
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script

_FOUND, _FENCE = Script("found", guarded=False), Script("fence", guarded=False)
_FENCE_LEASE = keys.shared(keys.lease("fence"))
_FENCE_MS = 5_000
_REBUILT_SECONDS = 86_400

# The beginnings of ids that no node has. One is held while data goes back in, so none sees it half there.
CATCHING_UP, REBUILDING, RESTORING = "~recovering", "~recovering-all", "~restoring"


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


def interim_id(kind: str, store: str) -> str:
    return f"{FORMAT}:{kind}:{store_name(store)}:{secrets.token_hex(4)}"


def interim_kind(held: str | None, store: str) -> str | None:
    """What was being done for that store, if Redis holds an interim id of its."""
    match (held or "").split(":"):
        case [_, kind, of, _] if of == store_name(store):
            return kind
    return None


async def join(client: Client) -> str:
    """The id that Redis holds, or a new one if it is empty. Any number of processes may do this at once."""
    if store := await held(client):
        if is_interim(store):
            raise Unavailable("Redis is being rebuilt or restored.", "not_ready")
        return store
    proposed = f"{FORMAT}:{secrets.token_hex(8)}"
    agreed: bytes = await client.run(_FOUND, keys.shared("founding"), proposed)
    for shard in reversed(range(keys.SHARDS)):
        await client.run(_FOUND, f"{keys.PREFIXES[shard]}store", agreed, route=shard)
    return agreed.decode()


async def joined(client: Client) -> str:
    """The id that Redis holds. Only the archive can tell whether an empty one may be given a new id."""
    store = await held(client)
    if not store or is_interim(store):
        raise Unavailable(
            "Redis holds no deployment yet. If that lasts, this node's log says why.", "not_ready"
        )
    return store


async def note_rebuilt_unasked(client: Client) -> None:
    await client.atomically(("SET", keys.shared("rebuilt"), 1, "EX", _REBUILT_SECONDS))


async def was_rebuilt_unasked(client: Client) -> bool:
    """In the last day."""
    return bool(await client.call("EXISTS", keys.shared("rebuilt")))


async def stamp(client: Client, store: str) -> None:
    """Shard 0 comes last, for its id is what says that all the others have theirs."""
    for shard in reversed(range(keys.SHARDS)):
        await client.call("SET", f"{keys.PREFIXES[shard]}store", store, route=shard)


async def fence(client: Client, before: str | None, interim: str) -> bool:
    """Whether Redis held `before`, with nobody at work, and so holds `interim` now."""
    if not await client.run(_FENCE, before or "", interim, _FENCE_LEASE, _FENCE_MS):
        return False
    await stamp(client, interim)
    return True


async def keep_fence(client: Client) -> None:
    await client.atomically(("SET", _FENCE_LEASE, "held", "PX", _FENCE_MS))


async def lift_fence(client: Client, store: str) -> None:
    """It fails if another process has taken over, or Redis has lost the work meanwhile."""
    await keep_fence(client)
    await stamp(client, store)
    await client.call("DEL", _FENCE_LEASE)
