"""What the updater has seen of each phase: how healthy it is."""

from collections.abc import Mapping, Sequence

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client

_AT_ONCE = 100


class Notes(msgspec.Struct):
    waiting_for: list[str] = []
    alarms: list[str] = []
    looked_at: bool = False


async def read_notes(client: Client, phases: Sequence[tuple[str, int]]) -> list[Notes]:
    found: list[bytes | None] = []
    for start in range(0, len(phases), _AT_ONCE):
        found += await client.atomically(
            *(("GET", _key(*phase)) for phase in phases[start : start + _AT_ONCE])
        )
    return [msgspec.msgpack.decode(notes, type=Notes) if notes else Notes() for notes in found]


async def write_notes(client: Client, notes: Mapping[tuple[str, int], Notes]) -> None:
    commands = [("SET", _key(*phase), msgspec.msgpack.encode(some)) for phase, some in notes.items()]
    for start in range(0, len(commands), _AT_ONCE):
        await client.atomically(*commands[start : start + _AT_ONCE])


def _key(generation: str, phase: int) -> str:
    return keys.shared(keys.owned(generation, f"{phase}:notes"))
