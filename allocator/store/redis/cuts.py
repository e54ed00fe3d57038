"""The runs of the stream's batches that are on their way into the archive.

Several are written at once, on any nodes, and then listed in order.
"""

from itertools import takewhile
from typing import NamedTuple

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import Volume

_CUTS, _WRITTEN, _COMMIT = Script("log", "cuts"), Script("written"), Script("log", "commit")
_NEVER = -1


class Cut(msgspec.Struct, frozen=True):
    """It must encode to the very text that lua/log.lua writes, which names it."""

    first: int  # batch
    last: int
    size: int  # in bytes
    since: int  # when its first batch was appended, by Redis's clock
    at: int  # when it was cut


class OpenCut(NamedTuple):
    cut: Cut
    volume: Volume | None  # once it has been written


class Cuts:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def oldest(self, longest_wait_ms: int) -> list[OpenCut]:
        """Batches that have waited so long are cut first."""
        found = await self._client.run(_CUTS, longest_wait_ms)
        return [
            OpenCut(
                msgspec.json.decode(cut, type=Cut), msgspec.json.decode(volume or b"null", type=Volume | None)
            )
            for cut, volume in zip(found[::2], found[1::2], strict=True)
        ]

    async def next_written(self) -> list[tuple[Cut, Volume]]:
        """Those that can be listed now."""
        ready = takewhile(lambda one: one.volume, await self.oldest(_NEVER))
        return [(cut, volume) for cut, volume in ready if volume]

    async def is_unwritten(self, cut: Cut) -> bool:
        return OpenCut(cut, None) in await self.oldest(_NEVER)

    async def note_written(self, cut: Cut, volume: Volume) -> bool:
        arguments = (msgspec.json.encode(cut), cut.last, msgspec.json.encode(volume))
        return bool(await self._client.run(_WRITTEN, *arguments))

    async def commit(self, cut: Cut, volume: Volume) -> bool:
        arguments = (msgspec.json.encode(cut), cut.last, cut.size, volume.name)
        return bool(await self._client.run(_COMMIT, *arguments, replicate=True))

    async def age(self) -> float:
        """The seconds for which the oldest batch has waited for the archive."""
        (now, _), cuts, uncut_since = await self._client.atomically(
            ("TIME",), ("ZRANGE", keys.shared("log:cuts"), 0, 0), ("HGET", keys.shared("log:state"), "since")
        )
        since = msgspec.json.decode(cuts[0], type=Cut).since if cuts else int(uncut_since or 0)
        return max(int(now) - since / 1000, 0) if since else 0
