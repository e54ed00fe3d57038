"""A row for each enrolled unit. The ledger knows units only by digest, so their ids come from the log."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.cells import Group
from allocator.core.definition import EXPORT_COLUMNS
from allocator.core.experiment import CONTROL, Experiment, PhaseName
from allocator.service import clock
from allocator.service.log.reader import LogReader
from allocator.service.node import Node
from allocator.service.results.reports import Reports, check_phase
from allocator.stats.sums import Floats
from allocator.store.archive.files import TIME
from allocator.store.batches import digests_of
from allocator.store.redis.counts import Column, read_counts
from allocator.store.redis.ledger import Rows

_UNITS = pa.schema({"period": pa.int64(), "user_id": pa.string()})
_UNITS_PER_PART = 250_000
_MOST_PARTS = 512
_ROWS_AT_ONCE = 50_000


class Export:
    """Where units expire, it holds those that Redis still keeps: the ones enrolled from `since`."""

    def __init__(self, node: Node, reports: Reports, experiment: Experiment, phase: PhaseName) -> None:
        check_phase(experiment, phase)
        self._node, self._reports, self._experiment, self._phase = node, reports, experiment, phase
        definition = experiment.definition
        self._per_request = definition.unit == "request"
        self.columns = [*EXPORT_COLUMNS, *(metric.key for metric in definition.metrics)]
        self.since: int | None = None
        if phase in experiment.phases:
            periods = [experiment.metric_periods(phase, metric) for metric in definition.metrics]
            # A minute's margin, so that nothing expires while it is being read.
            first = max(one.number(clock.now() + min(60_000, one.kept // 2) - one.kept) for one in periods)
            self.since = periods[0].end(first - 1) if first else None
        drawn = [
            "user_id",
            "variant",
            "shadow_variant",
            "reason",
            "epoch",
            "propensity",
            "timestamp",
            "assignment_id",
        ]
        wanted = ["enrolled", "phase", *(drawn if self._per_request else _UNITS.names)]
        self._log = LogReader(node, experiment, wanted, self.since)

    async def open(self) -> None:
        await self._log.open()

    async def tables(self) -> AsyncIterator[pa.Table]:
        if self._phase not in self._experiment.phases:
            return
        if self._per_request:
            async for answers in self._enrolled_answers():
                yield await self._draw_rows(answers)
            return
        weights = await self._reports.weights.of(self._experiment, self._phase)
        random = await self._random_propensities(len(weights))
        async for units in self._distinct_units():
            for period in pc.unique(units["period"]).to_pylist():
                users = units.filter(pc.equal(units["period"], period))["user_id"]
                for start in range(0, len(users), _ROWS_AT_ONCE):
                    yield await self._unit_rows(period, users.slice(start, _ROWS_AT_ONCE), weights, random)

    async def _enrolled_answers(self) -> AsyncIterator[pa.Table]:
        async for answers in self._log.tables():
            yield answers.filter(
                pc.and_(answers["enrolled"], pc.equal(answers["phase"].cast(pa.string()), self._phase))
            )

    async def _distinct_units(self) -> AsyncIterator[pa.Table]:
        """Each unit once. They are dealt by digest into files small enough to make distinct in memory."""
        experiment = self._experiment
        (counts,) = await read_counts(
            self._node.client, [(experiment.generation, experiment.phases[self._phase].id)]
        )
        units = counts.table(Column.USERS, 0, experiment.epoch.number + 1, len(experiment.slots)).sum()
        parts = min(1 + int(units) // _UNITS_PER_PART, _MOST_PARTS)
        with tempfile.TemporaryDirectory(dir=self._node.data.run) as folder:
            paths = [str(Path(folder) / str(part)) for part in range(parts)]
            with ExitStack() as files:
                sinks = [files.enter_context(pa.OSFile(path, "wb")) for path in paths]
                writers = [files.enter_context(pa.ipc.new_stream(sink, _UNITS)) for sink in sinks]
                async for answers in self._enrolled_answers():
                    await asyncio.to_thread(_deal, answers.select(_UNITS.names), writers)
            for path in paths:
                yield await asyncio.to_thread(_distinct_in, path)

    async def _unit_rows(
        self, period: int, users: pa.ChunkedArray, weights: Floats, random: Floats
    ) -> pa.Table:
        experiment, digests = self._experiment, _digests(users)
        book = experiment.periods(self._phase).book(period)
        rows = await self._node.ledger.units(book, digests)
        times = rows["time_high"].astype(np.int64) << 32 | rows["time_low"]
        epochs = rows["epoch_high"].astype(np.int64) << 16 | rows["epoch_low"]
        counted = (times > 0) & (epochs <= len(weights)) & (rows["slot"] < len(experiment.slots))
        groups, slots, times, epochs = (
            rows["group"][counted],
            rows["slot"][counted],
            times[counted],
            epochs[counted],
        )

        compared = {"live": experiment.definition.strategy, "shadow": "shadow", "holdback": "shipped"}[
            self._phase
        ]
        special = [
            groups == Group.HOLDOUT,
            groups == Group.RANDOM,
            (slots == CONTROL) & (self._phase == "holdback"),
        ]
        reasons = pa.array(["holdout", "random", "holdback", compared]).take(np.select(special, [0, 1, 2], 3))
        propensities = np.select(special[:2], [1.0, random[epochs - 1]], weights[epochs - 1, slots])
        variants = pa.array([slot.key for slot in experiment.slots]).take(slots)
        columns = [users.filter(counted), variants, reasons, epochs, pa.array(propensities, from_pandas=True)]
        metrics = await self._metrics(digests[counted], np.full(len(times), period))
        return pa.table([*columns, pa.array(times, TIME), *metrics], self.columns)

    async def _draw_rows(self, answers: pa.Table) -> pa.Table:
        experiment = self._experiment
        periods = experiment.metric_periods(self._phase, experiment.definition.metrics[0])
        answers = answers.filter(pc.greater_equal(answers["timestamp"], pa.scalar(periods.opened_at, TIME)))
        numbers = (answers["timestamp"].cast(pa.int64()).to_numpy() - periods.opened_at) // periods.length
        variant = "shadow_variant" if self._phase == "shadow" else "variant"
        columns = answers.select(["user_id", variant, "reason", "epoch", "propensity", "timestamp"]).columns
        return pa.table(
            [*columns, *await self._metrics(_digests(answers["assignment_id"]), numbers)], self.columns
        )

    async def _metrics(self, digests: Rows, numbers: Rows) -> list[Rows]:
        columns = []
        for position, metric in enumerate(self._experiment.definition.metrics):
            periods, totals = self._experiment.metric_periods(self._phase, metric), np.zeros(len(digests))
            for number in np.unique(numbers).tolist():
                mine = numbers == number
                totals[mine] = (
                    await self._node.ledger.states(periods.book(number), position, digests[mine])
                )["total"]
            columns.append(totals if metric.type == "value" else totals.astype(np.int8))
        return columns

    async def _random_propensities(self, epochs: int) -> Floats:
        experiment, propensities = self._experiment, np.ones(epochs)
        if (
            self._phase == "live"
            and experiment.definition.random_bucket
            and experiment.definition.strategy != "ramp"
        ):
            for epoch in await self._node.catalog.weights(experiment.generation, range(1, epochs + 1)):
                propensities[epoch.number - 1] = 1 / len(epoch.drawn)
        return propensities


def _digests(ids: pa.ChunkedArray) -> Rows:
    return digests_of(ids.cast(pa.binary()).to_numpy())


def _distinct(units: pa.Table) -> pa.Table:
    return units.group_by(_UNITS.names, use_threads=False).aggregate([]).cast(_UNITS)


def _deal(units: pa.Table, writers: list[pa.RecordBatchStreamWriter]) -> None:
    parts = (_digests(units["user_id"]) >> np.uint64(8)) % np.uint64(len(writers))
    dealt, start = units.take(np.argsort(parts.astype(np.uint16), kind="stable")).cast(_UNITS), 0
    for writer, count in zip(writers, np.bincount(parts.astype(np.intp)).tolist(), strict=False):
        writer.write_table(dealt.slice(start, count))
        start += count


def _distinct_in(path: str) -> pa.Table:
    tables, unmerged = [_UNITS.empty_table()], 0
    with pa.OSFile(path) as file:
        for batch in pa.ipc.open_stream(file):
            tables.append(pa.Table.from_batches([batch]))
            unmerged += len(batch)
            if unmerged > max(2 * _UNITS_PER_PART, len(tables[0])):
                tables, unmerged = [_distinct(pa.concat_tables(tables))], 0
    return _distinct(pa.concat_tables(tables))
