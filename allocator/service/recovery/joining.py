"""A node's place in its deployment, where Redis cannot give it one. Then the archive does.

Arrow is imported only when that happens, which keeps the drainer's process small and its start quick.
"""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from allocator.core.errors import Unavailable
from allocator.service.node import Node
from allocator.store.redis import identity

if TYPE_CHECKING:
    from allocator.store.archive.records import Owner, Records

_ANNOUNCE_SECONDS = 3.0


async def found_or_adopt(node: Node) -> None:
    """A new node that meets an empty Redis begins a deployment, unless its archive already has one."""
    if node.snapshot.store or node.data.store_id() or await identity.stamped(node.client):
        return
    records = _records(node)
    try:
        if owner := await asyncio.to_thread(records.owner):
            await asyncio.to_thread(_adopt, node, records, owner)
            return
        is_used = await asyncio.to_thread(records.id) is not None
    except OSError as error:
        raise Unavailable(f"The archive cannot be read: {error}.", "archive_unavailable") from error
    if is_used:
        raise Unavailable(
            "Redis is empty, but the archive holds a deployment's log. Check the Redis URL and --archive; "
            "or run `allocator restore`, or `allocator reset` to begin afresh.",
            "store_lost",
        )
    await identity.join(node.client)
    await _claim_archive(node)


async def _claim_archive(node: Node) -> None:
    """At once, so that there is no time in which the archive could not rebuild Redis."""
    from allocator.service.recovery.ownership import Ownership

    await node.snapshot.refresh()
    ownership = Ownership(node)
    with suppress(OSError):  # the updater's process tries again, and says why
        if await ownership.may_claim(node.client):
            await ownership.claim(node.client, node.snapshot.store, None)


def _adopt(node: Node, records: "Records", owner: "Owner") -> None:
    """It then serves the experiments as the deployment's other nodes do, until Redis is rebuilt."""
    from allocator.service.recovery.catching_up import recall
    from allocator.store.archive.files import Archive

    for experiment in recall(Archive(node.settings.archive_uri), records.volumes(owner.log)).existing():
        node.data.keep(experiment)
    node.data.belong_to(owner.store)


class Absence:
    """A node that has left the roll, and answers again without Redis, would otherwise not be waited for."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._announced_at: float | None = None

    async def note(self, reaches_redis: bool) -> None:
        node, now = self._node, time.monotonic()
        is_member = node.settings.redis_url and node.snapshot.last_seen.heartbeat
        is_due = self._announced_at is None or now >= self._announced_at + _ANNOUNCE_SECONDS
        if reaches_redis and self._announced_at is not None:
            await asyncio.to_thread(_records(node).forget_absent, node.data.node_id())
            self._announced_at = None
        elif not reaches_redis and is_member and is_due:
            await asyncio.to_thread(_records(node).note_absent, node.data.node_id())
            self._announced_at = now


def _records(node: Node) -> "Records":
    from allocator.store.archive.records import Records

    return Records(node.settings.archive_uri)
