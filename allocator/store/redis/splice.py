"""Bringing Redis's log into line with an archive that holds more of it. Only under a fence.

It can be cut short at any point: `finish` takes up what `begin` began, and `begin` can be repeated.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import msgspec

from allocator.store.batches import NO_ROWS
from allocator.store.redis import keys
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script
from allocator.store.redis.server import Argument
from allocator.store.redis.stream import Stream, Volume, volume_bytes

_SPLICE = Script("log", "splice")
_STATE = keys.shared("log:state")
_WORDS_AT_ONCE = 1_000
_MOST_OFFSETS = 100_000  # for an empty stream; a segment older than these was deleted long ago


async def begin(client: Client, archived: Sequence[Volume]) -> None:
    """List the archive's volumes, and set each journal's offset to where they leave off."""
    log = await Stream(client).state()
    adopted = [volume for volume in archived if volume.last > log.archived]
    if archived and archived[-1].last >= log.archived:
        await _list(client, archived)
    offsets: dict[str, int] = {}
    for volume in reversed(adopted):
        if log.last or len(offsets) < _MOST_OFFSETS:
            offsets |= {segment: end for segment, end in volume.offsets.items() if segment not in offsets}
    for name in ("offsets", "log:archived_segments"):
        await _write(client, "HSET", name, chain.from_iterable(offsets.items()))

    end = adopted[-1].last if adopted else log.archived
    fields: dict[str, Argument] = {
        "splice:boundary": log.last,
        "splice:archived": end,
        "last": max(log.last, end),
        "cut": end,
        "bytes": 0,
        "cut_bytes": 0,
    }
    if adopted and adopted[-1].upgraded_at:
        fields |= {"upgraded": adopted[-1].upgraded, "upgraded_at": adopted[-1].upgraded_at}
        fields["splice:has_upgrade"] = 1
    # The batches get new numbers, so nothing that was cut or counted by the old ones holds.
    outdated = ("log:cuts", "log:written", "counter", "counter:marks")
    await client.atomically(
        ("UNLINK", *map(keys.shared, outdated)),
        ("HDEL", _STATE, "in_sync"),
        *(("HSET", _STATE, name, value) for name, value in fields.items()),
    )


async def finish(client: Client, stream_limit: int) -> None:
    (is_begun,) = await client.atomically(("HGET", _STATE, "splice:boundary"))
    while is_begun and await client.run(_SPLICE, volume_bytes(stream_limit), NO_ROWS):
        pass


async def name_log(client: Client, log: str) -> None:
    """Give the log an id, unless it has one. A log without is known by its store's."""
    await client.atomically(("HSETNX", _STATE, "id", log))


async def _list(client: Client, archived: Sequence[Volume]) -> None:
    """Those that Redis lists for the same batches have been compacted since."""
    name, wanted = keys.shared("log:volumes"), {msgspec.json.encode(one): one.last for one in archived}
    (listed,) = await client.atomically(("ZRANGEBYSCORE", name, archived[0].first, "+inf"))
    await _write(client, "ZADD", "log:volumes", (word for one in wanted for word in (wanted[one], one)))
    await _write(client, "ZREM", "log:volumes", (one for one in listed if one not in wanted))


async def _write(client: Client, command: str, name: str, words: Iterable[Argument]) -> None:
    remaining = iter(words)
    while some := list(islice(remaining, _WORDS_AT_ONCE)):
        await client.atomically((command, keys.shared(name), *some))
