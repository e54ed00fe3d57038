"""Reading one experiment's log: the archive's files, then the stream, each answer once."""

import asyncio
from collections.abc import AsyncIterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service.log.archiver import checked_archive
from allocator.service.node import Node
from allocator.store.archive.files import TIME, Archive, as_table
from allocator.store.redis.stream import ArchiveFile, Numbered

COLUMNS = [
    "timestamp", "experiment", "user_id", "variant", "reason", "enrolled", "propensity", "epoch",
    "assignment_id", "shadow_variant", "phase",
]  # fmt: skip

_CLOCKS_DIFFER_MS = 60_000
_END_OF_TIME = 1 << 50


class LogReader:
    """Answers from `since`, and before `until`, that had reached Redis when `open` was called."""

    def __init__(
        self,
        node: Node,
        experiment: Experiment,
        columns: list[str],
        since: int | None = None,
        until: int | None = None,
    ) -> None:
        self._node = node
        self._archive = Archive(node.settings.archive_uri)
        self._generation = experiment.generation
        self._columns = columns
        self._since = max(since or 0, experiment.created_at - _CLOCKS_DIFFER_MS)
        self._until = _END_OF_TIME if until is None else until
        self._last = 0

    async def open(self) -> None:
        """Refuse now, rather than break off later, if part of the log is out of this node's reach."""
        stream = self._node.stream
        self._last = (await stream.state()).last
        await checked_archive(self._node, self._archive)
        seen = 0
        while files := (await stream.read(self._last, self._last, seen))[0]:
            seen += len(files)
            await asyncio.to_thread(self._check, files)

    async def tables(self) -> AsyncIterator[pa.Table]:
        position = seen = 0
        while position < self._last:
            # The archiver may trim the stream at any time, but lists a file in the same instant.
            files, batches = await self._node.stream.read(position, self._last, seen)
            if not files and not batches:
                raise Unavailable(
                    "Redis lost the end of the log while it was being read.", "redis_unavailable"
                )
            for file in files:
                if position < self._last and self._wanted(file):
                    async for table in self._from_file(file, position):
                        yield table
                position, seen = max(position, file.last), seen + 1
            if not files:
                if (table := await asyncio.to_thread(self._from_batches, batches)) is not None:
                    yield table
                position = batches[-1].number

    def _wanted(self, file: ArchiveFile) -> bool:
        return file.latest >= self._since and file.earliest < self._until

    def _check(self, files: list[ArchiveFile]) -> None:
        for file in filter(self._wanted, files):
            try:
                if not self._archive.has(file):
                    self._archive.publish(file)
                if not self._archive.has(file):
                    raise OSError(
                        f"{file.name} is missing; put it back, or ask only for later times with since"
                    )
            except OSError as error:
                raise Unavailable(f"The archive cannot be read: {error}.", "archive_unavailable") from error

    async def _from_file(self, file: ArchiveFile, after: int) -> AsyncIterator[pa.Table]:
        await asyncio.to_thread(self._check, [file])
        columns = list(dict.fromkeys([*self._columns, "generation", "timestamp", "batch"]))
        groups = (self._mine(group, after) for group in self._archive.read(file, self._generation, columns))
        while (table := await asyncio.to_thread(next, groups, None)) is not None:
            yield table

    def _from_batches(self, batches: list[Numbered]) -> pa.Table | None:
        decoded = ((batch.number, batch.answers()) for batch in batches)
        tables = [
            as_table(number, answers)
            for number, answers in decoded
            if any(entry.generation == self._generation for entry in answers.entries)
        ]
        return self._mine(pa.concat_tables(tables), 0) if tables else None

    def _mine(self, table: pa.Table, after: int) -> pa.Table:
        tests = [
            pc.equal(table["generation"].cast(pa.string()), self._generation),
            pc.greater_equal(table["timestamp"], pa.scalar(self._since, TIME)),
            pc.less(table["timestamp"], pa.scalar(self._until, TIME)),
            pc.greater(table["batch"], after),
            pc.less_equal(table["batch"], self._last),
        ]
        return table.select(self._columns).filter(reduce(pc.and_, tests))
