"""Putting back into Redis the definitions, deletions, history and epochs that it has lost.

Nothing goes backwards here, so any number of processes may do it at once, in any order, from what each knows.
"""

import logging
from collections.abc import Collection
from typing import NamedTuple

from allocator.core import lifecycle
from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.recovery.recollection import Recalled, Recollection, is_deleted
from allocator.store.redis.catalog import Catalog, HistoryEntry, Stored
from allocator.store.redis.client import Client
from allocator.store.redis.ledger import Ledger

_TRIES = 10
_log = logging.getLogger(__name__)


class Occasion(NamedTuple):
    """For the history."""

    action: str = "recover"
    by: str = "allocator"
    note: str = ""
    revives: Collection[str] = ()  # generations that come back, stopped, even if they were deleted

    def entry(self, experiment: Experiment, detail: str) -> HistoryEntry:
        return {
            "time": clock.iso(clock.now()),
            "by": self.by,
            "action": self.action,
            "detail": detail,
            "note": self.note or None,
            "version": experiment.version,
            "state": experiment.state,
            "epoch": experiment.epoch.number,
            "percent": experiment.percent,
        }


class _Overtaken(Exception):
    """Another process saved the experiment meanwhile."""


async def reinstate(client: Client, recollection: Recollection, occasion: Occasion) -> int:
    """Returns how many definitions were put back."""
    work = _Reinstatement(client, occasion)
    for _ in range(_TRIES):
        try:
            await work.run(recollection)
        except _Overtaken:
            continue
        return work.put_back
    raise Unavailable("The experiments are being changed by too many at once: retry.", "contended")


class _Reinstatement:
    def __init__(self, client: Client, occasion: Occasion) -> None:
        self.put_back = 0
        self._catalog, self._ledger, self._occasion = Catalog(client), Ledger(client), occasion
        self._held: dict[str, Stored] = {}  # by key

    async def run(self, recollection: Recollection) -> None:
        recalled = recollection.generations
        listed = list((await self._catalog.listing()).tokens)
        self._held = {stored.experiment.key: stored for stored in await self._catalog.read(listed, known={})}
        held = {stored.experiment.generation: stored.experiment for stored in self._held.values()}
        unreadable = set(listed) - self._held.keys()  # a newer release's
        noted = await self._catalog.deletions(recalled)
        await self._catalog.note_deletions(
            {name: one.deleted_at for name, one in recalled.items() if one.deleted_at > noted.get(name, 0)}
        )
        for generation, one in recalled.items():
            experiment = one.latest(held.get(generation))
            deleted_at = max(one.deleted_at, noted.get(generation, 0))
            if experiment is None or experiment.key in unreadable:
                continue
            if not is_deleted(experiment, deleted_at):
                await self._keep(experiment, one, "Redis had lost this definition: it was put back.")
            elif generation in self._occasion.revives:
                await self._catalog.spare(generation)
                detail = "It had been deleted since the backup, so it is stopped."
                await self._keep(_revived(experiment, deleted_at), one, detail)
            elif (stored := self._held.get(experiment.key)) and stored.experiment.generation == generation:
                await self._delete(stored, deleted_at)

    async def _keep(self, experiment: Experiment, recalled: Recalled, detail: str) -> None:
        stored = self._held.get(experiment.key)
        if stored and stored.experiment.generation != experiment.generation:
            # A key is given again only once its earlier experiment has been deleted.
            if stored.experiment.created_at > experiment.created_at:
                return
            await self._delete(stored, max(experiment.created_at, stored.experiment.revived_at + 1))
            stored = None
        await self._catalog.add_to_past(experiment.generation, recalled.history, recalled.epochs.values())
        if stored and stored.experiment is experiment:
            return
        if _has_ledger(experiment) and not (stored and _has_ledger(stored.experiment)):
            await self._ledger.call_for_refill([experiment.generation])
        entry = self._occasion.entry(experiment, detail)
        if not await self._catalog.put_back(experiment, stored.token if stored else "", entry):
            raise _Overtaken
        _log.warning("Redis had lost the latest definition of %s: it was put back.", experiment.key)
        self.put_back += 1
        self._held |= {
            one.experiment.key: one for one in await self._catalog.read([experiment.key], known={})
        }

    async def _delete(self, stored: Stored, at: int) -> None:
        if not await self._catalog.delete(stored, at):
            raise _Overtaken
        del self._held[stored.experiment.key]


def _has_ledger(experiment: Experiment) -> bool:
    return experiment.keeps_ledger and experiment.started


def _revived(experiment: Experiment, deleted_at: int) -> Experiment:
    """For its results, not to run again."""
    now = max(clock.now(), deleted_at)
    stopped = None if experiment.state == "draft" else lifecycle.stop(experiment, now, force=True)
    experiment = stopped.experiment if stopped else experiment
    return experiment.but(revived_at=now, updated_at=now, version=experiment.version + 1)
