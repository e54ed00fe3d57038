"""Who is alive, how far each has got, and who holds a lease."""

from typing import NamedTuple

from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_BEAT, _LEASE = Script("beat"), Script("lease")


class Member(NamedTuple):
    value: int
    silence: float  # seconds


class Roll:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name

    async def beat(self, member: str, value: int) -> None:
        await self._client.run(_BEAT, self._name, member, value)

    async def members(self) -> dict[str, Member]:
        time, roll = await self._client.atomically(("TIME",), ("HGETALL", keys.shared(self._name)))
        now = int(time[0]) + int(time[1]) / 1e6
        beats = {member.decode(): beat.split() for member, beat in pairs(roll).items()}
        return {member: Member(int(value), now - int(at) / 1000) for member, (value, at) in beats.items()}

    async def remove(self, member: str) -> bool:
        (removed,) = await self._client.atomically(("HDEL", keys.shared(self._name), member))
        return bool(removed)


class Presence:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.followers = Roll(client, "followers")  # each process, with the revision that it obeys
        self.nodes = Roll(client, "nodes")  # each node, with the time up to which its answers are in Redis
        self.duties = Roll(client, "duties")  # the updater, after each full pass

    async def hold(self, lease: str, holder: str, seconds: float, route: int = 0) -> bool:
        milliseconds = round(seconds * 1000)
        return bool(await self._client.run(_LEASE, keys.lease(lease), holder, milliseconds, route=route))

    async def check_writable(self) -> None:
        for route in range(await self._client.routes()):
            await self._client.atomically(("SET", f"{keys.PREFIXES[route]}probe", 1), route=route)
