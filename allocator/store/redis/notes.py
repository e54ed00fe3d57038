"""What the updater has seen of each phase: how healthy it is."""

from collections.abc import Sequence

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client

_AT_ONCE = 100


class Notes(msgspec.Struct):
    waiting_for: list[str] = []
    alarms: list[str] = []
    looked_at: bool = False
    failure: str | None = None  # what the updater cannot do for it, and why
    troubles: list[str] = []  # with each metric that is withheld or stale


async def read_notes(client: Client, phases: Sequence[tuple[str, int]]) -> list[Notes]:
    found: list[bytes | None] = []
    for start in range(0, len(phases), _AT_ONCE):
        found += await client.atomically(
            *(("GET", _key(*phase)) for phase in phases[start : start + _AT_ONCE])
        )
    return list(map(_decoded, found))


async def write_notes(client: Client, phase: tuple[str, int], notes: Notes) -> None:
    await client.atomically(("SET", _key(*phase), msgspec.msgpack.encode(notes)))


def _decoded(notes: bytes | None) -> Notes:
    """Those that cannot be read are as good as none, for the updater's next look writes them again."""
    try:
        return msgspec.msgpack.decode(notes, type=Notes) if notes else Notes()
    except msgspec.DecodeError:
        return Notes()


def _key(generation: str, phase: int) -> str:
    return keys.shared(keys.owned(generation, f"{phase}:notes"))
