"""Going on after Redis has lost its data and there is no backup to restore."""

import asyncio
from contextlib import aclosing, suppress

from allocator.core.errors import Conflict, Unavailable
from allocator.service.control.admin import Author
from allocator.service.log.drainer import Drainer
from allocator.service.node import Node
from allocator.service.recovery.reinstate import Occasion, reinstate
from allocator.store.redis import identity
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client, StoreLost

_DRAIN_SECONDS = 30


async def reset(node: Node, author: Author, force: bool) -> str:
    """Returns a sentence on what was done."""
    mine, held = node.data.store_id(), await identity.held(node.client)
    if not mine:
        raise Conflict("This node has never held any data: reset from one that has.", "nothing_lost")
    if held == mine:
        with suppress(StoreLost):
            await node.presence.check_writable()
            raise Conflict("Redis holds this node's data, so there is nothing to reset.", "nothing_lost")
        await identity.stamp(node.client, await identity.stamped(node.client) or mine)
        return "Emptied shards are in use again; the users that they held count afresh."
    if held and held.startswith(identity.RESTORING):
        raise Conflict("A restore is running, or was cut short: let it end, or run it again.", "restoring")

    # The node's own client goes on being refused meanwhile, as every other process's is.
    inside = Node(node.settings)
    async with aclosing(inside.client) as client:
        if held and held != identity.RESETTING and await holds_experiments(client, held):
            return _join(node, held, force)
        client.store = identity.RESETTING
        await identity.stamp(client, identity.RESETTING)
        experiments = node.snapshot.experiments()
        await reinstate(client, experiments, node.snapshot.reached, Occasion("reset", *author))
        await reopen(inside, mine)
    return f"Put back this node's experiments ({len(experiments)}); counts begin again from its journal."


async def reopen(inside: Node, store: str) -> None:
    """Let the nodes back in, once this one's journal is in the ledger: else its users could draw again."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await inside.snapshot.refresh()
            await Drainer(inside).step()
    await identity.stamp(inside.client, store)


async def holds_experiments(client: Client, store: str) -> bool:
    client.store = store
    listing = await Catalog(client).listing("")
    return bool(listing and listing.tokens)


def _join(node: Node, store: str, force: bool) -> str:
    if not force:
        raise Conflict(
            "Redis holds other experiments than this node's: check the Redis URL, or reset with force to "
            "serve those and drop this node's.",
            "other_store",
        )
    node.data.belong_to(store)
    return "This node now serves the experiments that Redis holds."
