"""Which metrics an event can count in."""

from collections import defaultdict
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from allocator.core.cells import Periods
from allocator.core.definition import Metric
from allocator.core.experiment import Experiment, Phase


class Target(NamedTuple):
    """One metric in one phase."""

    name: str
    phase: Phase
    periods: Periods
    position: int
    metric: Metric
    per_request: bool


def channel(event: str, generation: str = "", phase: int = 0) -> int:
    """Events by user are open to every experiment; one with a ticket is for that ticket's phase alone."""
    return xxh3_64_intdigest(f"{event}\0{generation}\0{phase}".encode())


class Targets:
    def __init__(self, experiments: list[Experiment]) -> None:
        self.by_channel: defaultdict[int, list[Target]] = defaultdict(list)
        self.by_user: dict[str, int] = {}  # each event that some metric counts by user, with its channel
        self.by_ticket: set[str] = set()
        self.secrets: dict[bytes, bytes] = {}  # by generation
        for experiment in experiments:
            per_request = experiment.definition.unit == "request"
            if per_request:
                self.secrets[bytes.fromhex(experiment.generation)] = bytes.fromhex(experiment.secret)
            for position, metric in enumerate(experiment.definition.metrics):
                event = metric.event_name
                if per_request:
                    self.by_ticket.add(event)
                else:
                    self.by_user[event] = channel(event)
                for name, phase in experiment.phases.items():
                    periods = experiment.metric_periods(name, metric)
                    label = f"{experiment.generation}:{phase.id}:{position}"
                    key = channel(event, experiment.generation, phase.id) if per_request else channel(event)
                    self.by_channel[key].append(Target(label, phase, periods, position, metric, per_request))
