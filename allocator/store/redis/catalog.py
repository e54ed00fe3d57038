"""Experiments in Redis, with their history and epochs."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from allocator.core.editing import layer_overlap
from allocator.core.experiment import Epoch, Experiment
from allocator.store.batches import definition_batch, epochs_batch
from allocator.store.redis import keys
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.scripts import Script

_SAVE, _CHANGES = Script("log", "save"), Script("changes")
_AT_ONCE = 100


class Stored(NamedTuple):
    experiment: Experiment
    token: str  # changes with every save


class Listing(NamedTuple):
    token: str
    revision: int
    tokens: dict[str, str]


class EpochWeights(msgspec.Struct):
    """An `Epoch`, read quickly enough for a bandit's ten thousand."""

    number: int
    opened_at: int
    weights: list[float]
    drawn: list[int]


class Catalog:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def listing(self, known_token: str) -> Listing | None:
        reply = await self._client.run(_CHANGES, known_token)
        if reply is None:
            return None
        tokens = {key.decode(): token.decode() for key, token in pairs(reply[2]).items()}
        return Listing(reply[0].decode(), int(reply[1]), tokens)

    async def wait_for_change(self, revision: int, seconds: float) -> None:
        wait = ("BLOCK", round(seconds * 1000), "STREAMS", keys.shared("bell"), f"{revision}-0")
        await self._client.call("XREAD", *wait, timeout=seconds + 0.5)

    async def read(self, names: Sequence[str]) -> list[Stored]:
        """Those of the experiments that exist."""
        found = []
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            documents, tokens = await self._client.atomically(
                ("HMGET", keys.shared("experiments"), *some), ("HMGET", keys.shared("tokens"), *some)
            )
            found += [
                Stored(Experiment.model_validate_json(document), token.decode())
                for document, token in zip(documents, tokens, strict=True)
                if document
            ]
        return found

    async def save(self, experiment: Experiment, read_token: str, entry: dict[str, Any] | None) -> int:
        """The catalog's new revision, or 0 if someone else has saved since `read_token` was read."""
        layer = experiment.layer_claim
        claim = layer.model_dump_json() if layer else ""
        reply = await self._write(experiment, read_token, experiment.model_dump_json(), claim, entry)
        if layer and isinstance(reply, bytes):
            raise layer_overlap(layer, reply.decode())
        return int(reply)

    async def delete(self, stored: Stored) -> int:
        return int(await self._write(stored.experiment, stored.token, "", "", None))

    async def _write(
        self, experiment: Experiment, read_token: str, document: str, claim: str, entry: dict[str, Any] | None
    ) -> Any:
        now, deleted = time.time_ns() // 1_000_000, not document
        return await self._client.run(
            _SAVE,
            experiment.key,
            read_token,
            secrets.token_hex(6),
            document,
            claim,
            keys.owned(experiment.generation, ""),
            msgspec.json.encode(entry) if entry else "",
            experiment.epoch.number,
            experiment.epoch.model_dump_json(),
            definition_batch(experiment, now, entry, deleted) if entry or deleted else b"",
            epochs_batch(experiment, [experiment.epoch]),
            replicate=True,
        )

    async def history(self, generation: str) -> list[dict[str, Any]]:
        (entries,) = await self._client.atomically(("LRANGE", _own(generation, "history"), 0, -1))
        return [msgspec.json.decode(entry) for entry in entries]

    async def epochs(self, generation: str, numbers: Iterable[int]) -> list[Epoch]:
        (found,) = await self._client.atomically(("HMGET", _own(generation, "epochs"), *numbers))
        return [Epoch.model_validate_json(epoch) for epoch in found if epoch]

    async def weights(self, generation: str, numbers: range) -> list[EpochWeights]:
        found: list[bytes] = []
        for start in range(0, len(numbers), 2_000):
            some = numbers[start : start + 2_000]
            (epochs,) = await self._client.atomically(("HMGET", _own(generation, "epochs"), *some))
            found += filter(None, epochs)
        return msgspec.json.decode(b"[%s]" % b",".join(found), type=list[EpochWeights])

    async def sweep(self, prefix: str) -> None:
        """Delete the keys that begin so. SCAN is allowed where KEYS is not, and never blocks."""
        for route in range(await self._client.routes()):
            tag = keys.TAGS[route] if self._client.known_routes > 1 else "*"
            cursor = None
            while cursor != b"0":
                match = ("MATCH", f"allocator:{{{tag}}}:{prefix}*", "COUNT", 2_000)
                cursor, found = await self._client.call("SCAN", cursor or 0, *match, route=route)
                if found:
                    await self._client.call("UNLINK", *found, route=route)

    async def sweep_deleted(self, before: int) -> None:
        """Sweep again, for writes that were under way and for a deletion that a crash cut short."""
        deleted = keys.shared("deleted")
        (prefixes,) = await self._client.atomically(("ZRANGEBYSCORE", deleted, "-inf", before, "LIMIT", 0, 1))
        for prefix in prefixes:
            await self.sweep(prefix.decode())
            await self._client.atomically(("ZREM", deleted, prefix))


def _own(generation: str, name: str) -> str:
    return keys.shared(keys.owned(generation, name))
