"""Draining this node's journals into the log and the ledger, whether their writers are alive or dead."""

import logging
import math
import shutil
import time
from collections.abc import Iterator

import msgspec
import numpy as np

from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.service.recovery.recollection import Recollection
from allocator.service.recovery.reinstate import Occasion, reinstate
from allocator.service.recovery.shards import mind_shards
from allocator.store.batches import NO_ROWS, Answers, Changes, Events, Kind
from allocator.store.disk.following import Place
from allocator.store.disk.journal import HEADER
from allocator.store.disk.meters import read_gauges
from allocator.store.disk.segments import Segment, list_segments, read_stretch
from allocator.store.formats import upgrading
from allocator.store.redis.ledger import NO_CELL, Enrolments
from allocator.store.redis.stream import LogState, Tallies

_MOST_LAG_MS = 800
_PAUSE_SECONDS = 0.0005
_SPARE_DISK_BYTES = 256 << 20
_log = logging.getLogger(__name__)


def _keeping_ledgers(experiments: list[Experiment]) -> dict[str, bool]:
    return {experiment.generation: experiment.keeps_ledger for experiment in experiments}


class Drainer:
    def __init__(self, node: Node) -> None:
        self.pace = clock.Pace(busy=0.1, idle=0.5)
        self._node = node
        self._name = node.data.node_id()
        self._offsets: dict[str, int] = {}
        self._drained: dict[str, int] = {}  # the log's last batch, when each was first seen drained
        self._ledger_version = ""  # the batches were numbered afresh, if that has changed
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
        offsets = dict(zip(names, await self._node.stream.offsets(names), strict=True))
        self._notice_rollback(segments, offsets)
        self._offsets = offsets
        behind = [one for one in segments if offsets[one.name] < one.size]
        if behind or not self._drained_until:
            # Whether an answer belongs in the ledger must not be judged by a snapshot from before an outage.
            await self._node.snapshot.refresh()
            # An upgrade reads the ledger, which must not change meanwhile.
            if not (await self._node.stream.state()).is_open:
                raise upgrading()
        for segment in sorted(behind, key=lambda one: not one.holds_changes):
            await self._drain(segment)
        if behind and any(self._node.snapshot.view(_keeping_ledgers).values()):
            await mind_shards(self._node)
        if not held:
            self._drained_until = began
        await self._beat()
        self._measure(segments)
        drained = [one for one in segments if one.finished and self._offsets[one.name] >= one.size]
        if drained:
            await self._delete(drained, sum(one.size for one in segments), await self._node.stream.state())

    async def leave(self) -> None:
        """Drain what is left. Once nothing more can come, the other nodes need not wait for this one."""
        self._node.changes.seal()
        await self.step()
        if all(segment.finished for segment in list_segments(self._node.data.journal)):
            await self.step()
            await self._node.presence.nodes.remove(self._name)

    def _notice_rollback(self, segments: list[Segment], offsets: dict[str, int]) -> None:
        def is_lost(segment: Segment) -> bool:
            if segment.name in self._offsets:
                return offsets[segment.name] < self._offsets[segment.name]
            return segment.holds_events and max(offsets[segment.name], len(HEADER)) < segment.size

        if any(map(is_lost, segments)):
            _log.error("Redis has lost recent writes: they come back from the journal.")
            self._node.meter.count("rollbacks")

    async def _drain(self, segment: Segment) -> None:
        while (start := self._offsets[segment.name]) < segment.size:
            self._drained.pop(segment.name, None)
            if time.monotonic() - self._beaten_at > 0.5:
                await self._beat()
            stretch = read_stretch(segment, start)
            if not stretch.frames and not segment.finished:
                return
            self.pace.note_work()
            place = Place(segment.name, start, stretch.end)
            if segment.holds_events:
                self._offsets[segment.name] = await self._append_events(place, stretch.frames)
            elif segment.holds_changes:
                self._offsets[segment.name] = await self._append_changes(place, stretch.frames)
            else:
                self._offsets[segment.name] = await self._append_answers(place, segment, stretch.frames)
            self._give_way()
            if stretch.damaged:
                _log.warning(
                    "Passed over %d torn or damaged records in %s.", stretch.damaged, segment.path.name
                )
                self._node.meter.count("journal_damaged_records", by=stretch.damaged)

    async def _append_answers(self, place: Place, segment: Segment, frames: list[bytes]) -> int:
        node = self._node
        batches: list[tuple[Kind, bytes]] = []
        if frames:
            answers = Answers.of(segment.writer, frames)
            self._give_way()
            # Enrolling twice changes nothing, so it comes before the step that moves the offset.
            await node.ledger.enrol(list(_enrolments(answers, node.snapshot.view(_keeping_ledgers))))
            batches.append(("assignments", msgspec.msgpack.encode(answers)))
        limit = node.settings.stream_limit
        return await self._append(place, batches, limit, Tallies())

    async def _append_events(self, place: Place, frames: list[bytes]) -> int:
        tallies = Tallies(sum(len(msgspec.msgpack.decode(frame, type=Events).events) for frame in frames))
        batches: list[tuple[Kind, bytes]] = [("events", frame) for frame in frames]
        return await self._append(place, batches, self._node.settings.events_limit, tallies)

    async def _append_changes(self, place: Place, frames: list[bytes]) -> int:
        node, recollection = self._node, Recollection()
        saves = [msgspec.msgpack.decode(frame, type=Changes) for frame in frames]
        saves = [changes for changes in saves if changes.store == node.client.store]
        for changes in saves:
            recollection.add_changes(changes)
        await reinstate(node.client, recollection, Occasion())
        await node.snapshot.refresh()
        batches = [batch for changes in saves for batch in changes.batches]
        return await self._append(place, batches, node.settings.events_limit, Tallies())

    async def _append(
        self, place: Place, batches: list[tuple[Kind, bytes]], limit: int, tallies: Tallies
    ) -> int:
        """A stretch with no facts is logged too, so that the archive learns of the offset."""
        appended = await self._node.stream.append(
            place, batches or [("definitions", NO_ROWS)], limit, tallies
        )
        return appended.unless_full()

    def _answers_held(self) -> bool:
        """Whether a worker has answers in memory that it could not write."""
        return bool(read_gauges(self._node.data.run).get(("journal_held_answers",)))

    def _give_way(self) -> None:
        """Leave Redis and this core to the workers for a moment, unless the journals are getting away."""
        if clock.now() - self._drained_until < _MOST_LAG_MS:
            time.sleep(_PAUSE_SECONDS)  # shorter than the event loop's timers can be

    async def _beat(self) -> None:
        await self._node.presence.nodes.beat(self._name, self._drained_until)
        self._beaten_at = time.monotonic()

    def _measure(self, segments: list[Segment]) -> None:
        backlog = sum(
            max(segment.size - self._offsets.get(segment.name, 0), 0)
            for segment in segments
            if segment.finished or not segment.follows_redis
        )
        self._node.meter.gauges["journal_backlog_bytes",] = backlog

    async def _delete(self, drained: list[Segment], journal_bytes: int, log: LogState) -> None:
        """Those that have been archived, and others too, oldest first, if room is short."""
        excess = journal_bytes - self._node.settings.journal_limit // 4
        short_of_disk = shutil.disk_usage(self._node.data.journal).free < _SPARE_DISK_BYTES
        if any(log.archived >= batch for batch in self._drained.values()):
            await self._node.snapshot.refresh()
        if self._ledger_version != self._node.snapshot.ledger_version:
            self._ledger_version, self._drained = self._node.snapshot.ledger_version, {}
        for segment in sorted(drained, key=lambda one: self._drained.get(one.name, log.last)):
            is_safe = log.archived >= self._drained.get(segment.name, math.inf)
            self._drained.setdefault(segment.name, log.last)
            if is_safe or short_of_disk or excess > 0:
                segment.path.unlink()
                excess -= segment.size
                del self._drained[segment.name]
                await self._node.stream.forget(segment.name)


def _enrolments(answers: Answers, keeps_ledger: dict[str, bool]) -> Iterator[Enrolments]:
    """A deleted experiment's answers still go to the log, but must not bring its keys back."""
    books = [
        entry.book if entry.phase == "live" and keeps_ledger.get(entry.generation) else None
        for entry in answers.entries
    ]
    if not any(books):
        return
    places, digests, times = answers.places(), answers.digests(), answers.times()
    cells = np.array([entry.cell or NO_CELL for entry in answers.entries], "V5")[places]
    for book in set(filter(None, books)):
        mine = np.array([one == book for one in books])[places]
        yield Enrolments(book, digests[mine], times[mine], cells[mine])
