"""From the log into the counter's engine."""

import asyncio

from allocator.counting.engine import Engine, Portion
from allocator.counting.sources import COLUMNS
from allocator.service.count.gaps import Gaps
from allocator.service.log.archive_check import checked_archive
from allocator.service.log.reader import LogReader, Part
from allocator.service.node import Node
from allocator.store.archive.files import Archive, MissingFile
from allocator.store.archive.records import Records
from allocator.store.batches import Kind
from allocator.store.redis.stream import LogState, Volume
from allocator.store.redis.sums import Gap

_STREAM_BYTES_AT_ONCE = 32 << 20


class Loader:
    def __init__(self, node: Node) -> None:
        self.percent = 0  # of the log's batches, in the present load
        self.gaps = Gaps(node.data.cache, Archive(node.settings.archive_uri))
        self._node = node
        self._records = Records(node.settings.archive_uri)
        self._reader = LogReader(node, COLUMNS, on_missing=self._note_gap)

    async def load(self, engine: Engine, last: int, log: LogState) -> None:
        """Up to the batch `last`. Small parts go in together, for a load looks through all that is there."""
        if engine.loaded < min(log.archived, last):
            await checked_archive(self._node, self._records)
        parts: list[Part] = []
        self.percent = 100 * engine.loaded // max(last, 1)
        async for part in self._reader.parts(engine.loaded, last):
            parts.append(part)
            if part.last == last or _are_enough(parts, engine.rows_at_once):
                await asyncio.to_thread(engine.load, _portions(parts, engine.loaded), log.tallied)
                parts, self.percent = [], 100 * part.last // last

    def _note_gap(self, volume: Volume, kind: Kind, error: MissingFile) -> None:
        """A file that no experiment needs may have been deleted on purpose."""
        gap = Gap(volume, kind, str(error))
        phases = ((one, phase) for one in self._node.snapshot.experiments() for phase in one.phases.values())
        if any(gap.spoils(experiment.generation, phase.opened_at) for experiment, phase in phases):
            self.gaps.add(gap)


def _are_enough(parts: list[Part], rows_at_once: int) -> bool:
    archived_rows = sum(part.volume.rows for part in parts if part.volume)
    return archived_rows > rows_at_once or sum(part.bytes for part in parts) > _STREAM_BYTES_AT_ONCE


def _portions(parts: list[Part], after: int) -> list[Portion]:
    portions = []
    for part in parts:
        portions.append(Portion(after, part.last, part.facts, part.volume))
        after = part.last
    return portions
