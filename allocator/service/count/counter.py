"""The counter: the one process, by lease, that reads the log into its database and publishes the sums."""

import asyncio
import logging
import math
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import pyarrow as pa

from allocator.core.errors import Unavailable
from allocator.counting.engine import (
    COLUMNS,
    Engine,
    EngineError,
    OutOfMemory,
    discard,
    is_damage,
    is_full_disk,
)
from allocator.counting.metrics import metric_table
from allocator.service import clock
from allocator.service.log.archiver import checked_archive
from allocator.service.log.reader import LogReader, Part
from allocator.service.node import Node, alive
from allocator.store.archive.files import MissingFile
from allocator.store.batches import Kind
from allocator.store.redis.stream import LogState
from allocator.store.redis.sums import LEASE, QUICK_ROWS, CounterState, PhaseId, Progress, Publisher

_LEASE_SECONDS = 5.0
_IDLE_SECONDS = 1.0  # between passes that only move `as_of`
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.25, 4.0
_REST_PER_COST = 10
_RETRY_SECONDS = 3.0  # longer than another node takes to try the lease
_STREAM_BYTES_AT_ONCE = 32 << 20
_LOW_DISK_BYTES = 64 << 20
_FULL_DISK = "its disk is full: free some"
_ARCHIVE_FAULTS = ("wrong_archive", "archive_unavailable")
_log = logging.getLogger(__name__)


