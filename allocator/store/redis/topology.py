"""Which server holds each shard: a lone Redis, a Sentinel's primary, or the nodes of a Cluster."""

import asyncio
from contextlib import suppress
from functools import partial
from operator import is_, is_not
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import parse_url
from redis.crc import key_slot
from redis.exceptions import ConnectionError, RedisError

from allocator.core.errors import Invalid, Refusal
from allocator.store.redis.keys import PREFIXES
from allocator.store.redis.server import Server, TooOld

Address = tuple[str, int]

_SLOTS = [key_slot(prefix.encode()) for prefix in PREFIXES]
_ASK_SECONDS = 0.5
_CHECK_SECONDS = 1.0


class Topology:
    """`redis+sentinel://[user:password@]host:port[,host:port]/name[/db]` names Sentinels; `rediss+sentinel`
    adds TLS, and `?sentinel_username=` and `sentinel_password=` sign in to the Sentinels themselves. Several
    hosts in a `redis://` or `rediss://` URL are nodes of a Cluster."""

    def __init__(self, url: str) -> None:
        self._servers: dict[Address, Server] = {}
        self._service = ""
        self._owners: list[Server] = []
        self.moves = False  # whether the answer can change
        try:
            self._seeds = self._parse(url)
        except ValueError:
            # Its own message could repeat a password.
            raise Invalid(
                "The Redis URL must look like redis://host:port, rediss://host:port, unix:///path or "
                "redis+sentinel://host:port/name, with any password percent-encoded."
            ) from None
        except (TypeError, RedisError) as error:
            raise Invalid(f"The Redis URL has an option that cannot be used: {error}.") from None
        self._guides = list(self._seeds)  # whom to ask, in order

    def _parse(self, url: str) -> list[Server]:
        scheme, _, rest = url.partition("://")
        rest, _, query = rest.partition("?")
        authority, _, path = rest.partition("/")
        credentials, _, hosts = authority.rpartition("@")
        if scheme.endswith("+sentinel"):
            self._service, _, path = path.partition("/")
            if not self._service:
                raise ValueError
        elif "," not in hosts:
            self._options: dict[str, Any] = dict(parse_url(url))
            return [Server(self._options)]
        self.moves = True
        scheme = scheme.removesuffix("+sentinel")
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        if scheme not in ("redis", "rediss") or not all(address.hostname for address in addresses):
            raise ValueError
        self._options = dict(parse_url(f"{scheme}://{credentials}@{addresses[0].netloc}/{path}?{query}"))
        own, port = {}, 6379
        if self._service:
            own = {name: self._options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
            port = 26379
        return [
            Server(
                {**self._options, **own, "host": address.hostname, "port": address.port or port, "db": 0},
                holds_data=not self._service,
            )
            for address in addresses
        ]

    async def discover(self) -> list[Server]:
        """One server for everything, or on a Cluster one for each shard."""
        failure: Exception = ConnectionError("no server to ask")
        for guide in list(self._guides):
            # To the back first, for the caller may give up on a guide that hangs before this does.
            self._guides.sort(key=partial(is_, guide))
            try:
                async with asyncio.timeout(_ASK_SECONDS if self.moves else None):
                    owners = await (self._ask_sentinel(guide) if self._service else self._ask_redis(guide))
            except (RedisError, OSError) as error:
                failure = error
                continue
            for demoted in set(self._owners) - set(owners):
                demoted.note_demotion()
            self._owners = owners
            return owners
        raise failure

    async def refuse_if_too_old(self) -> None:
        """One that does not answer soon passes, for a node must start during an outage too."""
        with suppress(RedisError, OSError):
            try:
                async with asyncio.timeout(_CHECK_SECONDS):
                    for server in set(await self.discover()):
                        await server.call("HELLO", 2)
            except TooOld as error:
                raise Refusal(f"{error}: upgrade it, or give another --redis-url.") from None

    async def close(self) -> None:
        for server in (*self._seeds, *self._servers.values()):
            await server.close()

    async def _ask_sentinel(self, sentinel: Server) -> list[Server]:
        address = await sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
        if not address:
            raise ConnectionError(f"the Sentinel knows no primary named {self._service}")
        # Sentinels learn of a failover one by one, so going from one to another could undo it.
        self._guides.sort(key=partial(is_not, sentinel))
        return [self._server(*address)]

    async def _ask_redis(self, server: Server) -> list[Server]:
        if not self.moves:
            hello = await server.call("HELLO", 2)
            if hello[hello.index(b"mode") + 1] != b"cluster":
                return [server]
            self.moves = True
        ranges = await server.call("CLUSTER", "SLOTS")
        owners = [
            self._server(*primary[:2])
            for slot in _SLOTS
            for first, last, primary, *_ in ranges
            if first <= slot <= last
        ]
        if len(owners) != len(_SLOTS):
            raise ConnectionError("the Cluster does not cover every slot")
        for prefix, owner in zip(PREFIXES, owners, strict=True):
            owner.prefix = prefix
        # Nodes are asked in turn, since one that is cut off from the rest goes on giving its old answer.
        known = [self._server(*node[:2]) for _, _, *nodes in ranges for node in nodes] + self._seeds
        self._guides = list(dict.fromkeys([guide for guide in self._guides if guide in known] + known))
        return owners

    def _server(self, host: bytes | None, port: bytes | int) -> Server:
        # A node that does not know its own address gives none: it is the one that was asked.
        address = (host.decode() if host else self._options.get("host", "localhost"), int(port))
        if address not in self._servers:
            self._servers[address] = Server({**self._options, "host": address[0], "port": address[1]})
        return self._servers[address]
