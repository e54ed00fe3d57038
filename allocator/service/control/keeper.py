"""Keeping a node's disk and Redis in step: the snapshot goes to disk, and local pauses go to Redis."""

import asyncio
import logging
from contextlib import suppress

from allocator.core import lifecycle
from allocator.core.errors import Conflict, NotFound
from allocator.core.experiment import Experiment
from allocator.core.stored import PartlyRead
from allocator.service.control.admin import Admin, Author
from allocator.service.node import Node
from allocator.service.snapshot import Snapshot
from allocator.store.disk.datadir import DataDir
from allocator.store.disk.last_seen import write_last_seen

_log = logging.getLogger(__name__)


class SnapshotKeeper:
    def __init__(self, data: DataDir) -> None:
        self._data = data
        self._on_disk: dict[str, Experiment] | None = None
        self._seen: object = None
        self._heartbeat = 0
        self._failing = False

    def __call__(self, snapshot: Snapshot) -> None:
        if snapshot.stored is self._seen and snapshot.last_seen.heartbeat == self._heartbeat:
            return
        try:
            write_last_seen(self._data.root, snapshot.last_seen)
            if snapshot.stored is not self._seen:
                self._keep_experiments(snapshot)
        except OSError as error:
            if not self._failing:
                _log.error("The snapshot cannot be written to disk: %s", error)
            self._failing = True
        else:
            self._seen, self._heartbeat, self._failing = snapshot.stored, snapshot.last_seen.heartbeat, False

    def _keep_experiments(self, snapshot: Snapshot) -> None:
        if self._on_disk is None:
            self._on_disk = {experiment.generation: experiment for experiment in self._data.snapshot()}
        current = {experiment.generation: experiment for experiment in snapshot.experiments()}
        for generation in self._on_disk.keys() - current.keys():
            self._data.drop(generation)
            del self._on_disk[generation]
        for generation, experiment in current.items():
            kept = self._on_disk.get(generation)
            if kept is not experiment and kept != experiment:
                self._data.keep(experiment)
            self._on_disk[generation] = experiment
        self._data.reach(snapshot.store, snapshot.revision)


async def forward_pauses(node: Node) -> None:
    """Make each pause that was made here during an outage a pause everywhere."""
    for generation in node.data.pauses():
        await node.snapshot.refresh()
        newer = (one for one in node.snapshot.experiments() if isinstance(one, PartlyRead))
        if any(one.generation == generation and not one.can_be_halted for one in newer):
            continue  # it stays on this node until that is upgraded, and must not hold up the other pauses
        for experiment in node.snapshot.experiments():
            if experiment.generation == generation:
                with suppress(Conflict, NotFound, FileNotFoundError):
                    await Admin(node).change(
                        experiment.key, lifecycle.pause, Author(*node.data.pause_note(generation))
                    )
        # Workers that are only now reconnecting must learn of the pause before they lose the local one.
        await asyncio.sleep(1)
        node.data.unpause(generation)
