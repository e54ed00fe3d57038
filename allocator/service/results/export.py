"""A row for each enrolled unit. The counter has them, on whichever node it runs."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.columns import EXPORT_COLUMNS
from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.service import clock
from allocator.service.node import Node
from allocator.service.results.evidence import layout_of
from allocator.service.results.export_columns import total_columns
from allocator.service.results.freshness import wait_for_answers
from allocator.service.results.reports import check_phase
from allocator.stats.values import fault_in
from allocator.store.archive.attributes import by_dimension
from allocator.store.archive.tables import TIME, unpacked
from allocator.store.redis.exports import Exports, Order, Piece

_PATIENCE_SECONDS = 20.0  # with a counter that shows no sign of working on it
_POLL_SECONDS = 0.02


class Export:
    def __init__(self, node: Node, experiment: Experiment, phase: PhaseName) -> None:
        check_phase(experiment, phase)
        definition = experiment.definition
        self._totals = total_columns(definition.metrics)
        self._withheld: set[str] = set()
        self.columns = [*EXPORT_COLUMNS, *(column.name for column in self._totals), *definition.dimensions]
        self.since: int | None = None  # units enrolled before then had expired in format 1
        self._node, self._experiment, self._phase = node, experiment, phase
        self._exports = Exports(node.client)
        self._begun: tuple[Order, Piece] | None = None

    async def open(self) -> None:
        """Wait for the first rows, so as to refuse now, rather than break off later."""
        experiment, phase = self._experiment, self._experiment.phases.get(self._phase)
        if phase is None:
            return
        await wait_for_answers(self._node.client)
        last = (await self._node.stream.state()).last
        order = Order(secrets.token_hex(8), experiment.key, experiment.generation, phase.id, last)
        await self._exports.order(order)
        await self._node.sums.want(last)
        try:
            self._begun = order, await self._piece(order, 0)
            await self._check_counted(last)
            self._withheld = await self._withheld_metrics(phase.id)
        except BaseException:
            await self._close(order)
            raise
        self.since = self._begun[1].since or None

    async def tables(self) -> AsyncIterator[pa.Table]:
        if self._begun is None:
            return
        order, piece = self._begun
        try:
            while not piece.last:
                yield self._rows(unpacked(piece.rows))
                piece = await self._piece(order, piece.number + 1)
        finally:
            await self._close(order)

    async def _check_counted(self, last: int) -> None:
        """The counter tells what it had to do without only at the end of its pass."""

        async def has_told() -> bool:
            progress = (await self._node.sums.counter()).progress
            progress.check_counted(self._experiment, self._phase)
            return progress.batch >= last

        if not await clock.wait_until(has_told, _PATIENCE_SECONDS):
            raise Unavailable("The log is being counted: retry, or see `allocator status`.", "not_counted")

    async def _withheld_metrics(self, phase: int) -> set[str]:
        counts = await self._node.sums.read((self._experiment.generation, phase))
        layout = layout_of(self._experiment, self._phase, counts, kept_since=0)
        values = layout.values()
        return {one.key for one in layout.metrics if one.key in values and fault_in(one, values[one.key])}

    async def _piece(self, order: Order, number: int) -> Piece:
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < _PATIENCE_SECONDS:
            piece, is_alive = await self._exports.take(order)
            if piece and piece.failure:
                raise Unavailable(f"The counter could not make the export: {piece.failure}", "not_counted")
            if piece and piece.number != number:
                raise Unavailable("Redis lost part of the export: ask again.", "redis_unavailable")
            if piece:
                return piece
            if is_alive:
                heard_at = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)
        raise Unavailable("No counter is free to make the export: see `allocator status`.", "not_counted")

    async def _close(self, order: Order) -> None:
        with suppress(Unavailable):
            await asyncio.shield(self._exports.close(order))

    def _rows(self, units: pa.Table) -> pa.Table:
        experiment = self._experiment
        units = units.filter(pc.less(units["slot"], len(experiment.slots)))  # one may have been added since
        variants = pa.array([slot.key for slot in experiment.slots]).take(units["slot"])
        described = [units["user_id"], variants, units["reason"], units["epoch"], units["propensity"]]
        totals = [column.of(units, self._withheld) for column in self._totals]
        dimensions = by_dimension(units["attributes"], experiment.definition.dimensions)
        return pa.table([*described, units["enrolled_at"].cast(TIME), *totals, *dimensions], self.columns)
