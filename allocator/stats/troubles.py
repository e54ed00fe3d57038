"""What is wrong with metrics' events, as alarms."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from allocator.stats.results import Fault
from allocator.stats.sums import Evidence, Metric
from allocator.stats.values import cause_of


class Trouble(NamedTuple):
    alarm: Fault | Literal["stale_metric"]
    cause: str  # a clause: what is wrong, and what to do


def troubles_in(evidence: Evidence) -> Iterator[Trouble]:
    """Once it has been examined."""
    for metric in evidence.metrics:
        if metric.withheld:
            yield Trouble(metric.withheld, cause_of(metric, evidence.values[metric.key]))
        if metric.coverage.is_stale:
            yield Trouble("stale_metric", stoppage_of(metric))


def stoppage_of(metric: Metric) -> str:
    return (
        f"the events of {metric.key} have stopped coming, though users still enrol, so check their pipeline"
    )
