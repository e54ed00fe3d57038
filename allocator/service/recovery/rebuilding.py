"""Filling a Redis that has lost its data: `rebuild`, and `reset`, which can do without the archive."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import aclosing, contextmanager

from allocator.core.errors import Conflict, Unavailable
from allocator.service.control.admin import Author
from allocator.service.node import Node
from allocator.service.recovery.catching_up import FenceHeld, catch_up, described_volumes, fenced
from allocator.service.recovery.ownership import Ownership
from allocator.service.recovery.reinstate import Occasion
from allocator.store.archive.records import Owner
from allocator.store.formats import format_of
from allocator.store.redis import dump, identity, splice
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Recovering, StoreLost

_NOTHING_LOST = "Redis holds this node's data"


async def rebuild(node: Node, author: Author) -> str:
    """Returns a sentence on what was done."""
    store = node.data.store_id()
    held = await _held_unless_restoring(node)
    if held and await _is_anothers(node, held):
        raise _other_store()
    is_whole = held == store and await _is_whole(node)
    if is_whole and not (await node.stream.state()).is_read_only:
        return f"{_NOTHING_LOST}, so there is nothing to rebuild."
    owner = await _owner_that_has_stopped(node)
    if owner is None and not is_whole:
        raise Conflict(
            "This node's archive does not describe its deployment: check --archive, or restore a backup, or "
            "reset to go on without the archive.",
            "wrong_archive",
        )
    try:
        await refill(node, owner, Occasion("rebuild", *author))
    except FenceHeld:
        return "Redis is already being rebuilt."
    return "Redis has the experiments and the log again. The ledger and the reports follow."


async def reset(node: Node, author: Author, force: bool) -> str:
    """Returns a sentence on what was done."""
    store = node.data.store_id()
    held = await _held_unless_restoring(node)
    if held and await _is_anothers(node, held):
        if not force:
            raise _other_store()
        node.data.belong_to(held)
        return "This node now serves the experiments that Redis holds."
    if held == store and await _is_whole(node):
        if await identity.was_rebuilt_unasked(node.client):
            return f"{_NOTHING_LOST} again: it was rebuilt by itself."
        raise Conflict(f"{_NOTHING_LOST}, so there is nothing to reset.", "nothing_lost")
    owner = await _owner_that_has_stopped(node)
    if not store:
        node.data.belong_to(await identity.join(node.client))
        return "This node has begun a new deployment."
    try:
        await refill(node, owner, Occasion("reset", *author))
        source = "the archive and the journals" if owner else "the journals alone"
    except Unavailable as error:
        if not force or error.code != "archive_unavailable":
            raise
        await refill(node, owner, Occasion("reset", *author), afresh=True)
        source = "the journals alone"
    return f"Put back the experiments; the counts come from {source}."


async def refill(node: Node, owner: Owner | None, occasion: Occasion, afresh: bool = False) -> None:
    """Fill Redis, and take the archive over from `owner`, which must have stopped. With no owner, or
    `afresh`, an empty Redis begins a new log."""
    store, before = node.data.store_id(), await identity.stamped(node.client)
    held = identity.checked(before, "The data in Redis") if before else None
    keeps_data = not afresh and (held == store or identity.interim_kind(held, store) == identity.CATCHING_UP)
    # Batches that are numbered from 1 again must never be taken for the earlier ones.
    log = owner.log if owner and not afresh else secrets.token_hex(8)
    if before and keeps_data:
        if held == store:
            known = await node.stream.state()
            await check_described(node, known.id, known.archived, store)
        fence = fenced(node, before, identity.CATCHING_UP, store, format_of(before))
    else:
        await check_described(node, log, 0, store)
        fence = fenced(node, before, identity.REBUILDING, store)
    ownership = Ownership(node)
    async with fence as client:
        if not keeps_data:
            await dump.clear(client)
            await splice.name_log(client, log)
        await catch_up(node, client, owner, occasion)
        if owner:
            await ownership.claim(client, store, owner)


async def holds_experiments(node: Node, store: str) -> bool:
    async with aclosing(node.new_client()) as client:
        client.store = store
        return bool((await Catalog(client).listing()).tokens)


async def _held_unless_restoring(node: Node) -> str | None:
    held = await identity.held(node.client)
    if held and identity.RESTORING in held:
        raise Conflict("A restore is running, or was cut short: let it end, or run it again.", "restoring")
    return held


async def _is_anothers(node: Node, held: str) -> bool:
    is_mine = held == node.data.store_id() or identity.interim_kind(held, node.data.store_id())
    return not is_mine and await holds_experiments(node, held)


async def _is_whole(node: Node) -> bool:
    """A Cluster may have lost only some shards."""
    try:
        await node.presence.check_writable()
    except (StoreLost, Recovering):
        return False
    return True


async def _owner_that_has_stopped(node: Node) -> Owner | None:
    ownership = Ownership(node)
    with _as_unavailable():
        await asyncio.to_thread(ownership.records.id)  # which refuses a newer format
        owner = await ownership.owner()
        if not owner or not await ownership.is_this_redis(owner):
            owner = await ownership.wait_until_stopped()
    if owner and owner.store != node.data.store_id():
        raise Conflict("This node's archive belongs to another deployment: check --archive.", "wrong_archive")
    return owner


async def check_described(node: Node, log: str, archived: int, store: str) -> None:
    """Refuse before anything has changed, if the archive could not catch Redis up from that batch."""
    with _as_unavailable():
        await asyncio.to_thread(described_volumes, node.settings.archive_uri, log, archived, store)


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"The archive cannot be read: {error}.", "archive_unavailable") from error


def _other_store() -> Conflict:
    return Conflict(
        "Redis holds other experiments than this node's: check the Redis URL, or reset with force to "
        "serve those and drop this node's.",
        "other_store",
    )
