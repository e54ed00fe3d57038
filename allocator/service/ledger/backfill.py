"""Giving the ledger the users that it lacks, from the log.

A backfill adds those whom a split or a ramp enrolled before its first weight edit. A refill adds those that
Redis has lost.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.ledger.enrolments import COLUMNS, FirstEnrolments
from allocator.service.log.archive_check import checked_archive
from allocator.service.log.reader import LogReader, Part
from allocator.service.node import ALIVE_SECONDS, Node, alive, alongside, holding
from allocator.service.recovery.reconciler import enter_absent_nodes
from allocator.store.archive.files import MissingFile
from allocator.store.archive.records import Records
from allocator.store.redis.jobs import Job, note_job
from allocator.store.redis.ledger import LEASE, LEASE_SECONDS
from allocator.store.redis.stream import Volume

# For clocks that differ, and for a worker that was just reconnecting.
_MARGIN_MS = 1_000
_RETRY_SECONDS = 5.0
_ROWS_AT_ONCE = 1_000_000


def consulting_ledger(experiments: list[Experiment]) -> list[Experiment]:
    return [one for one in experiments if one.keeps_ledger and one.state != "stopped"]


async def being_refilled(node: Node) -> list[str]:
    """The experiments' keys."""
    called = await node.ledger.refills()
    return sorted(one.key for one in node.snapshot.view(consulting_ledger) if one.generation in called)


class Backfiller:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._records = Records(node.settings.archive_uri)
        self._obeyed_at: dict[str, int] = {}  # since when every worker has consulted the ledger
        self._called_at: dict[str, int] = {}  # when each refill was first seen, by its token
        self._percent = 0
        self._retry_at = 0.0

    async def step(self) -> None:
        node = self._node
        experiments, revision = node.snapshot.view(consulting_ledger), node.snapshot.revision
        if not experiments or time.monotonic() < self._retry_at:
            return
        refills = await self._due_refills(experiments)
        edited = [one for one in experiments if one.needs_backfill]
        done = await node.ledger.backfilled([one.generation for one in edited])
        waiting = [one for one, is_done in zip(edited, done, strict=True) if not is_done]
        backfills = await self._due_backfills(waiting, revision)
        wanted = [one for one in experiments if one.generation in refills or one.generation in backfills]
        if not wanted or not (await node.stream.state()).is_open:
            return
        async with holding(node, LEASE, node.data.node_id(), LEASE_SECONDS) as is_mine:
            if is_mine:
                await self._work(wanted, refills, backfills)

    async def _due_refills(self, experiments: list[Experiment]) -> dict[str, str]:
        """Once the nodes have had time to come back, and those that have are drained. A dead one is not
        waited for, since meanwhile no new user is enrolled."""
        called, now = await self._node.ledger.refills(), clock.now()
        refills = {one.generation: called[one.generation] for one in experiments if one.generation in called}
        self._called_at = {token: self._called_at.get(token, now) for token in refills.values()}
        if not refills:
            return {}
        nodes = alive(await self._node.presence.nodes.members())
        return_ms = 1000 * ALIVE_SECONDS if self._node.settings.redis_url else 0
        drained_until = min([now - return_ms, *(member.value for member in nodes)])
        return {name: token for name, token in refills.items() if self._called_at[token] < drained_until}

    async def _due_backfills(self, waiting: list[Experiment], revision: int) -> set[str]:
        """Once all that was answered without the ledger is in the log, on every node, silent or not."""
        node = self._node
        pending = [one.generation for one in waiting if one.weights_pending]
        self._obeyed_at = {name: at for name, at in self._obeyed_at.items() if name in pending}
        due = {one.generation for one in waiting if not one.weights_pending}
        if not pending:
            return due
        if await node.obeyed(revision):
            self._obeyed_at = dict.fromkeys(pending, clock.now()) | self._obeyed_at
        if node.settings.redis_url and not (await node.stream.state()).is_read_only:
            await enter_absent_nodes(node, self._records)
        logged_until = min(
            (member.value for member in (await node.presence.nodes.members()).values()), default=0
        )
        return due | {name for name, at in self._obeyed_at.items() if logged_until > at + _MARGIN_MS}

    async def _work(
        self, experiments: list[Experiment], refills: Mapping[str, str], backfills: set[str]
    ) -> None:
        node, self._percent = self._node, 0
        try:
            async with alongside(clock.repeat("Showing the ledger's progress", self._show_progress, 1)):
                lacking = await self._fill([one for one in experiments if one.started])
        except (OSError, Unavailable) as error:
            await note_job(node.client, LEASE, Job(failure=str(error).rstrip(".")))
            raise
        for generation in backfills - lacking.keys():
            await node.ledger.note_backfilled(generation)
        for generation in refills.keys() - lacking.keys():
            await node.ledger.note_refilled(generation, refills[generation])
        failure = None
        if lacking:
            keys = ", ".join(one.key for one in experiments if one.generation in lacking)
            failure = f"the archive's {min(lacking.values())}: put it back, or stop {keys}"
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        await note_job(node.client, LEASE, Job(failure=failure))

    async def _fill(self, experiments: Sequence[Experiment]) -> dict[str, str]:
        """Returns, by generation, a missing file that it needs. The others are not held up by those."""
        node, found, lacking = self._node, FirstEnrolments(experiments), dict[str, str]()
        log, reader = await node.stream.state(), LogReader(node, COLUMNS)
        if log.archived:
            await checked_archive(node, self._records)
        async for part in reader.parts(0, log.last if experiments else 0):
            if needing := [one.generation for one in experiments if _may_enrol(part.volume, one)]:
                try:
                    await asyncio.to_thread(_read, part, found)
                except MissingFile as error:
                    lacking |= dict.fromkeys(needing, str(error))
            if found.rows >= _ROWS_AT_ONCE or part.last == log.last:
                await node.ledger.enrol(await asyncio.to_thread(found.take, clock.now()))
                self._percent = 100 * part.last // log.last
        return lacking

    async def _show_progress(self) -> None:
        await note_job(self._node.client, LEASE, Job(self._percent))


def _may_enrol(volume: Volume | None, experiment: Experiment) -> bool:
    """A volume in format 1, whose time is 0, has no cells: an upgrade has carried those."""
    if volume is None:
        return True
    if volume.written_at < experiment.phases["live"].opened_at - _MARGIN_MS:
        return False
    return "carried" in volume.kinds or volume.may_have_answers_of(experiment.generation)


def _read(part: Part, found: FirstEnrolments) -> None:
    for kind, table in part.facts:
        found.add(kind, table)
