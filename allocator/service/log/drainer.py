"""Draining this node's journals into the ledger and the log, whether their writers are alive or dead."""

import logging
import shutil
import time

from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.store.batches import Answers
from allocator.store.disk.meters import read_gauges
from allocator.store.disk.segments import Segment, list_segments, read_stretch
from allocator.store.redis.recent import Recent

# A failover can take back what Redis acknowledged. A drained segment stays this long, to be drained again.
_KEPT_SECONDS = 60
_MOST_LAG_MS = 800
_PAUSE_SECONDS = 0.0005
_SPARE_DISK_BYTES = 256 << 20
_log = logging.getLogger(__name__)


def _generations(experiments: list[Experiment]) -> frozenset[str]:
    return frozenset(experiment.generation for experiment in experiments)


class Drainer:
    def __init__(self, node: Node) -> None:
        self.recent = Recent()
        self._node = node
        self._name = node.data.node_id()
        self._offsets: dict[str, int] = {}
        self._drained_at: dict[str, float] = {}
        self._drained_until = 0
        self._beaten_at = 0.0
        node.ledger.between_calls = self._give_way

    async def step(self) -> None:
        began = clock.now()
        held = self._answers_held()
        segments = list_segments(self._node.data.journal)
        self._measure(segments)
        self._node.snapshot.check_ready()
        # Redis is asked every time, for after a failover it may hold less than it did.
        names = [segment.name for segment in segments]
        self._offsets = dict(zip(names, await self._node.stream.offsets(names), strict=True))
        for segment in segments:
            await self._drain(segment)
        if not held:
            self._drained_until = began
        await self._beat()
        self._measure(segments)
        await self._delete_drained(segments)

    async def leave(self) -> None:
        """Drain what is left. Once nothing more can come, the other nodes need not wait for this one."""
        await self.step()
        if all(segment.finished for segment in list_segments(self._node.data.journal)):
            await self.step()
            await self._node.presence.nodes.remove(self._name)

    async def _drain(self, segment: Segment) -> None:
        node = self._node
        while (start := self._offsets[segment.name]) < segment.size:
            self._drained_at.pop(segment.name, None)
            if time.monotonic() - self._beaten_at > 0.5:
                await self._beat()
            stretch = read_stretch(segment, start)
            if stretch.end == start:
                return
            batch, digests = Answers.of(segment.writer, stretch.frames)
            self._give_way()
            if not {entry.generation for entry in batch.entries} <= node.snapshot.view(_generations):
                await node.snapshot.refresh()
            # A deleted experiment's answers still go to the log, but must not bring its keys back.
            existing = node.snapshot.view(_generations)
            jobs = [
                (entry, rows) for entry, rows in batch.enrolments(digests) if entry.generation in existing
            ]
            # Enrolling twice changes nothing, so it comes before the step that moves the offset.
            await node.ledger.enrol((entry, rows) for entry, rows in jobs if not entry.per_request)
            draws = [(entry, len(rows)) for entry, rows in jobs if entry.per_request]
            self._offsets[segment.name], number = await node.stream.append(
                segment.name, range(start, stretch.end), batch, draws, node.settings.stream_limit
            )
            if number:
                self.recent.add(number, digests)
            self._give_way()
            if stretch.damaged:
                _log.warning(
                    "Passed over %d torn or damaged records in %s.", stretch.damaged, segment.path.name
                )
                node.meter.count("journal_damaged_records", by=stretch.damaged)

    def _answers_held(self) -> bool:
        """Whether a worker has answers in memory that it could not write, whose users' events must wait."""
        return bool(read_gauges(self._node.data.run).get(("journal_held_answers",)))

    def _give_way(self) -> None:
        """Leave Redis and this core to the workers for a moment, unless the journals are getting away."""
        if clock.now() - self._drained_until < _MOST_LAG_MS:
            time.sleep(_PAUSE_SECONDS)  # shorter than the event loop's timers can be

    async def _beat(self) -> None:
        await self._node.presence.nodes.beat(self._name, self._drained_until)
        self._beaten_at = time.monotonic()

    def _measure(self, segments: list[Segment]) -> None:
        backlog = sum(max(segment.size - self._offsets.get(segment.name, 0), 0) for segment in segments)
        self._node.meter.gauges["journal_backlog_bytes",] = backlog

    async def _delete_drained(self, segments: list[Segment]) -> None:
        drained = [one for one in segments if one.finished and self._offsets[one.name] >= one.size]
        if not drained:
            return
        now, excess = (
            time.monotonic(),
            sum(one.size for one in segments) - self._node.settings.journal_limit // 4,
        )
        short_of_disk = shutil.disk_usage(self._node.data.journal).free < _SPARE_DISK_BYTES
        for segment in sorted(drained, key=lambda one: self._drained_at.setdefault(one.name, now)):
            if short_of_disk or excess > 0 or now - self._drained_at[segment.name] > _KEPT_SECONDS:
                segment.path.unlink()
                excess -= segment.size
                del self._drained_at[segment.name]
                await self._node.stream.forget(segment.name)
