"""Asking the archive which Redis it follows, and telling it that it follows this one."""

import asyncio
import hashlib
import secrets
import socket
from contextlib import aclosing

from allocator.core.errors import Conflict, Unavailable
from allocator.service import clock
from allocator.service.node import ALIVE_SECONDS, Node
from allocator.service.recovery.standing import GONE_MS, Here, has_stopped
from allocator.store.archive.records import Owner, Records
from allocator.store.redis import heartbeat, identity
from allocator.store.redis.client import Client
from allocator.store.redis.presence import Presence
from allocator.store.redis.stream import Stream

_CLOCKS_DIFFER_MS = 1_000
_MARKING_SECONDS = 5.0


class Ownership:
    def __init__(self, node: Node) -> None:
        self.records = Records(node.settings.archive_uri)
        self._node = node
        self._name = node.data.node_id()
        url = node.settings.redis_url
        redis_address = url.get_secret_value().rpartition("@")[2].partition("?")[0] if url else "private"
        place = f"{socket.gethostname()} {node.data.root.resolve()} {redis_address}"
        self._machine = hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]
        self._marked = ""

    async def owner(self) -> Owner | None:
        return await asyncio.to_thread(self.records.owner)

    async def here(self, client: Client) -> Here:
        members = await Presence(client).nodes.members()
        alive = {name for name, member in members.items() if member.silence < ALIVE_SECONDS}
        return Here(self._name, self._machine, alive | {self._name})

    async def has_stopped(self, owner: Owner) -> bool:
        """For a node without its Redis, which can tell only by the nodes that say the same of themselves."""
        absent, now = await asyncio.to_thread(self.records.absent), clock.now()
        lately = {name for name, at in absent.items() if now - 1000 * at < GONE_MS}
        return has_stopped(owner, Here(self._name, self._machine, lately | {self._name}), now)

    async def is_this_redis(self, owner: Owner) -> bool:
        """Whether the Redis that this node is given is the owner, though some of its shards may be empty."""
        async with aclosing(self._node.new_client()) as client:
            client.store = owner.store
            if await identity.held(client) != owner.store:
                return False
            log = await Stream(client).state()
        return log.heartbeat >= owner.heartbeat and not log.is_read_only

    async def is_in_use_elsewhere(self, owner: Owner) -> bool:
        return not await self.is_this_redis(owner) and not await self.has_stopped(owner)

    async def wait_until_stopped(self) -> Owner | None:
        """Refuse if its nodes go on writing to the archive."""
        began = clock.now()
        while (owner := await self.owner()) and not await self.has_stopped(owner):
            if owner.written_at > began + _CLOCKS_DIFFER_MS:
                raise Conflict(
                    f"The archive's deployment is running on another Redis, with node {owner.writer}: "
                    "check this node's Redis URL and its --archive.",
                    "other_redis",
                )
            await asyncio.sleep(0.5)
        return owner

    async def may_claim(self, client: Client) -> bool:
        """Only one node may give an archive its id."""
        is_marked = (await Stream(client).state()).archive is not None
        return is_marked or await Presence(client).hold("marking", self._name, _MARKING_SECONDS)

    async def claim(self, client: Client, store: str, owner: Owner | None) -> int:
        """Move the heartbeat on from `owner`'s, in Redis and then in the archive. Returns it."""
        log, here = await Stream(client).state(), await self.here(client)
        archive_id = await self._mark(log.archive if log.last else None)
        beaten = await heartbeat.beat(client, owner.heartbeat if owner else 0, archive_id)
        if beaten is None:
            raise Unavailable("Redis has just gone back in time.", "redis_unavailable")
        is_private = not self._node.settings.redis_url
        record = Owner(
            store, log.id, beaten, clock.now(), sorted(here.nodes), self._name, self._machine, is_private
        )
        await asyncio.to_thread(self.records.note_owner, record)
        return beaten

    async def _mark(self, archive_id: str | None) -> str:
        """Give the archive an id if it has none, and this format."""
        if archive_id != self._marked:
            archive_id = archive_id or await asyncio.to_thread(self.records.id) or secrets.token_hex(8)
            await asyncio.to_thread(self.records.mark, archive_id)
            self._marked = archive_id
        return self._marked
