"""Giving the ledger the users whom a split or a ramp enrolled before its first weight edit."""

import asyncio
from contextlib import closing

import numpy as np
import pyarrow as pa

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.counting.engine import Engine, EngineError
from allocator.service import clock
from allocator.service.count.counter import Counter
from allocator.service.node import Node
from allocator.store.redis.ledger import Enrolments, packed_cells

# For clocks that differ, and for a worker that was just reconnecting.
_MARGIN_MS = 1_000


def _needing_backfill(experiments: list[Experiment]) -> list[Experiment]:
    return [one for one in experiments if one.needs_backfill and one.state != "stopped"]


class Backfiller:
    """It also sees to a ledger that Redis has lost, as when a backup from before the edit is restored."""

    def __init__(self, node: Node, counter: Counter) -> None:
        self._node = node
        self._counter = counter
        self._obeyed_at: dict[str, int] = {}  # since when every worker has consulted the ledger

    async def step(self) -> None:
        node, engine = self._node, self._counter.engine
        if engine is None or not self._counter.logged_until:
            return
        experiments, revision = node.snapshot.view(_needing_backfill), node.snapshot.revision
        done = await node.ledger.backfilled([one.generation for one in experiments])
        waiting = [one for one, is_done in zip(experiments, done, strict=True) if not is_done]
        known = self._obeyed_at
        self._obeyed_at = {
            one.generation: known[one.generation] for one in waiting if one.generation in known
        }
        if waiting and await node.obeyed(revision):
            for experiment in waiting:
                self._obeyed_at.setdefault(experiment.generation, clock.now())
        for experiment in waiting:
            if self._has_everyone(experiment):
                try:
                    await self._backfill(engine, experiment)
                except EngineError as error:
                    self._counter.suspect(engine, error)
                    raise Unavailable(str(error).partition("\n")[0], "not_counted") from error

    def _has_everyone(self, experiment: Experiment) -> bool:
        """Whether all that was answered without the ledger has been counted."""
        if not experiment.weights_pending:
            return True
        obeyed_at = self._obeyed_at.get(experiment.generation)
        return obeyed_at is not None and self._counter.logged_until > obeyed_at + _MARGIN_MS

    async def _backfill(self, engine: Engine, experiment: Experiment) -> None:
        phase = experiment.phases["live"].id
        with closing(await asyncio.to_thread(engine.reader, experiment.generation, phase)) as reader:
            while units := await asyncio.to_thread(reader.read, with_totals=False):
                await self._node.ledger.enrol(_by_book(experiment, units.enrolments))
        await self._node.ledger.note_backfilled(experiment.generation)


def _by_book(experiment: Experiment, units: pa.Table) -> list[Enrolments]:
    numbers, digests, times = (units[name].to_numpy() for name in ("period", "unit", "enrolled_at"))
    cells = packed_cells(units["grp"], units["slot"], units["epoch"])
    enrolments, now = [], clock.now()
    for book in map(experiment.periods("live").book, np.unique(numbers).tolist()):
        if not 0 < book.expires_at <= now:
            mine = numbers == book.period
            enrolments.append(Enrolments(book, digests[mine].view(np.uint64), times[mine], cells[mine]))
    return enrolments
