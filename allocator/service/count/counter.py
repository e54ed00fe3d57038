"""The counter: the one process, by lease, that reads the log into an engine and publishes the sums."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from allocator.core.cells import PhaseId
from allocator.core.errors import Unavailable
from allocator.counting.engine import CacheError, DamagedCache, Engine, EngineError, FilesMoved
from allocator.counting.metrics import metric_table
from allocator.service import clock
from allocator.service.count.engines import Engines
from allocator.service.count.failures import reason_for
from allocator.service.count.loading import Loader
from allocator.service.node import Node, alive
from allocator.store.redis.jobs import Job, note_job
from allocator.store.redis.stream import LogState
from allocator.store.redis.sums import LEASE, CounterState, Gap, Progress, Publisher

_LEASE_SECONDS = 5.0
_IDLE_SECONDS = 0.9  # between passes that only move `as_of`
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.25, 4.0
_REST_PER_COST = 10
_RETRY_SECONDS = 3.0  # longer than another node takes to try the lease
_ARCHIVE_FAULTS = ("wrong_archive", "archive_unavailable")
_log = logging.getLogger(__name__)


class Counter:
    def __init__(self, node: Node) -> None:
        self.engine: Engine | None = None  # while it leads
        self.exports_waiting = asyncio.Event()
        self.pace = clock.Pace(busy=0.1, idle=0.5)
        self._node = node
        self._engines = Engines(node)
        self._loader = Loader(node)
        self._holder = node.data.node_id()  # so that a counter which is started again need not wait
        self._leading = False
        self._is_passing = False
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
        if time.monotonic() >= self._retry_at and self._node.snapshot.store:
            self._leading = await self._node.presence.hold(LEASE, self._holder, _LEASE_SECONDS)
        if self._is_passing and (await self._node.sums.counter()).exports:
            self.exports_waiting.set()  # or whoever asked would give up before the pass ends
        if self._is_passing and self._version is None:
            await note_job(self._node.client, LEASE, Job(self._loader.percent))

    async def leave(self) -> None:
        self._leading = False
        if self.engine:
            self.engine.interrupt()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._node.presence.hold(LEASE, self._holder, 0.001)

    def suspect(self, engine: Engine, error: EngineError) -> None:
        """An export or a backfill reads parts of the cache that counting never does."""
        if engine is self.engine and isinstance(error, DamagedCache):
            self._damage = error

    async def step(self) -> None:
        if damage := self._damage:
            raise await self._failed(damage) from damage
        if not self._leading:
            await self._close()
            if self._failure and time.monotonic() < self._retry_at + _RETRY_SECONDS:
                raise self._failure  # so that it is logged once, and not for each attempt
            return
        log, state = await self._node.stream.state(), await self._node.sums.counter()
        if state.exports:
            self.exports_waiting.set()
        if self.engine is None or log.last != self.engine.counted or state.exports:
            self.pace.note_work()
        if not log.is_open or not self._is_due(log, state):
            return
        began, self._is_passing = time.monotonic(), True
        try:
            worked = await self._pass(log, state.progress)
        except FilesMoved:
            return
        except Exception as error:
            if isinstance(error, Unavailable) and error.code not in _ARCHIVE_FAULTS:
                raise
            raise await self._failed(error) from error
        finally:
            self._is_passing = False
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
        if state.wanted > engine.counted and engine.is_quick:
            return True
        return rested >= min(max(_REST_PER_COST * self._cost, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)

    async def _pass(self, log: LogState, before: Progress) -> bool:
        """Whether there was anything new."""
        node, began = self._node, clock.now()
        engine = self.engine or await self._open()
        # In this order, whatever the nodes had logged is read, and the definitions are no older than that.
        nodes = await node.presence.nodes.members()
        end = await node.sums.mark(engine.cache, max(engine.loaded, engine.counted))
        if end is None or (before.gaps and await asyncio.to_thread(self._loader.gaps.is_any_filled)):
            _log.warning("The log is not as it was counted: counting it all again.")
            await self._close()
            await asyncio.to_thread(self._engines.discard)
            return False
        await node.snapshot.refresh()
        worked = end.batch > engine.counted
        if (catalog := node.snapshot.stored) is not self._defined:
            metrics = metric_table(node.snapshot.experiments(), log.upgraded_at)
            await asyncio.to_thread(engine.define, metrics)
            self._defined = catalog
        if engine.counted < log.upgraded:
            # What was carried over is counted by itself first: see rules/remainder.sql.
            await self._count(engine, log.upgraded, log)
        await self._count(engine, end.batch, log)

        logged_until = min((member.value for member in nodes.values()), default=0)
        await asyncio.to_thread(engine.give_up_on_events, logged_until)
        gaps = self._loader.gaps.all()
        took = clock.now() - began if worked else before.recount_ms
        as_of = min([began, *(member.value for member in alive(nodes))])
        progress = Progress(
            batch=end.batch,
            as_of=max(as_of, before.as_of),
            settled_events=end.events - engine.unmatched_events,
            is_quick=engine.is_quick,
            recount_ms=took if node.settings.spark else 0,
            version=await self._publish_sums(engine, before, gaps),
            gaps=gaps,
        )
        await node.sums.advance(self._publisher(engine), progress, engine.tallies)
        self._version = progress.version
        for outcome, count in engine.tallies.items():
            node.meter.count("events", outcome, by=count)
        engine.tallies.clear()
        return worked

    async def _count(self, engine: Engine, last: int, log: LogState) -> None:
        if engine.is_current(last):
            return
        await self._loader.load(engine, last, log)
        self._unpublished |= await asyncio.to_thread(engine.count, clock.now())

    async def _publish_sums(self, engine: Engine, before: Progress, gaps: list[Gap]) -> str:
        """Returns their version."""
        if before.version != self._version:
            # Redis holds another counter's sums, or has lost some.
            self._unpublished = await asyncio.to_thread(engine.phases)
        elif not self._unpublished:
            return before.version
        self._version = None
        sums = await asyncio.to_thread(engine.sums, self._unpublished)
        await self._node.snapshot.refresh()
        whole = {
            (experiment.generation, phase.id)
            for experiment in self._node.snapshot.experiments()
            for phase in experiment.phases.values()
            if not any(gap.spoils(experiment.generation, phase.opened_at) for gap in gaps)
        }
        for phase in sums.keys() & whole:
            await self._node.sums.publish(self._publisher(engine), phase, sums[phase])
        self._unpublished = set()
        return secrets.token_hex(6)

    def _publisher(self, engine: Engine) -> Publisher:
        return Publisher(self._holder, engine.cache, engine.counted)

    async def _open(self) -> Engine:
        self.engine = await asyncio.to_thread(self._engines.open)
        return self.engine

    async def _close(self) -> None:
        engine, self.engine = self.engine, None
        self._defined, self._version, self._damage = None, None, None
        if engine:
            await asyncio.to_thread(engine.close)

    async def _failed(self, error: Exception) -> Unavailable:
        """Say why, and let another node try. The log still has every fact."""
        await self._close()
        if isinstance(error, CacheError):
            await asyncio.to_thread(self._engines.discard)
        reason = reason_for(error, self._node.data.root)
        self._failure = Unavailable(
            f"The counter of node {self._holder} cannot count, for {reason}.", "not_counted"
        )
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        await self.leave()
        await self._node.sums.note_failure(self._failure.detail)
        return self._failure