class Counter:
    def __init__(self, node: Node) -> None:
        self.engine: Engine | None = None  # while it leads
        self.logged_until = 0  # every node's answers up to then have been counted, silent nodes' too
        self.exports_waiting = False
        self._node = node
        self._log = LogReader(node, COLUMNS)
        self._holder = node.data.node_id()  # so that a counter which is started again need not wait
        self._leading = False
        self._failure: Unavailable | None = None
        self._damage: EngineError | None = None  # that a reader has met
        self._retry_at = 0.0
        self._passed_at = 0.0
        self._cost = 0.0
        self._defined: object = None
        self._version: str | None = None  # of the sums that this process last published
        self._unpublished: set[PhaseId] = set()

    async def hold_lease(self) -> None:
        """Apart from the passes, which may take long."""
        if time.monotonic() >= self._retry_at and self._node.snapshot.revision:
            self._leading = await self._node.presence.hold(LEASE, self._holder, _LEASE_SECONDS)

    async def leave(self) -> None:
        self._leading = False
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._node.presence.hold(LEASE, self._holder, 0.001)

    def suspect(self, engine: Engine, error: EngineError) -> None:
        """An export or a backfill reads parts of the cache that counting never does."""
        if engine is self.engine and is_damage(error):
            self._damage = error

    async def step(self) -> None:
        if damage := self._damage:
            self._failure = await self._failed(damage)
            raise self._failure from damage
        if not self._leading:
            self._close()
            if self._failure and time.monotonic() < self._retry_at + _RETRY_SECONDS:
                raise self._failure  # so that it is logged once, and not for each attempt
            return
        log, state = await self._node.stream.state(), await self._node.sums.counter()
        self.exports_waiting = state.exports > 0
        if not log.is_open or not self._is_due(log, state):
            return
        began = time.monotonic()
        try:
            worked = await self._pass(log, state.progress)
        except (EngineError, OSError, Unavailable) as error:
            if not isinstance(error, Unavailable) or error.code in _ARCHIVE_FAULTS:
                self._failure = await self._failed(error)
                raise self._failure from error
            raise
        self._passed_at = time.monotonic()
        if worked:
            self._cost = self._passed_at - began

    def _is_due(self, log: LogState, state: CounterState) -> bool:
        """It rests for longer the more a pass costs, but not while somebody waits and that is cheap."""
        engine, rested = self.engine, time.monotonic() - self._passed_at
        if engine is None or state.progress.version != self._version:
            return True
        if log.last == engine.counted and self._defined is self._node.snapshot.stored:
            return rested >= _IDLE_SECONDS
        if state.wanted > engine.counted and engine.rows < QUICK_ROWS:
            return True
        return rested >= min(max(_REST_PER_COST * self._cost, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)

    async def _pass(self, log: LogState, before: Progress) -> bool:
        """Whether there was anything new."""
        node, began = self._node, clock.now()
        engine = self.engine or await self._open()
        # In this order, whatever the nodes had logged is read, and the definitions are no older than that.
        nodes = await node.presence.nodes.members()
        end = await node.sums.mark(engine.cache, engine.loaded)
        if end is None:
            _log.warning("Redis has lost part of the log that was counted: counting it all again.")
            self._close()
            await asyncio.to_thread(discard, node.data.cache)
            return False
        await node.snapshot.refresh()
        worked = end.batch > engine.counted
        if (catalog := node.snapshot.stored) is not self._defined:
            metrics = metric_table(node.snapshot.experiments(), log.upgraded_at)
            await asyncio.to_thread(engine.define, metrics)
            self._defined = catalog
        if engine.counted < log.upgraded:
            # What was carried over is counted by itself first: see count/remainder.sql.
            await self._count(engine, log.upgraded, log)
        await self._count(engine, end.batch, log)

        self.logged_until = min((member.value for member in nodes.values()), default=0)
        await asyncio.to_thread(engine.give_up_on_events, self.logged_until)
        as_of = min([began, *(member.value for member in alive(nodes))])
        progress = Progress(
            batch=end.batch,
            as_of=max(as_of, before.as_of),
            settled_events=end.events - engine.unmatched_events,
            rows=engine.rows,
            version=await self._publish_sums(engine, before),
        )
        await node.sums.advance(self._publisher(engine), progress, engine.tallies)
        self._version = progress.version
        for outcome, count in engine.tallies.items():
            node.meter.count("events", outcome, by=count)
        engine.tallies.clear()
        return worked

    async def _count(self, engine: Engine, last: int, log: LogState) -> None:
        if engine.loaded < min(log.archived, last):
            await checked_archive(self._node, self._log.archive)
        phases = (phase for one in self._node.snapshot.experiments() for phase in one.phases.values())
        oldest_phase = min((phase.opened_at for phase in phases), default=math.inf)
        parts: list[Part] = []
        async for part in self._log.parts(engine.loaded, last):
            parts.append(part)
            in_memory, rows = (
                sum(one.bytes for one in parts),
                sum(one.volume.rows for one in parts if one.volume),
            )
            if part.last == last or in_memory > _STREAM_BYTES_AT_ONCE or rows > engine.rows_at_once:
                facts = chain.from_iterable(_facts(one, oldest_phase) for one in parts)
                await asyncio.to_thread(engine.load, facts, part.last, log.tallied)
                parts = []
        self._unpublished |= await asyncio.to_thread(engine.count, clock.now())

    async def _publish_sums(self, engine: Engine, before: Progress) -> str:
        """Returns their version."""
        if before.version != self._version:
            # Redis holds another counter's sums, or has lost some.
            self._unpublished = await asyncio.to_thread(engine.phases)
        elif not self._unpublished:
            return before.version
        self._version = None
        sums = await asyncio.to_thread(engine.sums, self._unpublished)
        await self._node.snapshot.refresh()
        existing = {experiment.generation for experiment in self._node.snapshot.experiments()}
        for phase, counts in sums.items():
            if phase[0] in existing:
                await self._node.sums.publish(self._publisher(engine), phase, counts)
        self._unpublished = set()
        return secrets.token_hex(6)

    def _publisher(self, engine: Engine) -> Publisher:
        return Publisher(self._holder, engine.cache, engine.counted)

    async def _open(self) -> Engine:
        self.engine = await asyncio.to_thread(
            Engine, self._node.data.cache, self._node.settings.counter_memory
        )
        return self.engine

    def _close(self) -> None:
        if self.engine:
            self.engine.close()
        self.engine, self._defined, self._version, self.logged_until = None, None, None, 0
        self._damage = None

    async def _failed(self, error: Exception) -> Unavailable:
        """Say why, and let another node try. The log still has every fact."""
        self._close()
        if isinstance(error, OutOfMemory):
            reason = "it is short of memory: raise ALLOCATOR_COUNTER_MEMORY"
        elif is_full_disk(error):
            reason = _FULL_DISK
        else:
            reason = str(error).partition("\n")[0].rstrip(".")
            if isinstance(error, EngineError):
                # It may be damaged, as one is that was begun on a full disk.
                await asyncio.to_thread(discard, self._node.data.cache)
                if shutil.disk_usage(self._node.data.root).free < _LOW_DISK_BYTES:
                    reason = _FULL_DISK
        sentence = f"The counter of node {self._holder} cannot count, for {reason}."
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        await self.leave()
        await self._node.sums.note_failure(sentence)
        return Unavailable(sentence, "counter_failing")


def _facts(part: Part, oldest_phase: float) -> Iterator[tuple[Kind, pa.Table]]:
    """A file may have been deleted if no experiment is as old. Nor is one in format 1 needed, whose time is
    0: the upgrade has carried its sums."""
    try:
        yield from part.facts
    except MissingFile as error:
        if part.volume and part.volume.written_at >= oldest_phase:
            way_out = f"delete the experiments that began before {clock.iso(part.volume.written_at)}"
            raise MissingFile(f"the archive's {error}: put it back, or {way_out}") from error
