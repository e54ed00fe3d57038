"""Which server holds each shard: a lone Redis, a Sentinel's primary, or the nodes of a Cluster."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import parse_url
from redis.crc import key_slot
from redis.exceptions import ConnectionError, RedisError

from allocator.core.errors import Invalid
from allocator.store.keys import PREFIXES
from allocator.store.server import Server

Address = tuple[str, int]

_SLOTS = [key_slot(prefix.encode()) for prefix in PREFIXES]
_ASK_SECONDS = 0.5


class Topology:
    """`redis+sentinel://[user:password@]host:port[,host:port]/name[/db]` names Sentinels; `rediss+sentinel`
    adds TLS, and `?sentinel_username=` and `sentinel_password=` sign in to the Sentinels themselves."""

    def __init__(self, url: str) -> None:
        self._servers: dict[Address, Server] = {}
        self._service = ""
        self._guides: list[Server] = []  # whom to ask
        self.moves = False  # whether the answer can change
        try:
            self._parse(url)
        except ValueError as error:
            raise Invalid(
                "The Redis URL must be redis://, rediss://, unix://, or redis+sentinel://host:port/name "
                f"({type(error).__name__} while reading it)."
            ) from None

    def _parse(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        if not scheme.endswith("+sentinel"):
            self._options: dict[str, Any] = dict(parse_url(url))
            self._guides = [Server(self._options)]
            return
        authority, _, path = rest.partition("/")
        credentials, _, hosts = authority.rpartition("@")
        path, _, query = path.partition("?")
        self._service, _, db = path.partition("/")
        if not self._service:
            raise ValueError
        options = parse_url(f"{scheme.removesuffix('+sentinel')}://{credentials}@primary/{db}?{query}")
        self._options = dict(options)
        sentinel = {name: self._options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        for host in hosts.split(","):
            address = urlsplit(f"//{host}")
            place = {"host": address.hostname, "port": address.port or 26379, "db": 0}
            self._guides.append(Server({**self._options, **sentinel, **place}))
        self.moves = True

    async def discover(self) -> list[Server]:
        """One server for everything, or on a Cluster one for each shard."""
        failure: Exception = ConnectionError("no server to ask")
        for guide in list(self._guides):
            try:
                async with asyncio.timeout(_ASK_SECONDS if self.moves else None):
                    return await (self._ask_sentinel(guide) if self._service else self._ask_redis(guide))
            except (RedisError, OSError) as error:
                failure = error
                self._guides.append(self._guides.pop(self._guides.index(guide)))
        raise failure

    async def close(self) -> None:
        for server in (*self._guides, *self._servers.values()):
            await server.close()

    async def _ask_sentinel(self, sentinel: Server) -> list[Server]:
        address = await sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
        if not address:
            raise ConnectionError(f"the Sentinel knows no primary named {self._service}")
        return [self._server(*address)]

    async def _ask_redis(self, server: Server) -> list[Server]:
        if not self.moves:
            hello = await server.call("HELLO", 2)
            if hello[hello.index(b"mode") + 1] != b"cluster":
                return [server]
            self.moves = True
        ranges = await server.call("CLUSTER", "SLOTS")
        for _, _, *nodes in ranges:
            known = (self._server(host, port) for host, port, *_ in nodes)
            self._guides += [node for node in known if node not in self._guides]
        owners = [
            self._server(*primary[:2])
            for slot in _SLOTS
            for first, last, primary, *_ in ranges
            if first <= slot <= last
        ]
        if len(owners) != len(_SLOTS):
            raise ConnectionError("the Cluster does not cover every slot")
        return owners

    def _server(self, host: bytes | None, port: bytes | int) -> Server:
        # A node that does not know its own address gives none: it is the one that was asked.
        address = (host.decode() if host else self._options["host"], int(port))
        if address not in self._servers:
            self._servers[address] = Server({**self._options, "host": address[0], "port": address[1]})
        return self._servers[address]
