"""The updater's work on one open phase: its guardrails first, and then its plan, its ramp or its bandit."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from allocator.core.cells import PhaseId
from allocator.core.errors import Unavailable
from allocator.core.experiment import Change, Experiment, PhaseName
from allocator.core.fields import seconds
from allocator.core.stored import check_understood
from allocator.service import clock
from allocator.service.control import steering
from allocator.service.control.admin import Admin
from allocator.service.control.trouble import Trouble, UpdateFailed, failing_as
from allocator.service.node import Node
from allocator.service.results.evidence import evidence_of, layout_of
from allocator.service.results.weights import WeightHistory, present_weights
from allocator.stats.arrays import Floats
from allocator.stats.health import Health, health
from allocator.stats.sums import Evidence
from allocator.store.redis.catalog import Stored
from allocator.store.redis.notes import Notes, write_notes
from allocator.store.redis.sums import Progress

_REST_PER_COST, _LONGEST_REST_MS = 50, 4_000
# Past either, a look would keep the other experiments waiting.
_COSTLY_CELLS, _COSTLY_SECONDS = 50_000, 0.1
_SILENCE_MS = 2_000
_log = logging.getLogger(__name__)

Result = TypeVar("Result")


class SumsState(NamedTuple):
    version: bytes | None
    progress: Progress
    kept_since: int  # when the log began to keep events


def open_phase_id(experiment: Experiment) -> PhaseId | None:
    name = experiment.open_phase
    return (experiment.generation, experiment.phases[name].id) if name else None


class Watch:
    """Its methods raise only when Redis itself fails. Any other error becomes the experiment's alarm."""

    def __init__(self, node: Node, weights: WeightHistory, key: str, phase: PhaseId, notes: Notes) -> None:
        self._node, self._weights, self._key, self._phase = node, weights, key, phase
        self._notes = self._written = notes
        self._looking, self._settling = Trouble(key, notes.failure), Trouble(key, None)
        self._seen: tuple[str, bytes | None] | None = None  # the experiment's token and the sums' version
        self._cost = 0.0  # of the last look, in CPU seconds
        self._in_thread = False
        self._rest_until = 0  # an experiment that is costly to look at is looked at less often
        self._wake_at = 0  # when time alone calls for another look; never, if 0
        self._bandit_at = 0

    def is_due(self, stored: Stored, sums: SumsState, now: int) -> bool:
        if now < self._rest_until:
            return False
        name = stored.experiment.open_phase
        if name and sums.progress.lacking(stored.experiment, name):
            return True
        return self._seen != (stored.token, sums.version) or 0 < self._wake_at <= now

    def is_costly(self, experiment: Experiment) -> bool:
        cells = experiment.epoch.number * len(experiment.slots) * len(experiment.definition.metrics)
        return cells > _COSTLY_CELLS or self._cost > _COSTLY_SECONDS

    async def settle_weights(self, stored: Stored) -> None:
        await self._attempt(self._settling, self._settle_weights(stored))

    async def look(self, sums: SumsState, in_thread: bool) -> None:
        self._seen, self._cost, self._in_thread = None, 0.0, in_thread
        await self._attempt(self._looking, self._look(sums))
        self._rest_until = clock.now() + min(round(1000 * _REST_PER_COST * self._cost), _LONGEST_REST_MS)

    async def _attempt(self, trouble: Trouble, job: Awaitable[None]) -> None:
        try:
            await job
        except UpdateFailed as failure:
            if isinstance(failure.__cause__, Unavailable):
                await self._node.sums.counter()  # raises if the trouble is all of Redis's
            trouble.failed(failure)
        else:
            trouble.worked()
        await self._write_notes()

    async def _settle_weights(self, stored: Stored) -> None:
        experiment = stored.experiment
        with failing_as("its edited weights cannot take effect"):
            check_understood(experiment)
            (is_backfilled,) = await self._node.ledger.backfilled([experiment.generation])
            if change := steering.settle_weights(experiment, is_backfilled, clock.now()):
                await self._save(stored, change)
                await self._node.snapshot.refresh()

    async def _look(self, sums: SumsState) -> None:
        with failing_as("its guardrails are not watched"):
            counts = await self._node.sums.read(self._phase)
            # Taken after the sums, so that it explains all that is in them.
            stored = self._node.snapshot.stored.get(self._key)
            name = stored.experiment.open_phase if stored else None
            if not stored or not name or open_phase_id(stored.experiment) != self._phase:
                return
            experiment, progress = stored.experiment, sums.progress
            progress.check_counted(experiment, name)
            if not experiment.weights_pending:
                self._settling.worked()
            # Guardrails need no weights, and so do not wait for any that cannot be read.
            weights, weights_failure = await self._read_weights(experiment, name)
            layout = layout_of(experiment, name, counts, sums.kept_since)
            evidence = await self._compute(
                lambda: evidence_of(experiment, name, layout, weights, progress.as_of)
            )
            found = await self._compute(lambda: health(evidence))
            self._note(experiment, found)
            now = clock.now()
            pause = steering.guard(experiment, found, now, lag=now - progress.as_of)
        if pause:
            with failing_as("a guardrail is harmed, but the pause cannot be saved"):
                await self._save(stored, pause)
            return
        if weights_failure:
            raise weights_failure
        with failing_as("its guardrails cannot all be watched"):
            check_understood(experiment)
        # Harm that was seen stays seen, but nothing else is decided on sums that may miss some.
        is_recent = clock.now() - progress.as_of < progress.stale_after_ms
        is_fresh = is_recent and counts.metrics == len(evidence.metrics)
        with failing_as("its guardrails are watched, but it takes no step"):
            if is_fresh and await self._step(stored, evidence, found):
                self._seen = stored.token, sums.version

    async def _read_weights(
        self, experiment: Experiment, name: PhaseName
    ) -> tuple[Floats, UpdateFailed | None]:
        try:
            with failing_as("its guardrails are watched, but its earlier weights cannot be read"):
                return await self._weights.of(experiment, name), None
        except UpdateFailed as failure:
            return present_weights(experiment, name), failure

    async def _step(self, stored: Stored, evidence: Evidence, found: Health) -> bool:
        """Whether nothing is left to do until the experiment or its sums change, or it is time."""
        experiment, now = stored.experiment, clock.now()
        change = steering.close_plan(experiment, evidence, now) or steering.step_ramp(experiment, found, now)
        if change:
            return await self._save(stored, change)
        # A silence grows without changing the sums.
        wake_times = [now + _SILENCE_MS] if found.is_silent else []
        if not evidence.bandit:
            hold_ends_at = experiment.hold_ends_at or now
            self._wake_at = min(wake_times + [hold_ends_at] * (hold_ends_at > now), default=0)
            return True
        every = 1000 * seconds(experiment.definition.bandit.update_every)
        if now >= self._bandit_at + every:
            change = await self._compute(lambda: steering.update_bandit(experiment, evidence, now))
            if change and not await self._save(stored, change):
                return False
            self._bandit_at = now
        self._wake_at = min([self._bandit_at + every, *wake_times])
        return True

    async def _compute(self, work: Callable[[], Result]) -> Result:
        def timed() -> Result:
            began = time.thread_time()
            try:
                return work()
            finally:
                self._cost += time.thread_time() - began

        return await asyncio.to_thread(timed) if self._in_thread else timed()

    async def _save(self, stored: Stored, change: Change) -> bool:
        """False if someone else has saved since."""
        saved = await Admin(self._node).save_automatic(stored, change)
        if saved and change.action:
            _log.warning("%s: %s", self._key, change.detail)
        return bool(saved)

    def _note(self, experiment: Experiment, found: Health) -> None:
        alarms = ["sample_ratio"] * found.srm_alarm + ["guardrail"] * bool(found.harmed)
        alarms += [one.alarm for one in found.troubles]
        causes = [one.cause for one in found.troubles]
        self._notes = Notes(steering.waiting_for(experiment, found), alarms, looked_at=True, troubles=causes)

    async def _write_notes(self) -> None:
        failure = self._looking.told or self._settling.told
        alarms = [alarm for alarm in self._notes.alarms if alarm != "updater_failing"]
        notes = replace(self._notes, alarms=alarms + ["updater_failing"] * bool(failure), failure=failure)
        if notes != self._written:
            await write_notes(self._node.client, self._phase, notes)
            self._written = notes
