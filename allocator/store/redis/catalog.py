"""Experiments in Redis, with their history and epochs."""

import asyncio
import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from allocator.core.editing import layer_overlap
from allocator.core.experiment import Epoch, Experiment
from allocator.core.stored import read_stored
from allocator.store.batches import Changes, definition_batch, epochs_batch
from allocator.store.disk.following import FollowingJournal, Place
from allocator.store.formats import newer_format
from allocator.store.redis import keys
from allocator.store.redis.client import Client, Command, pairs
from allocator.store.redis.dump import scan
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import as_arguments

HistoryEntry = dict[str, Any]

_SAVE, _CHANGES = Script("log", "save"), Script("changes")
_MISPLACED = -1
_DOCUMENTS_AT_ONCE = 100
_FIELDS_AT_ONCE = 500


class Stored(NamedTuple):
    experiment: Experiment
    token: str  # changes with every save


class Listing(NamedTuple):
    token: str
    revision: int
    ledger_version: str  # changes whenever what the ledger said before may no longer hold
    tokens: dict[str, str]


class Poll(NamedTuple):
    heartbeat: int
    listing: Listing | None  # if it has changed


class EpochWeights(msgspec.Struct):
    """An `Epoch`, read quickly enough for a bandit's ten thousand."""

    number: int
    opened_at: int
    weights: list[float]
    drawn: list[int]


class _Save(NamedTuple):
    experiment: Experiment
    read_token: str
    entry: HistoryEntry | None = None
    checks_layer: bool = True
    deleted_at: int = 0


