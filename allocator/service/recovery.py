"""Going on after Redis has lost its data and there is no backup to restore."""

from allocator.core.errors import Conflict
from allocator.service import clock
from allocator.service.admin import Author
from allocator.service.node import Node
from allocator.store import identity, keys
from allocator.store.catalog import Catalog
from allocator.store.client import StoreLost

# Held while the definitions go back in, so that no worker sees the store before they are all there.
_RESETTING = f"{keys.FORMAT}:resetting"


async def reset(node: Node, author: Author, force: bool) -> str:
    """Returns a sentence on what was done."""
    mine, held = node.data.store_id(), await identity.held(node.client)
    if held == mine:
        try:
            await node.presence.check_writable()
        except StoreLost:
            await identity.stamp(node.client, mine, range(keys.SHARDS))
            return "Emptied shards are in use again; the users that they held count afresh."
        raise Conflict("Redis holds this node's data, so there is nothing to reset.", "nothing_lost")

    client = node.new_client()
    catalog = Catalog(client)
    try:
        if held not in (None, _RESETTING):
            client.store = held or ""
            listing = await catalog.listing("")
            if listing and listing.tokens:
                return _join(node, client.store, force)
        client.store = _RESETTING
        await identity.stamp(client, _RESETTING, range(1))
        experiments = node.snapshot.experiments()
        for experiment in experiments:
            entry = {
                "time": clock.iso(clock.now()),
                "by": author.name,
                "action": "reset",
                "detail": "Redis lost its data: the definition was put back, and counting began again.",
                "note": author.note or None,
            }
            await catalog.save(experiment.but(interrupted=True), "", entry)
        await identity.stamp(client, mine, range(keys.SHARDS - 1, -1, -1))
    finally:
        await client.close()
    return f"Put back {len(experiments)} experiments from this node's snapshot; their counts begin again."


def _join(node: Node, store: str, force: bool) -> str:
    if not force:
        raise Conflict(
            "Redis holds other experiments than this node's: check the Redis URL, or reset with force to "
            "serve those and drop this node's.",
            "other_store",
        )
    node.data.belong_to(store)
    return "This node now serves the experiments that Redis holds."
