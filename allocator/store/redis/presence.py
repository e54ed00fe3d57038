"""Who is alive, how far each has got, and who holds a lease."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_BEAT, _LEASE = Script("beat"), Script("lease")


class Member(NamedTuple):
    value: int
    silence: float  # seconds
    beat_at: int  # Unix milliseconds, by Redis's clock


class HeardSilence(msgspec.Struct, frozen=True):
    """Of the silence since one beat, the part in which Redis would have heard another."""

    beat_at: int
    counted: float  # seconds of the whole silence
    heard: float  # seconds of those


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
        return {
            member: Member(int(value), now - int(at) / 1000, int(at)) for member, (value, at) in beats.items()
        }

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

    async def heard_silences(self) -> dict[str, HeardSilence]:
        """By node. They are kept here so as to outlast any one updater."""
        (kept,) = await self._client.atomically(("GET", keys.shared("silences")))
        try:
            return msgspec.json.decode(kept or b"{}", type=dict[str, HeardSilence])
        except msgspec.DecodeError:
            return {}  # counting them again only lengthens a wait

    async def keep_heard_silences(self, silences: Mapping[str, HeardSilence]) -> None:
        key = keys.shared("silences")
        await self._client.atomically(
            ("SET", key, msgspec.json.encode(silences)) if silences else ("DEL", key)
        )

    async def check_writable(self) -> None:
        for route in range(await self._client.routes()):
            await self._client.atomically(("SET", f"{keys.PREFIXES[route]}probe", 1), route=route)
