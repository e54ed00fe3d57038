"""The catalog's metrics as a table."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from allocator.core.experiment import Experiment

_NEVER = 1 << 60
_SCHEMA = pa.schema(
    {
        "generation": pa.string(),
        "phase_id": pa.int32(),
        "opened_at": pa.int64(),
        "closed_at": pa.int64(),
        "period_length": pa.int64(),
        "has_carried_totals": pa.bool_(),
        "metric": pa.uint8(),
        "event": pa.string(),
        "is_value": pa.bool_(),
        "window_length": pa.int64(),
        "covers_from": pa.int64(),
    }
)


def metric_table(experiments: Iterable[Experiment], kept_since: int) -> pa.Table:
    """A row for each metric of each phase. The log has events from `kept_since`, and totals for before."""
    rows = [row for experiment in experiments for row in _rows(experiment, kept_since)]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _rows(experiment: Experiment, kept_since: int) -> Iterator[dict[str, Any]]:
    for position, metric in enumerate(experiment.definition.metrics):
        if not experiment.phases:
            yield {"event": metric.event_name}  # a draft's events are used, though they match nothing
        for name, phase in experiment.phases.items():
            yield {
                "generation": experiment.generation,
                "phase_id": phase.id,
                "opened_at": phase.opened_at,
                "closed_at": phase.closed_at or _NEVER,
                "period_length": experiment.periods(name).length or None,
                "has_carried_totals": kept_since > 0,
                "metric": position,
                "event": metric.event_name,
                "is_value": metric.type == "value",
                "window_length": metric.window_ms,
                "covers_from": experiment.covered_from(name, metric.key, kept_since),
            }
