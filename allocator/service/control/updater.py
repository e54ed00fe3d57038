"""The updater: the one process, by lease, that changes experiments unasked.

Every write is checked against the version that was read, so a person's pause or step down always stands.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass

from allocator.core import editing
from allocator.core.errors import Refusal, Unavailable
from allocator.core.experiment import Change, Experiment, PhaseName
from allocator.core.fields import seconds
from allocator.service import clock
from allocator.service.control import steering
from allocator.service.control.admin import Admin
from allocator.service.node import Node
from allocator.service.results.evidence import WeightHistory, evidence_of, extended, thinned
from allocator.stats.health import health
from allocator.store.redis.catalog import Stored
from allocator.store.redis.counts import Counts, read_counts, read_stamps
from allocator.store.redis.notes import Notes, read_notes, write_notes

FORGET_NODE_SECONDS = 15 * 60
_LEASE_SECONDS = 3.0
_LONGEST_REST_MS = 4_000
_AT_ONCE = 50
_log = logging.getLogger(__name__)

PhaseId = tuple[str, int]


@dataclass
class _Watch:
    notes: Notes
    seen: tuple[str, int] = ("", -1)  # the experiment's token and the sums' stamp
    rest_until: int = 0  # an experiment that is costly to look at is looked at less often
    wake_at: int = 0  # when time alone calls for another look; never, if 0
    bandit_at: int = 0


class Updater:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._admin = Admin(node)
        self._name = secrets.token_hex(6)
        self._weights = WeightHistory(node.catalog)
        self._watches: dict[PhaseId, _Watch] = {}
        self._pending_obeyed_at: dict[str, int] = {}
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
        await self._tidy(time.monotonic() - leading_since)
        self._leading_since = leading_since

    async def leave(self) -> None:
        """Hand the lease on at once."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._node.presence.hold("updater", self._name, 0.001)

    async def look_at_all(self) -> None:
        node = self._node
        watched = {
            (stored.experiment.generation, stored.experiment.phases[name].id): (stored, name)
            for stored in node.snapshot.stored.values()
            if (name := stored.experiment.open_phase)
        }
        new = [phase for phase in watched if phase not in self._watches]
        self._watches.update(zip(new, map(_Watch, await read_notes(node.client, new)), strict=True))
        self._watches = {phase: self._watches[phase] for phase in watched}
        self._weights.keep_only({generation for generation, _ in watched})

        stamps, now = await read_stamps(node.client, list(watched)), clock.now()
        due = [
            phase
            for (phase, watch), stamp in zip(self._watches.items(), stamps, strict=True)
            if now >= watch.rest_until
            and (watch.seen != (watched[phase][0].token, stamp) or 0 < watch.wake_at <= now)
        ]
        for start in range(0, len(due), _AT_ONCE):
            some = due[start : start + _AT_ONCE]
            before = [self._watches[phase].notes for phase in some]
            counts = await read_counts(node.client, some)
            await asyncio.gather(
                *(
                    self._look(*watched[phase], self._watches[phase], one)
                    for phase, one in zip(some, counts, strict=True)
                )
            )
            after = {phase: self._watches[phase].notes for phase in some}
            await write_notes(
                node.client, {p: after[p] for p, old in zip(some, before, strict=True) if after[p] != old}
            )
            await self._lead()

    async def _look(self, stored: Stored, name: PhaseName, watch: _Watch, counts: Counts) -> None:
        experiment = stored.experiment
        weights = await self._weights.of(experiment, name)
        began, now = time.process_time(), clock.now()
        try:
            evidence = evidence_of(experiment, name, counts, weights, watch.notes.timeline, now)
            found = health(evidence)
            change = (
                steering.guard(experiment, found, now)
                or steering.close_plan(experiment, evidence, now)
                or steering.step_ramp(experiment, found, now)
            )
            every = 1000 * seconds(experiment.definition.bandit.update_every)
            if evidence.bandit and not change and now >= watch.bandit_at + every:
                change, watch.bandit_at = steering.update_bandit(experiment, evidence, now), now
        except Exception:
            # One experiment's trouble must not blind the guardrails of the rest.
            _log.exception("Cannot update %s.", experiment.key)
            watch.rest_until = now + _LONGEST_REST_MS
            return
        watch.notes = Notes(
            timeline=thinned(extended(watch.notes.timeline, evidence.cells.users.sum(axis=0), now), now),
            waiting_for=steering.waiting_for(experiment, found),
            alarms=["sample_ratio"] * found.srm_alarm + ["guardrail"] * bool(found.harmed),
        )
        hold_ends_at = experiment.hold_ends_at or now
        watch.wake_at = watch.bandit_at + every if evidence.bandit else hold_ends_at * (hold_ends_at > now)
        watch.rest_until = now + min(round(50_000 * (time.process_time() - began)), _LONGEST_REST_MS)
        watch.seen = ("", -1)
        if change is None or await self._save(stored, change):
            watch.seen = (stored.token, counts.stamp)

    async def _apply_pending_weights(self) -> None:
        """The second step of a first weight edit: once every worker consults the ledger, and all that they
        answered before is in it."""
        node = self._node
        pending = [stored for stored in node.snapshot.stored.values() if stored.experiment.weights_pending]
        known = self._pending_obeyed_at
        self._pending_obeyed_at = {
            g: known[g] for one in pending if (g := one.experiment.generation) in known
        }
        if not pending:
            return
        if await node.obeyed(node.snapshot.revision):
            for stored in pending:
                self._pending_obeyed_at.setdefault(stored.experiment.generation, clock.now())
        drained = min((member.value for member in (await node.presence.nodes.members()).values()), default=0)
        for stored in pending:
            # The second's margin is for clocks that differ, and for a worker that was just reconnecting.
            if drained > self._pending_obeyed_at.get(stored.experiment.generation, drained) + 1_000:
                await self._save(stored, _weights_applied(stored.experiment))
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
