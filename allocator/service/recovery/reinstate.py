"""Putting a node's definitions back into a Redis that has lost them, or holds older ones."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from allocator.core.errors import Conflict
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.store.redis import keys
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client

_log = logging.getLogger(__name__)


class Occasion(NamedTuple):
    """For the history."""

    action: str = "recover"
    by: str = "allocator"
    note: str = ""

    def entry(self, experiment: Experiment, detail: str) -> dict[str, object]:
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


async def reinstate(
    client: Client, experiments: Sequence[Experiment], revision: int, occasion: Occasion
) -> int:
    """Returns how many went back. Any number of processes may do this at once."""
    catalog = Catalog(client)
    held = {one.experiment.key: one for one in await catalog.read([one.key for one in experiments])}
    count = 0
    # Those that Redis holds may have given up a range of a layer that a later one has taken.
    for experiment in sorted(experiments, key=lambda one: (one.key not in held, not one.ended)):
        stored = held.get(experiment.key)
        if stored and _progress(stored.experiment) >= _progress(experiment):
            continue
        if stored and stored.experiment.generation != experiment.generation:
            await catalog.delete(stored)
            stored = None
        try:
            entry = occasion.entry(experiment, "Redis had lost this definition: it was put back.")
            if await catalog.save(experiment, stored.token if stored else "", entry):
                _log.error("Redis had lost the latest definition of %s: it was put back.", experiment.key)
                count += 1
        except Conflict as conflict:
            _log.error("%s cannot be put back: %s", experiment.key, conflict.detail)
    if (listing := await catalog.listing("")) and listing.revision < revision:
        await client.atomically(("HINCRBY", keys.shared("catalog"), "revision", revision - listing.revision))
    return count


def _progress(experiment: Experiment) -> tuple[int, int, int]:
    return experiment.created_at, experiment.version, experiment.epoch.number
