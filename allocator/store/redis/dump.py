"""Copying the store out of Redis and back in. It goes by value, so any Redis or Valkey can take it.

The ledger and the sums are left out, since the log gives them again. A backup in format 1 has them too.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import chain

import msgspec

from allocator.store.disk.backup_file import Batch, Key
from allocator.store.redis import keys
from allocator.store.redis.client import Client, Command, pairs
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import Stream, Volume, entry_field

_DUMP = Script("dump")
_WORDS_PER_CALL = 1_000
_PATIENCE_SECONDS = 60.0
_SHARD_OF = {prefix.encode(): shard for shard, prefix in enumerate(keys.PREFIXES)}
_PREFIX_BYTES = len(keys.PREFIXES[0])

_KEPT = (
    "experiments", "tokens", "layers", "catalog", "deleted", "tombstones", "log:state", "log:volumes",
    "offsets",
)  # fmt: skip
_PASTS = ("history", "epochs")
_WRITE = {"string": "SET", "hash": "HSET", "list": "RPUSH", "zset": "ZADD"}


class Copy:
    """One instant of a store that goes on changing: nothing is held up for it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # These are known once the records have been read.
        self.archive: str | None = None  # its id, if the log has any files
        self.volumes: list[Volume] = []
        self.generations: list[str] = []

    async def records(self) -> AsyncIterator[Key | Batch]:
        """Batches that were archived meanwhile may be among them."""
        client, after = self._client, 0
        while True:
            found = await _read(client, [keys.shared(name) for name in _KEPT])
            contents = {keys.without_prefix(key.name): key.contents for key in found}
            state = pairs(contents.get(b"log:state", []))
            after, last = max(after, int(state.get(b"archived", 0))), int(state.get(b"last", 0))
            while after < last and (batches := (await Stream(client).read(after, last)).batches):
                for batch in batches:
                    yield Batch(batch.number, batch.data, batch.kind, batch.origin)
                after = batches[-1].number
            if after >= last:
                break
        self.volumes = [
            msgspec.json.decode(one, type=Volume) for one in contents.get(b"log:volumes", [])[::2]
        ]
        self.archive = state[b"archive"].decode() if self.volumes else None
        documents = contents.get(b"experiments", [])[1::2]
        self.generations = [msgspec.json.decode(document)["generation"] for document in documents]
        for generation in self.generations:
            # These only grow, so they can be read later.
            found += await _read(client, [keys.shared(keys.owned(generation, name)) for name in _PASTS])
        for key in found:
            yield key


async def clear(client: Client) -> None:
    """Delete all of allocator's keys but the store's id and the fence's lease."""
    spared = (b"store", keys.lease("fence").encode())
    async for route, names in scan(client):
        if doomed := [name for name in names if name[_PREFIX_BYTES:] not in spared]:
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
            self._words += _WORDS_PER_CALL // 10 if isinstance(record, Batch) else 1 + len(command)
            if self._words >= _WORDS_PER_CALL:
                await self._flush()

    async def finish(self) -> None:
        await self._flush()
        archived = (await Stream(self._client).state()).archived
        await self._client.atomically(("XTRIM", keys.shared("log"), "MINID", f"{archived}-1"))
        if not archived:  # so any archive will do
            await self._client.atomically(("HDEL", keys.shared("log:state"), "archive"))

    async def _flush(self) -> None:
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
        fields = (entry_field(record.kind), record.data, "origin", record.origin)
        yield "XADD", keys.shared("log"), f"{record.number}-0", *fields
        return
    words = record.contents
    if record.kind == "zset":
        words = list(chain.from_iterable(zip(words[1::2], words[::2], strict=True)))
    if record.kind == "list":
        yield "DEL", record.name  # a backup in format 1 can hold a key twice
    for start in range(0, len(words), _WORDS_PER_CALL):
        yield _WRITE[record.kind], record.name, *words[start : start + _WORDS_PER_CALL]
    if record.expires_at > 0:
        yield "PEXPIREAT", record.name, record.expires_at


async def scan(client: Client, beginning: str = "") -> AsyncIterator[tuple[int, list[bytes]]]:
    """The keys that begin so after their prefix, a few at a time. SCAN is allowed where KEYS is not."""
    routes = await client.routes()
    for route in range(routes):
        pattern = f"{keys.PREFIXES[route] if routes > 1 else 'allocator:{??}:'}{beginning}*"
        cursor = None
        while cursor != b"0":
            cursor, names = await client.call(
                "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1_000, route=route
            )
            for start in range(0, len(names), _WORDS_PER_CALL):
                yield route, names[start : start + _WORDS_PER_CALL]


async def _read(client: Client, names: Sequence[str]) -> list[Key]:
    found = await client.run(_DUMP, *names, timeout=_PATIENCE_SECONDS)
    return [Key(name, kind.decode(), 0, contents) for name, kind, contents in found]