class Catalog:
    """What is saved goes into `journal` too, which keeps it until it is archived."""

    def __init__(self, client: Client, journal: FollowingJournal | None = None) -> None:
        self._client = client
        self._journal = journal
        self._saving = asyncio.Lock()

    async def poll(self, known_token: str) -> Poll:
        heartbeat, *changed = await self._client.run(_CHANGES, known_token)
        if not changed:
            return Poll(int(heartbeat), None)
        token, revision, ledger_version, flat = changed
        tokens = {key.decode(): token.decode() for key, token in pairs(flat).items()}
        return Poll(int(heartbeat), Listing(token.decode(), int(revision), ledger_version.decode(), tokens))

    async def listing(self) -> Listing:
        listing = (await self.poll("")).listing
        assert listing
        return listing

    async def wait_for_change(self, revision: int, seconds: float) -> None:
        wait = ("BLOCK", round(seconds * 1000), "STREAMS", keys.shared("bell"), f"{revision}-0")
        await self._client.call("XREAD", *wait, timeout=seconds + 0.5)

    async def read(self, names: Sequence[str], known: Mapping[str, Stored] | None = None) -> list[Stored]:
        """Those of the experiments that exist. One that cannot be read at all is refused, unless the caller
        says what it last knew: it then goes by that, or does without."""
        found = []
        for start in range(0, len(names), _DOCUMENTS_AT_ONCE):
            some = names[start : start + _DOCUMENTS_AT_ONCE]
            documents, tokens = await self._client.atomically(
                ("HMGET", keys.shared("experiments"), *some), ("HMGET", keys.shared("tokens"), *some)
            )
            for name, document, token in zip(some, documents, tokens, strict=True):
                last = known[name].experiment if known and name in known else None
                if document and (experiment := read_stored(document, last)):
                    found.append(Stored(experiment, token.decode()))
                elif document and known is None:
                    raise newer_format(name)
        return found

    async def read_all(self) -> list[Stored]:
        """All that this release can read."""
        return await self.read(list((await self.listing()).tokens), known={})

    async def save(self, experiment: Experiment, read_token: str, entry: HistoryEntry | None) -> int:
        """The catalog's new revision, or 0 if someone else has saved since `read_token` was read."""
        return await self._write(_Save(experiment, read_token, entry))

    async def put_back(self, experiment: Experiment, read_token: str, entry: HistoryEntry) -> int:
        """Its range of a layer is not checked: whichever experiment gave that up may be put back later."""
        return await self._write(_Save(experiment, read_token, entry, checks_layer=False))

    async def delete(self, stored: Stored, at: int | None = None) -> int:
        return await self._write(_Save(*stored, deleted_at=at or _now()))

    async def deletions(self, generations: Iterable[str]) -> dict[str, int]:
        """When each was last deleted, if ever."""
        names = list(generations)
        times = await self._fields(keys.shared("tombstones"), names)
        return {generation: int(at) for generation, at in zip(names, times, strict=True) if at}

    async def key_freed_at(self, key: str) -> int:
        """When an experiment under it was last deleted, or 0."""
        (at,) = await self._fields(keys.shared("tombstones"), [f"key:{key}"])
        return int(at or 0)

    async def note_deletions(self, times: Mapping[str, int]) -> None:
        await self._each([("HSET", keys.shared("tombstones"), *deletion) for deletion in times.items()])

    async def spare(self, generation: str) -> None:
        """Call off the sweep of one that was deleted, and is coming back."""
        await self._client.atomically(("ZREM", keys.shared("deleted"), keys.owned(generation, "")))

    async def raise_revision(self, revision: int) -> None:
        if (lacking := revision - (await self.listing()).revision) > 0:
            catalog = keys.shared("catalog")
            await self._client.atomically(
                ("HINCRBY", catalog, "revision", lacking), ("HSET", catalog, "token", secrets.token_hex(6))
            )

    async def history(self, generation: str) -> list[HistoryEntry]:
        """Entries that were put back lie out of order, and perhaps twice."""
        (entries,) = await self._client.atomically(("LRANGE", _own(generation, "history"), 0, -1))
        return sorted(map(msgspec.json.decode, dict.fromkeys(entries)), key=_place_in_history)

    async def add_to_past(self, generation: str, entries: Collection[str], epochs: Iterable[Epoch]) -> None:
        """Those that Redis lacks."""
        history, known = _own(generation, "history"), set()
        if entries:
            known = set((await self._client.atomically(("LRANGE", history, 0, -1)))[0])
        await self._each([("RPUSH", history, entry) for entry in entries if entry.encode() not in known])
        await self._each(
            [
                ("HSETNX", _own(generation, "epochs"), epoch.number, epoch.model_dump_json())
                for epoch in epochs
            ]
        )

    async def epochs(self, generation: str, numbers: Iterable[int]) -> list[Epoch]:
        found = await self._fields(_own(generation, "epochs"), list(numbers))
        return [Epoch.model_validate_json(epoch) for epoch in found if epoch]

    async def weights(self, generation: str, numbers: range) -> list[EpochWeights]:
        found = filter(None, await self._fields(_own(generation, "epochs"), numbers))
        return msgspec.json.decode(b"[%s]" % b",".join(found), type=list[EpochWeights])

    async def sweep(self, prefix: str) -> None:
        """Delete the keys that begin so."""
        async for route, names in scan(self._client, prefix):
            await self._client.call("UNLINK", *names, route=route)

    async def sweep_deleted(self, before: int) -> None:
        """Sweep again, for writes that were under way and for a deletion that a crash cut short."""
        deleted = keys.shared("deleted")
        (prefixes,) = await self._client.atomically(("ZRANGEBYSCORE", deleted, "-inf", before, "LIMIT", 0, 1))
        for prefix in prefixes:
            await self.sweep(prefix.decode())
            await self._client.atomically(("ZREM", deleted, prefix))

    async def _write(self, save: _Save) -> int:
        changes, journal = await self._changes(save), self._journal
        if not changes.batches or not journal:
            return await self._run(save, changes, None)
        frames = [msgspec.msgpack.encode(changes)]
        async with self._saving:
            while True:
                place = journal.place_for(frames)
                revision = await self._run(save, changes, place)
                if revision != _MISPLACED:
                    break
                journal.seal()  # Redis has lost some of this segment, which the drainer will see to
            if revision:
                journal.write(frames)
        return revision

    async def _changes(self, save: _Save) -> Changes:
        experiment, epoch = save.experiment, save.experiment.epoch
        if save.deleted_at:
            batch = definition_batch(experiment, save.deleted_at, None, deleted=True)
            return Changes(save.deleted_at, self._client.store, [("definitions", batch)])
        changes = Changes(_now(), self._client.store, [])
        if await self.epochs(experiment.generation, [epoch.number]) != [epoch]:
            changes.batches.append(("epochs", epochs_batch(experiment, [epoch])))
        if save.entry:
            changes.batches.append(
                ("definitions", definition_batch(experiment, changes.saved_at, save.entry))
            )
        return changes

    async def _run(self, save: _Save, changes: Changes, place: Place | None) -> int:
        experiment = save.experiment
        layer = None if save.deleted_at else experiment.layer_claim
        reply = await self._client.run(
            _SAVE,
            experiment.key,
            save.read_token,
            secrets.token_hex(6),
            "" if save.deleted_at else experiment.model_dump_json(),
            layer.model_dump_json() if layer else "",
            int(save.checks_layer),
            experiment.generation,
            msgspec.json.encode(save.entry) if save.entry else "",
            experiment.epoch.number,
            experiment.epoch.model_dump_json(),
            save.deleted_at,
            *(place or Place("", 0, 0)),
            *as_arguments(changes.batches),
            replicate=True,
        )
        if layer and isinstance(reply, bytes):
            raise layer_overlap(layer, reply.decode())
        return int(reply)

    async def _fields(self, key: str, names: Sequence[str | int]) -> list[bytes | None]:
        found: list[bytes | None] = []
        for start in range(0, len(names), _FIELDS_AT_ONCE):
            (some,) = await self._client.atomically(("HMGET", key, *names[start : start + _FIELDS_AT_ONCE]))
            found += some
        return found

    async def _each(self, commands: Sequence[Command]) -> None:
        for start in range(0, len(commands), _FIELDS_AT_ONCE):
            await self._client.atomically(*commands[start : start + _FIELDS_AT_ONCE])


def _place_in_history(entry: HistoryEntry) -> tuple[int, str]:
    return entry["version"], entry["time"]


def _own(generation: str, name: str) -> str:
    return keys.shared(keys.owned(generation, name))


def _now() -> int:
    return time.time_ns() // 1_000_000
