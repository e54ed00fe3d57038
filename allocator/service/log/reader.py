"""Reading the log: the archive's volumes, then the stream, each fact once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.columns import LOG_COLUMNS
from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service.log.archive_check import checked_archive
from allocator.service.node import Node
from allocator.store.archive.attributes import by_dimension
from allocator.store.archive.files import Archive, MissingFile, between
from allocator.store.archive.records import Records
from allocator.store.archive.tables import TIME, tables_of
from allocator.store.batches import Kind
from allocator.store.formats import upgrading
from allocator.store.redis.stream import Batch, Volume

_CLOCKS_DIFFER_MS = 60_000
_END_OF_TIME = 1 << 50


OnMissing = Callable[[Volume, Kind, MissingFile], None]


class Part(NamedTuple):
    """A volume or a page of the stream. Its tables block as they are read, and come in order of kind."""

    facts: Iterator[tuple[Kind, pa.Table]]
    last: int  # batch
    volume: Volume | None
    bytes: int = 0  # that it holds in memory


class LogReader:
    """`columns` names the kinds that are wanted, and of each the columns, which must include `batch`.
    With `on_missing`, it tells that of a file that it cannot read, and goes on."""

    def __init__(
        self,
        node: Node,
        columns: Mapping[Kind, list[str]],
        generation: str | None = None,
        on_missing: OnMissing | None = None,
    ) -> None:
        self._archive = Archive(node.settings.archive_uri)
        self._stream = node.stream
        self._columns = columns
        self._generation = generation  # facts of other experiments may be left out
        self._on_missing = on_missing

    async def parts(self, after: int, last: int) -> AsyncIterator[Part]:
        while after < last:
            # The archiver may trim the stream at any time, but lists a volume in the same instant.
            volumes, batches = await self._stream.read(after, last)
            if not volumes and not batches:
                raise Unavailable(
                    "Redis lost the end of the log while it was being read.", "redis_unavailable"
                )
            for volume in volumes:
                if after < last:
                    yield Part(self._from_volume(volume, after, last), min(volume.last, last), volume)
                after = volume.last
            if batches:
                after = batches[-1].number
                yield Part(
                    self._from_batches(batches), after, None, sum(len(batch.data) for batch in batches)
                )

    def _from_volume(self, volume: Volume, after: int, last: int) -> Iterator[tuple[Kind, pa.Table]]:
        for kind in volume.kinds:
            if kind not in self._columns:
                continue
            try:
                for table in self._archive.read(volume, kind, self._columns[kind], self._generation):
                    yield kind, between(table, after, last)
            except MissingFile as error:
                if self._on_missing is None:
                    raise
                self._on_missing(volume, kind, error)

    def _from_batches(self, batches: list[Batch]) -> Iterator[tuple[Kind, pa.Table]]:
        named = (self._generation or "").encode()
        wanted = [batch for batch in batches if batch.kind in self._columns and named in batch.data]
        for kind, table in tables_of(wanted):
            yield kind, table.select(self._columns[kind])


class AnswerReader:
    """An experiment's answers from `since`, and before `until`, that had reached Redis by `open`."""

    def __init__(self, node: Node, experiment: Experiment, since: int | None, until: int | None) -> None:
        self._node = node
        self._generation = experiment.generation
        self._dimensions = experiment.definition.dimensions
        self.columns = [*LOG_COLUMNS, *self._dimensions]
        stored = [*LOG_COLUMNS, "generation", "batch", *(["attributes"] if self._dimensions else [])]
        self._log = LogReader(node, {"assignments": stored}, self._generation)
        self._since = max(since or 0, experiment.created_at - _CLOCKS_DIFFER_MS)
        self._until = _END_OF_TIME if until is None else until
        self._last = 0

    async def open(self) -> None:
        """Refuse now, rather than break off later, if part of the log is out of this node's reach."""
        state = await self._node.stream.state()
        if not state.is_listed:
            raise upgrading()
        self._last = state.last
        await checked_archive(self._node, Records(self._node.settings.archive_uri))
        archive = Archive(self._node.settings.archive_uri)
        with _as_unavailable():
            for volume in filter(self._wanted, await self._node.stream.volumes()):
                await asyncio.to_thread(archive.check, volume, "assignments")

    async def tables(self) -> AsyncIterator[pa.Table]:
        async for part in self._log.parts(0, self._last):
            if part.volume is None or self._wanted(part.volume):
                mine = (self._mine(table) for _, table in part.facts)
                with _as_unavailable():
                    while (table := await asyncio.to_thread(next, mine, None)) is not None:
                        yield table

    def _wanted(self, volume: Volume) -> bool:
        is_in_time = volume.latest >= self._since and volume.earliest < self._until
        return is_in_time and volume.may_have_answers_of(self._generation)

    def _mine(self, table: pa.Table) -> pa.Table:
        tests = [
            pc.equal(table["generation"].cast(pa.string()), self._generation),
            pc.greater_equal(table["timestamp"], pa.scalar(self._since, TIME)),
            pc.less(table["timestamp"], pa.scalar(self._until, TIME)),
        ]
        mine = table.filter(reduce(pc.and_, tests))
        dimensions = by_dimension(mine["attributes"], self._dimensions) if self._dimensions else []
        return pa.table([*mine.select(LOG_COLUMNS).columns, *dimensions], self.columns)


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        missing = isinstance(error, MissingFile)
        advice = "; put it back, or ask only for later times with since" if missing else ""
        raise Unavailable(f"The archive cannot be read: {error}{advice}.", "archive_unavailable") from error
