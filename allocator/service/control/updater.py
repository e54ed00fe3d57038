"""The updater: the one process, by lease, that changes experiments unasked.

Every write is checked against the version that was read, so a person's pause or step down always stands.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

from allocator.core import editing
from allocator.core.cells import PhaseId
from allocator.core.errors import Refusal, Unavailable
from allocator.core.experiment import Change, Experiment, PhaseName
from allocator.core.fields import seconds
from allocator.service import clock
from allocator.service.control import steering
from allocator.service.control.admin import Admin
from allocator.service.node import Node
from allocator.service.results.evidence import WeightHistory, evidence_of
from allocator.stats.counts import Counts
from allocator.stats.health import health
from allocator.store.redis.catalog import Stored
from allocator.store.redis.notes import Notes, read_notes, write_notes

FORGET_NODE_SECONDS = 15 * 60
_LEASE_SECONDS = 3.0
_LONGEST_REST_MS = 4_000
_TIDY_SECONDS = 5.0
_AT_ONCE = 50
_STALE_MS = 30_000
_log = logging.getLogger(__name__)


@dataclass
class _Watch:
    notes: Notes
    seen: tuple[str, bytes | None] | None = None  # the experiment's token and the sums' version
    rest_until: int = 0  # an experiment that is costly to look at is looked at less often
    wake_at: int = 0  # when time alone calls for another look; never, if 0
    bandit_at: int = 0

    def is_due(self, current: tuple[str, bytes | None], now: int) -> bool:
        if now < self.rest_until:
            return False
        return self.seen != current or 0 < self.wake_at <= now


class Updater:
    def __init__(self, node: Node) -> None:
        self.pace = clock.Pace(busy=0.25, idle=1.0)
        self._node = node
        self._tidied_at = 0.0
        self._admin = Admin(node)
        self._name = secrets.token_hex(6)
        self._weights = WeightHistory(node.catalog)
        self._watches: dict[PhaseId, _Watch] = {}
        self._versions: dict[PhaseId, bytes | None] = {}
        self._versions_of = ""  # the counter's own, when those were read
        self._leading_since: float | None = None

    async def step(self) -> None:
        leading_since, self._leading_since = self._leading_since or time.monotonic(), None
        if not await self._lead():
            self._watches.clear()
            return
        await self._node.snapshot.refresh()
        await self._apply_pending_weights()
        await self.look_at_all()
        await self._node.presence.duties.beat("updater", 1)
        if time.monotonic() > self._tidied_at + _TIDY_SECONDS:
            await self._tidy(time.monotonic() - leading_since)
            self._tidied_at = time.monotonic()
        self._leading_since = leading_since

    async def leave(self) -> None:
        """Hand the lease on at once."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._node.presence.hold("updater", self._name, 0.001)

    async def look_at_all(self) -> None:
        node = self._node
        log, progress = await node.stream.state(), (await node.sums.counter()).progress
        if not progress.version:
            return
        watched = {
            (stored.experiment.generation, stored.experiment.phases[name].id): (stored, name)
            for stored in node.snapshot.stored.values()
            if (name := stored.experiment.open_phase)
        }
        new = [phase for phase in watched if phase not in self._watches]
        self._watches.update(zip(new, map(_Watch, await read_notes(node.client, new)), strict=True))
        self._watches = {phase: self._watches[phase] for phase in watched}
        self._weights.keep_only({generation for generation, _ in watched})

        if progress.version != self._versions_of or watched.keys() != self._versions.keys():
            self._versions = dict(zip(watched, await node.sums.versions(list(watched)), strict=True))
            self._versions_of = progress.version
        now = clock.now()
        due = [
            phase
            for phase, watch in self._watches.items()
            if watch.is_due((watched[phase][0].token, self._versions[phase]), now)
        ]
        for start in range(0, len(due), _AT_ONCE):
            self.pace.note_work()
            some = due[start : start + _AT_ONCE]
            before = [self._watches[phase].notes for phase in some]
            for phase in some:
                (stored, name), watch = watched[phase], self._watches[phase]
                counts = await node.sums.read(phase)
                is_done = await self._look(stored, name, watch, counts, log.upgraded_at, progress.as_of)
                watch.seen = (stored.token, self._versions[phase]) if is_done else None
            after = {phase: self._watches[phase].notes for phase in some}
            await write_notes(
                node.client, {p: after[p] for p, old in zip(some, before, strict=True) if after[p] != old}
            )
            await self._lead()

    async def _look(
        self, stored: Stored, name: PhaseName, watch: _Watch, counts: Counts, kept_since: int, as_of: int
    ) -> bool:
        """Whether nothing is left to do until the experiment or its sums change."""
        experiment = stored.experiment
        weights = await self._weights.of(experiment, name)
        began, now = time.process_time(), clock.now()
        # Harm that was seen stays seen, but nothing else is decided on sums that may miss some.
        is_fresh = now - as_of < _STALE_MS and counts.metrics == len(experiment.definition.metrics)
        every = 1000 * seconds(experiment.definition.bandit.update_every)
        try:
            evidence = evidence_of(experiment, name, counts, weights, kept_since, as_of)
            found = health(evidence)
            change = steering.guard(experiment, found, now)
            if is_fresh and not change:
                change = steering.close_plan(experiment, evidence, now)
                change = change or steering.step_ramp(experiment, found, now)
                if evidence.bandit and not change and now >= watch.bandit_at + every:
                    change, watch.bandit_at = steering.update_bandit(experiment, evidence, now), now
        except Exception:
            # One experiment's trouble must not blind the guardrails of the rest.
            _log.exception("Cannot update %s.", experiment.key)
            watch.rest_until = now + _LONGEST_REST_MS
            return False
        watch.notes = Notes(
            waiting_for=steering.waiting_for(experiment, found),
            alarms=["sample_ratio"] * found.srm_alarm + ["guardrail"] * bool(found.harmed),
            looked_at=True,
        )
        hold_ends_at = experiment.hold_ends_at or now
        if evidence.bandit:
            watch.wake_at = watch.bandit_at + every
        else:
            watch.wake_at = hold_ends_at if hold_ends_at > now else 0
        watch.rest_until = now + min(round(50_000 * (time.process_time() - began)), _LONGEST_REST_MS)
        is_saved = change is None or await self._save(stored, change)
        return is_saved and is_fresh

    async def _apply_pending_weights(self) -> None:
        """The second step of a first weight edit, once the counter has put everyone in the ledger."""
        node = self._node
        pending = [stored for stored in node.snapshot.stored.values() if stored.experiment.weights_pending]
        if pending:
            self.pace.note_work()
        ready = await node.ledger.backfilled([stored.experiment.generation for stored in pending])
        for stored in compress(pending, ready):
            await self._save(stored, _weights_applied(stored.experiment))
        if any(ready):
            await node.snapshot.refresh()

    async def _save(self, stored: Stored, change: Change) -> bool:
        try:
            saved = await self._admin.save_automatic(stored, change)
        except Unavailable:
            raise
        except Refusal as refusal:
            _log.error("Cannot update %s: %s", stored.experiment.key, refusal.detail)
            return False
        if saved and change.action:
            _log.warning("%s: %s", stored.experiment.key, change.detail)
        return bool(saved)

    async def _lead(self) -> bool:
        return await self._node.presence.hold("updater", self._name, _LEASE_SECONDS)

    async def _tidy(self, led_for: float) -> None:
        presence = self._node.presence
        for name, member in (await presence.followers.members()).items():
            if member.silence > 60:
                await presence.followers.remove(name)
        # Silence counts only while Redis could have heard it: after an outage every node seems long gone.
        for name, member in (await presence.nodes.members()).items():
            if min(member.silence, led_for) > FORGET_NODE_SECONDS:
                _log.error("Node %s has been silent too long: no longer waiting for its journal.", name)
                await presence.nodes.remove(name)
        await self._node.catalog.sweep_deleted(clock.now() - 10_000)


def _weights_applied(experiment: Experiment) -> Change:
    applied = editing.apply_weights(experiment, clock.now())
    return Change(applied, "weights", f"The edited weights took effect, in epoch {applied.epoch.number}.")
