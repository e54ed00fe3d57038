"""From the log into the counter's engine."""

import asyncio
import math
from collections.abc import Iterator

import pyarrow as pa

from allocator.counting.engine import Engine, Portion
from allocator.counting.sources import COLUMNS
from allocator.service import clock
from allocator.service.log.archive_check import checked_archive
from allocator.service.log.reader import LogReader, Part
from allocator.service.node import Node
from allocator.store.archive.files import MissingFile
from allocator.store.archive.records import Records
from allocator.store.batches import Kind
from allocator.store.redis.stream import LogState

_STREAM_BYTES_AT_ONCE = 32 << 20


class Loader:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._reader = LogReader(node, COLUMNS)

    async def load(self, engine: Engine, last: int, log: LogState) -> None:
        """Up to the batch `last`. Small parts go in together, for a load looks through all that is there."""
        if engine.loaded < min(log.archived, last):
            await checked_archive(self._node, Records(self._node.settings.archive_uri))
        phases = (phase for one in self._node.snapshot.experiments() for phase in one.phases.values())
        oldest_phase = min((phase.opened_at for phase in phases), default=math.inf)
        parts: list[Part] = []
        async for part in self._reader.parts(engine.loaded, last):
            parts.append(part)
            if part.last == last or _are_enough(parts, engine.rows_at_once):
                await asyncio.to_thread(
                    engine.load, _portions(parts, engine.loaded, oldest_phase), log.tallied
                )
                parts = []


def _are_enough(parts: list[Part], rows_at_once: int) -> bool:
    archived_rows = sum(part.volume.rows for part in parts if part.volume)
    return archived_rows > rows_at_once or sum(part.bytes for part in parts) > _STREAM_BYTES_AT_ONCE


def _portions(parts: list[Part], after: int, oldest_phase: float) -> list[Portion]:
    portions = []
    for part in parts:
        portions.append(Portion(after, part.last, _facts(part, oldest_phase), part.volume))
        after = part.last
    return portions


def _facts(part: Part, oldest_phase: float) -> Iterator[tuple[Kind, pa.Table]]:
    """A file may have been deleted if no experiment is as old. Nor is one in format 1 needed, whose time is
    0: the upgrade has carried its sums."""
    try:
        yield from part.facts
    except MissingFile as error:
        if part.volume and part.volume.written_at >= oldest_phase:
            way_out = f"delete the experiments that began before {clock.iso(part.volume.written_at)}"
            raise MissingFile(f"the archive's {error}: put it back, or {way_out}") from error
