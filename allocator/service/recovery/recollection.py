"""What some source, be it the log, a journal or a node's snapshot, knows of the experiments. It is pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from allocator.core.experiment import Epoch, Experiment
from allocator.core.stored import read_stored
from allocator.store.batches import Changes, DefinitionRow, EpochRow


@dataclass
class Recalled:
    """Of one generation."""

    deleted_at: int = 0
    history: dict[str, None] = field(default_factory=dict)  # its entries, as JSON
    epochs: dict[int, Epoch] = field(default_factory=dict)
    _experiment: Experiment | None = None
    _row: DefinitionRow | None = None  # the newest; a long history's others are never parsed

    def add_experiment(self, experiment: Experiment) -> None:
        self._experiment = newest([self._experiment, experiment])

    def add_row(self, row: DefinitionRow) -> None:
        if self._row is None or row.version >= self._row.version:
            self._row = row
        if row.state == "deleted":
            self.deleted_at = max(self.deleted_at, row.timestamp)
        if row.change:
            self.history[row.change] = None

    def latest(self, held: Experiment | None = None) -> Experiment | None:
        """`held` itself, unless this knows of a later state. A bandit's steps log only their epoch."""
        logged = read_stored(self._row.document.encode(), None) if self._row else None
        experiment = newest([held, self._experiment, logged])
        if experiment is None or not self.epochs:
            return experiment
        epoch = self.epochs[max(self.epochs)]
        if epoch.number > experiment.epoch.number and len(epoch.weights) <= len(experiment.slots):
            return experiment.but(epoch=epoch)
        return experiment


class Recollection:
    def __init__(self) -> None:
        self.generations: defaultdict[str, Recalled] = defaultdict(Recalled)

    def add_snapshot(self, experiments: Iterable[Experiment], deletions: Mapping[str, int]) -> None:
        for experiment in experiments:
            self.generations[experiment.generation].add_experiment(experiment)
        for generation, at in deletions.items():
            self.generations[generation].deleted_at = max(self.generations[generation].deleted_at, at)

    def add_definitions(self, rows: Iterable[DefinitionRow]) -> None:
        for row in rows:
            self.generations[row.generation].add_row(row)

    def add_epochs(self, rows: Iterable[EpochRow]) -> None:
        for row in rows:
            epoch = Epoch(number=row.epoch, opened_at=row.timestamp, weights=row.weights, drawn=row.drawn)
            self.generations[row.generation].epochs[row.epoch] = epoch

    def add_changes(self, changes: Changes) -> None:
        for kind, batch in changes.batches:
            if kind == "epochs":
                self.add_epochs(msgspec.msgpack.decode(batch, type=list[EpochRow]))
            else:
                self.add_definitions(msgspec.msgpack.decode(batch, type=list[DefinitionRow]))

    def existing(self) -> list[Experiment]:
        latest = ((one.latest(), one.deleted_at) for one in self.generations.values())
        return [experiment for experiment, at in latest if experiment and not is_deleted(experiment, at)]


def newest(states: Iterable[Experiment | None]) -> Experiment | None:
    """Of equals, the first."""
    return max(filter(None, states), key=lambda one: (one.version, one.epoch.number), default=None)


def is_deleted(experiment: Experiment, deleted_at: int) -> bool:
    return deleted_at > experiment.revived_at
