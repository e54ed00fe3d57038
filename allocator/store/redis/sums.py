"""Each phase's sums, as the counter publishes them, and how far it has got."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from allocator.core.cells import PhaseId
from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.stats.counts import Counts
from allocator.store.batches import Kind
from allocator.store.redis import keys, packed_sums
from allocator.store.redis.client import Client
from allocator.store.redis.scripts import Script
from allocator.store.redis.stream import Volume

LEASE = "counter"

_MARK, _READ = Script("mark"), Script("read_sums")
_PUBLISH, _PROGRESS = Script("counter", "publish"), Script("tally", "counter", "progress")
_PIECE_BYTES = 256 << 10
_PHASES_PER_CALL = 200
_TRIES = 20
_STALE_MS = 30_000


class Gap(msgspec.Struct, frozen=True):
    """A file that the counter could not read."""

    volume: Volume
    kind: Kind
    trouble: str

    def spoils(self, generation: str, opened_at: int) -> bool:
        """Whether a phase that opened then needs it. None needs one in format 1, whose time is 0."""
        if self.kind == "definitions" or self.volume.written_at < opened_at:
            return False
        return self.kind != "assignments" or self.volume.may_have_answers_of(generation)


class Progress(msgspec.Struct, frozen=True):
    batch: int = 0  # the sums hold the log up to this one
    as_of: int = 0  # and so all that was acknowledged before this time, except by silent nodes
    settled_events: int = 0  # of all that the log has had, those that no longer wait for anything
    is_quick: bool = True  # a pass is quick enough to be made on request
    recount_ms: int = 0  # how long a pass takes, on an engine that counts everything in each
    version: str = ""  # changes whenever any sums do
    gaps: list[Gap] = []

    @property
    def stale_after_ms(self) -> int:
        """Sums are up to two passes old, however well the counter does."""
        return _STALE_MS + 2 * self.recount_ms

    def lacking(self, experiment: Experiment, phase: PhaseName) -> str | None:
        """Why a phase cannot be counted, if it cannot."""
        opened = experiment.phases.get(phase)
        spoiling = (
            gap for gap in self.gaps if opened and gap.spoils(experiment.generation, opened.opened_at)
        )
        return next((f"the archive's {gap.trouble}" for gap in spoiling), None)

    def check_counted(self, experiment: Experiment, phase: PhaseName) -> None:
        if lacking := self.lacking(experiment, phase):
            raise Unavailable(
                f"{experiment.key} cannot be counted, for {lacking}: put it back.", "not_counted"
            )


class CounterState(NamedTuple):
    progress: Progress
    wanted: int  # the batch that somebody is waiting for
    failure: str | None  # why the last pass failed
    exports: int  # that wait to be begun


class LogEnd(NamedTuple):
    batch: int
    events: int


class Publisher(NamedTuple):
    holder: str
    cache: str
    batch: int


class _Replaced(Exception):
    """Newer sums came meanwhile."""


class _Reading:
    """Of one version of a phase's sums. It fetches only the pieces that it needs."""

    def __init__(self, client: Client, phase: PhaseId) -> None:
        self._client, self._key = client, keys.sums(*phase)
        self._version = b""
        self._pieces: dict[int, bytes] = {}

    async def counts(self, by: str | None) -> Counts:
        found = await self._client.run(_READ, self._key, 1)
        if not found:
            return Counts(0, packed_sums.unpack_rows(b""))
        self._version = found[0].split()[0]
        self._pieces[0] = self._checked(found)
        contents = packed_sums.contents_of(self._pieces[0])
        rows = packed_sums.unpack_rows(await self._bytes(contents.everyone))
        if by is None or by not in contents.dimensions:
            return Counts(contents.metrics, rows)
        segments = packed_sums.unpack_segments(await self._bytes(contents.dimensions[by]))
        return Counts(contents.metrics, rows, {by: segments})

    async def _bytes(self, span: range) -> bytes:
        first, offset = divmod(span.start, _PIECE_BYTES)
        wanted = range(first, -(-span.stop // _PIECE_BYTES))
        for index in wanted:
            if index not in self._pieces:
                self._pieces[index] = self._checked(await self._client.run(_READ, self._key, index + 1))
        return b"".join(self._pieces[index] for index in wanted)[offset : offset + len(span)]

    def _checked(self, found: list[bytes] | None) -> bytes:
        if not found or not found[1] or not found[1].startswith(self._version):
            raise _Replaced
        return found[1].removeprefix(self._version)


class Sums:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def counter(self) -> CounterState:
        (progress, wanted, failure), exports = await self._client.atomically(
            ("HMGET", keys.shared("counter"), "progress", "wanted", "failure"),
            ("LLEN", keys.shared("exports")),
        )
        return CounterState(
            progress=msgspec.json.decode(progress or b"{}", type=Progress),
            wanted=int(wanted or 0),
            failure=failure.decode() if failure else None,
            exports=exports,
        )

    async def want(self, batch: int) -> None:
        await self._client.atomically(("HSET", keys.shared("counter"), "wanted", batch))

    async def note_failure(self, sentence: str) -> None:
        await self._client.atomically(("HSET", keys.shared("counter"), "failure", sentence))

    async def mark(self, cache: str, loaded: int) -> LogEnd | None:
        """The log's end, or None if it is no longer the log from which the cache loaded its batches."""
        end = await self._client.run(_MARK, cache, loaded, replicate=True)
        return LogEnd(*end) if end else None

    async def publish(self, by: Publisher, phase: PhaseId, counts: Counts) -> None:
        data, version = packed_sums.pack(counts), secrets.token_hex(4)
        starts = range(0, len(data), _PIECE_BYTES)
        for index, start in enumerate(starts, 1):
            piece = data[start : start + _PIECE_BYTES]
            await self._write(_PUBLISH, by, keys.sums(*phase), version, index, len(starts), piece)

    async def advance(self, by: Publisher, progress: Progress, tallies: Mapping[str, int]) -> None:
        await self._write(_PROGRESS, by, msgspec.json.encode(tallies), msgspec.json.encode(progress))

    async def read(self, phase: PhaseId, by: str | None = None) -> Counts:
        """With the segments of one dimension, or of none."""
        for _ in range(_TRIES):
            with suppress(_Replaced):
                return await _Reading(self._client, phase).counts(by)
        raise Unavailable("The sums keep changing while they are read: retry.", "contended")

    async def versions(self, phases: Sequence[PhaseId]) -> list[bytes | None]:
        """Each changes when its phase's sums do."""
        heads: list[bytes | None] = []
        for start in range(0, len(phases), _PHASES_PER_CALL):
            some = phases[start : start + _PHASES_PER_CALL]
            heads += await self._client.atomically(
                *(("HGET", keys.shared(keys.sums(*phase)), "head") for phase in some)
            )
        return heads

    async def _write(self, script: Script, by: Publisher, *arguments: bytes | str | int) -> None:
        if not await self._client.run(script, keys.lease(LEASE), *by, *arguments):
            raise Unavailable("The counter lost its lease, or Redis lost writes.", "redis_unavailable")
