"""The counter's side of an export: a row for each unit, sent piece by piece as the reader takes them."""

import asyncio
import logging
from contextlib import closing
from itertools import count

import pyarrow as pa

from allocator.core.errors import Unavailable
from allocator.counting.engine import Engine, EngineError
from allocator.counting.units import Units
from allocator.service import clock
from allocator.service.count.counter import Counter
from allocator.service.node import Node, alongside
from allocator.service.results.export_columns import source_of
from allocator.store.archive.tables import packed
from allocator.store.redis.exports import Exports, Order, Piece

_ROWS_PER_PIECE = 20_000
_PIECES_AHEAD = 30
_AT_ONCE = 4
_ALIVE_SECONDS = 10
_POLL_SECONDS = 0.02
_log = logging.getLogger(__name__)


class _Abandoned(Exception):
    pass


class Exporter:
    def __init__(self, node: Node, counter: Counter) -> None:
        self._node = node
        self._counter = counter
        self._exports = Exports(node.client)
        self._running: set[asyncio.Task[None]] = set()

    async def step(self) -> None:
        await self._counter.exports_waiting.wait()
        self._counter.exports_waiting.clear()
        engine = self._counter.engine
        if not engine or len(self._running) >= _AT_ONCE:
            return
        if order := await self._exports.next_order():
            self._running.add(task := asyncio.create_task(self._fill(engine, order)))
            task.add_done_callback(self._running.discard)

    async def _fill(self, engine: Engine, order: Order) -> None:
        """If Redis fails, the reader finds that nobody is at work."""
        async with alongside(
            clock.repeat("Exporting", lambda: self._exports.keep_alive(order, _ALIVE_SECONDS), 1)
        ):
            try:
                await self._exports.put(order, await self._send(engine, order))
            except _Abandoned:
                pass
            except Unavailable as error:
                _log.error("An export of %s broke off: %s", order.experiment, error)

    async def _send(self, engine: Engine, order: Order) -> Piece:
        """Returns the last piece."""
        while engine.counted < order.batch and engine is self._counter.engine:
            await asyncio.sleep(_POLL_SECONDS)
        numbers = count()
        try:
            await self._wait_for_room(order)
            with closing(await asyncio.to_thread(engine.reader, order.generation, order.phase)) as reader:
                while units := await asyncio.to_thread(reader.read):
                    table = _joined(units)
                    for start in range(0, len(table), _ROWS_PER_PIECE):
                        await self._wait_for_room(order)
                        rows = packed(table.slice(start, _ROWS_PER_PIECE))
                        await self._exports.put(order, Piece(next(numbers), rows, reader.since))
                return Piece(next(numbers), since=reader.since, last=True)
        except EngineError as error:
            self._counter.suspect(engine, error)
            return Piece(next(numbers), failure=str(error))

    async def _wait_for_room(self, order: Order) -> None:
        while (unread := await self._exports.unread(order)) is not None:
            if unread < _PIECES_AHEAD:
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise _Abandoned


def _joined(units: Units) -> pa.Table:
    table = units.enrolments.select(
        ["user_id", "slot", "reason", "epoch", "propensity", "enrolled_at", "attributes"]
    )
    for metric, totals in enumerate(units.totals):
        for name, column in totals._asdict().items():
            table = table.append_column(source_of(metric, name), column)
    return table
