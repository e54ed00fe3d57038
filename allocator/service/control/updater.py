"""The updater: the one process, by lease, that changes experiments unasked.

Every write is checked against the version that was read, so a person's pause or step down always stands.
"""

import asyncio
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress

from allocator.core.cells import PhaseId
from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.control.silence import forget_silent_nodes
from allocator.service.control.watch import SumsState, Watch, open_phase_id
from allocator.service.node import Node
from allocator.service.results.weights import WeightHistory
from allocator.store.redis.catalog import Stored
from allocator.store.redis.notes import Notes, read_notes

_LEASE_SECONDS = 3.0
_RENEW_SECONDS = 0.5
_TIDY_SECONDS = 5.0


class Updater:
    def __init__(self, node: Node) -> None:
        self.pace = clock.Pace(busy=0.25, idle=1.0)
        self._node = node
        self._name = secrets.token_hex(6)
        self._renewed_at = 0.0
        self._tidied_at = 0.0
        self._weights = WeightHistory(node.catalog)
        self._watches: dict[PhaseId, Watch] = {}
        self._versions: dict[PhaseId, bytes | None] = {}
        self._versions_of = ""  # the counter's own, when those were read
        self._costly_looks: dict[PhaseId, asyncio.Task[None]] = {}
        self._costly_turn = asyncio.Lock()  # one at a time, so that their memory does not add up

    async def step(self) -> None:
        if not await self._lead():
            return
        await self._node.snapshot.refresh()
        await self.look_at_all()
        await self._node.presence.duties.beat("updater", 1)
        if time.monotonic() > self._tidied_at + _TIDY_SECONDS:
            await self._tidy()
            self._tidied_at = time.monotonic()

    async def leave(self) -> None:
        """Hand the lease on at once."""
        self._stand_down()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._node.presence.hold("updater", self._name, 0.001)

    async def look_at_all(self) -> None:
        """Costly looks are only begun: they go on beside the passes."""
        node = self._node
        self._renewed_at = time.monotonic()
        watched = {
            phase: stored
            for stored in node.snapshot.stored.values()
            if (phase := open_phase_id(stored.experiment))
        }
        await self._watch_only(watched)
        await self._settle_weights(watched)
        self._collect_costly_looks()
        log, progress = await node.stream.state(), (await node.sums.counter()).progress
        if not progress.version:
            return
        await self._read_versions(list(watched), progress.version)
        for phase, stored in watched.items():
            watch, sums = (
                self._watches[phase],
                SumsState(self._versions[phase], progress, log.upgraded_at),
            )
            if phase in self._costly_looks or not watch.is_due(stored, sums, clock.now()):
                continue
            self.pace.note_work()
            if watch.is_costly(stored.experiment):
                self._costly_looks[phase] = asyncio.create_task(self._look_in_turn(watch, sums))
                continue
            await watch.look(sums, in_thread=False)
            if time.monotonic() > self._renewed_at + _RENEW_SECONDS and not await self._lead():
                return

    async def _watch_only(self, watched: Mapping[PhaseId, Stored]) -> None:
        new = [phase for phase in watched if phase not in self._watches]
        try:
            notes = await read_notes(self._node.client, new)
        except Unavailable:
            await self._node.sums.counter()  # raises unless the trouble is with one experiment's key
            notes = [Notes()] * len(new)
        for phase, last in zip(new, notes, strict=True):
            self._watches[phase] = Watch(
                self._node, self._weights, watched[phase].experiment.key, phase, last
            )
        self._watches = {phase: self._watches[phase] for phase in watched}
        self._weights.keep_only({generation for generation, _ in watched})

    async def _settle_weights(self, watched: Mapping[PhaseId, Stored]) -> None:
        """Together, for each asks every shard, and one of those may hang."""
        pending = {phase: stored for phase, stored in watched.items() if stored.experiment.weights_pending}
        if pending:
            self.pace.note_work()
        await asyncio.gather(*(self._watches[phase].settle_weights(one) for phase, one in pending.items()))

    async def _read_versions(self, phases: list[PhaseId], counters_version: str) -> None:
        if counters_version == self._versions_of and self._versions.keys() == set(phases):
            return
        try:
            versions = await self._node.sums.versions(phases)
        except Unavailable:
            # One experiment's key can fail the call. All are then looked at, and each fails or not by itself.
            versions = [counters_version.encode()] * len(phases)
        self._versions, self._versions_of = dict(zip(phases, versions, strict=True)), counters_version

    async def _look_in_turn(self, watch: Watch, sums: SumsState) -> None:
        # An outage is the pass's to report, and leaves the look due.
        with suppress(Unavailable):
            async with self._costly_turn:
                await watch.look(sums, in_thread=True)

    def _collect_costly_looks(self) -> None:
        for phase in [phase for phase, look in self._costly_looks.items() if look.done()]:
            self._costly_looks.pop(phase).result()

    async def _lead(self) -> bool:
        if not await self._node.presence.hold("updater", self._name, _LEASE_SECONDS):
            self._stand_down()
            return False
        self._renewed_at = time.monotonic()
        await forget_silent_nodes(self._node.presence)
        return True

    def _stand_down(self) -> None:
        for look in self._costly_looks.values():
            look.cancel()
        self._costly_looks, self._watches = {}, {}

    async def _tidy(self) -> None:
        followers = self._node.presence.followers
        for name, member in (await followers.members()).items():
            if member.silence > 60:
                await followers.remove(name)
        await self._node.catalog.sweep_deleted(clock.now() - 10_000)
