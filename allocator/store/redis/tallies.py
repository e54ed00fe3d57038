"""What became of recent events, on all nodes together."""

from typing import Any

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs


async def read_tallies(client: Client, hours: range) -> list[dict[str, int]]:
    """Outcomes in each of some hours since 1970."""
    found = await client.atomically(*(("HGETALL", keys.shared(f"inbox:tally:{hour}")) for hour in hours))
    return [{outcome.decode(): int(count) for outcome, count in pairs(hour).items()} for hour in found]


async def read_refused(client: Client) -> list[dict[str, Any]]:
    (notes,) = await client.atomically(("LRANGE", keys.shared("inbox:refused"), 0, -1))
    return [msgspec.json.decode(note) for note in notes]
