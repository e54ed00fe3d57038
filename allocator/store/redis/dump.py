"""Copying the store out of Redis and back in. It goes by value, so any Redis or Valkey can take it."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain

from allocator.core.errors import Conflict, Unavailable
from allocator.store.disk.backup_file import Batch, Key
from allocator.store.redis import keys
from allocator.store.redis.client import Client, Command, pairs
from allocator.store.redis.presence import Presence
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import Stream, entry_field

_DUMP = Script("dump")
_KEYS_PER_CALL = 25  # about a millisecond's work, for claims wait behind it
_WORDS_PER_CALL = 2_000
_HOLD_SECONDS = 10.0
_PATIENCE_SECONDS = 60.0
_SHARD_OF = {prefix.encode(): shard for shard, prefix in enumerate(keys.PREFIXES)}
_PREFIX_BYTES = len(keys.PREFIXES[0])

# These describe the running processes, or are counted again from the log, which is read by itself, in pages.
_LEFT_OUT = (
    b"store", b"founding", b"probe", b"bell", b"followers", b"nodes", b"duties", b"log",
    b"counter", b"counter:marks", b"exports",
)  # fmt: skip
# These go on changing while the rest is held still.
_MOVING = (b"experiments", b"tokens", b"layers", b"catalog", b"deleted", b"log:state", b"offsets")
_WRITE = {"string": "SET", "hash": "HSET", "list": "RPUSH", "zset": "ZADD"}


@asynccontextmanager
async def held_still(client: Client) -> AsyncIterator[None]:
    """Keep the ledger and the archive from changing. Answers that need the ledger wait in journals."""
    holder, placement = secrets.token_hex(6), await client.placement()
    presence, routes = Presence(client), range(len(placement))

    async def renew() -> None:
        for route in routes:
            lease = keys.PREFIXES[route] + keys.lease("backup")
            held, _ = await client.atomically(
                ("GET", lease), ("PEXPIRE", lease, round(1000 * _HOLD_SECONDS)), route=route
            )
            if held != holder.encode():
                raise Unavailable("The backup stalled for so long that the data moved on: try again.")

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(_HOLD_SECONDS / 10)
            with suppress(Unavailable):
                await renew()

    renewing = asyncio.create_task(keep_renewing())
    taken = []
    try:
        for route in routes:
            if not await presence.hold("backup", holder, _HOLD_SECONDS, route):
                raise Conflict("Another backup is being taken.", "backup_running")
            taken.append(route)
        yield
        await renew()
        if await client.placement() != placement:
            raise Unavailable("Redis failed over, or moved a slot, during the backup: try again.")
    finally:
        renewing.cancel()
        with suppress(Unavailable):
            for route in taken:
                await presence.hold("backup", holder, 0.001, route)


async def read_still(client: Client) -> AsyncIterator[Key]:
    """What `held_still` holds. Claims go on, but each adds a row that counts nowhere and moves no other."""
    async for route, names in scan(client):
        still = [name for name in names if _is_still(name[_PREFIX_BYTES:])]
        for start in range(0, len(still), _KEYS_PER_CALL):
            for key in await _read(client, still[start : start + _KEYS_PER_CALL], route):
                yield key


async def read_log(client: Client) -> AsyncIterator[Key | Batch]:
    """The catalog and the stream, as of one instant, which is the backup's."""
    moving = await _read(client, [keys.PREFIXES[0].encode() + name for name in _MOVING])
    for key in moving:
        yield key
    state = next((pairs(key.contents) for key in moving if key.name.endswith(b":log:state")), {})
    after, last = int(state.get(b"archived", 0)), int(state.get(b"last", 0))
    while after < last:
        batches = (await Stream(client).read(after, last)).batches
        for batch in batches:
            yield Batch(batch.number, batch.data, batch.kind)
        after = batches[-1].number


async def read_pasts(client: Client, generation: str) -> list[Key]:
    """An experiment's history and epochs. They only grow, so they are read after the catalog."""
    return await _read(client, [keys.shared(keys.owned(generation, name)) for name in ("history", "epochs")])


async def clear(client: Client) -> None:
    """Delete all of allocator's keys but the store's id."""
    async for route, names in scan(client):
        if doomed := [name for name in names if name[_PREFIX_BYTES:] != b"store"]:
            await client.call("UNLINK", *doomed, route=route, timeout=_PATIENCE_SECONDS)


class Loader:
    def __init__(self, client: Client, routes: int) -> None:
        self._client = client
        self._routes = routes
        self._waiting: defaultdict[int, list[Command]] = defaultdict(list)
        self._words = 0

    async def add(self, record: Key | Batch) -> None:
        shard = 0 if isinstance(record, Batch) else _SHARD_OF[record.name[:_PREFIX_BYTES]]
        for command in _commands(record):
            self._waiting[shard % self._routes].append(command)
            self._words += _WORDS_PER_CALL // 10 if isinstance(record, Batch) else len(command)
            if self._words >= _WORDS_PER_CALL:
                await self.flush()

    async def flush(self) -> None:
        for route, commands in self._waiting.items():
            await self._client.atomically(*commands, route=route)
        self._waiting.clear()
        self._words = 0


def generation_of(key: Key) -> str | None:
    kind, _, rest = key.name[_PREFIX_BYTES:].partition(b":")
    return rest.partition(b":")[0].decode() if kind == b"x" else None


def is_ours(key: Key) -> bool:
    return key.name[:_PREFIX_BYTES] in _SHARD_OF


def _commands(record: Key | Batch) -> Iterator[Command]:
    if isinstance(record, Batch):
        yield "XADD", keys.shared("log"), f"{record.number}-0", entry_field(record.kind), record.data
        return
    words = record.contents
    if record.kind == "zset":
        words = list(chain.from_iterable(zip(words[1::2], words[::2], strict=True)))
    if record.kind == "list":
        yield "DEL", record.name  # SCAN can give a key twice
    for start in range(0, len(words), _WORDS_PER_CALL):
        yield _WRITE[record.kind], record.name, *words[start : start + _WORDS_PER_CALL]
    if record.expires_at > 0:
        yield "PEXPIREAT", record.name, record.expires_at


def _is_still(name: bytes) -> bool:
    elsewhere = name in _LEFT_OUT or name in _MOVING
    passing = name.startswith((b"lease:", b"export:"))
    return not (elsewhere or passing or name.endswith((b":history", b":epochs", b":counted")))


async def scan(client: Client) -> AsyncIterator[tuple[int, list[bytes]]]:
    routes = await client.routes()
    for route in range(routes):
        pattern = f"{keys.PREFIXES[route]}*" if routes > 1 else "allocator:{??}:*"
        cursor = None
        while cursor != b"0":
            cursor, names = await client.call(
                "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1_000, route=route
            )
            yield route, names


async def _read(client: Client, names: Sequence[bytes | str], route: int = 0) -> list[Key]:
    found = await client.run(_DUMP, *names, route=route, timeout=_PATIENCE_SECONDS)
    return [Key(name, kind.decode(), expires_at, contents) for name, kind, expires_at, contents in found]
