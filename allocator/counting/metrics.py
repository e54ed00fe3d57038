"""The catalog's metrics as a table."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from allocator.core.experiment import Experiment, PhaseName
from allocator.core.metric import Metric
from allocator.core.metric_kinds import Addend
from allocator.counting.filters import CONDITION, filter_of

Row = dict[str, Any]

_NEVER = 1 << 60
_SCHEMA = pa.schema(
    {
        "generation": pa.string(),
        "phase_id": pa.int32(),
        "opened_at": pa.int64(),
        "closed_at": pa.int64(),
        "period_length": pa.int64(),
        "has_carried_totals": pa.bool_(),
        "past_from": pa.int64(),  # earlier events are no covariate
        "users_repeat": pa.bool_(),
        "is_bandit": pa.bool_(),
        "parted_at": pa.int64(),  # no cohort spans this time
        "dimensions": pa.list_(pa.string()),
        "metric": pa.uint8(),
        "is_judged": pa.bool_(),  # its sums are kept by cohort
        "is_sized": pa.bool_(),
        "is_ratio": pa.bool_(),
        "is_binary": pa.bool_(),
        "cap": pa.float64(),
        "currency": pa.string(),
        "window_start": pa.int64(),  # null for the enrolment itself, less the skew
        "window_length": pa.int64(),
        "covers_from": pa.int64(),
        "event": pa.string(),
        "is_denominator": pa.bool_(),
        "adds_values": pa.bool_(),  # or else 1 for each event
        "needs_value": pa.bool_(),
        "filter": pa.int64(),
        "clauses": pa.int32(),
        "conditions": pa.list_(CONDITION),
    }
)


def metric_table(experiments: Iterable[Experiment], kept_since: int) -> pa.Table:
    """A row for each total of each metric of each phase. The log has events from `kept_since`, and totals for
    before."""
    rows = [row for experiment in experiments for row in _rows(experiment, kept_since)]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _rows(experiment: Experiment, kept_since: int) -> Iterator[Row]:
    for position, metric in enumerate(experiment.definition.metrics):
        totals = list(_totals(metric))
        if not experiment.phases:
            yield from totals  # a draft's events are used, though they match nothing
        for name in experiment.phases:
            shared = _phase(experiment, name, kept_since) | {
                "metric": position,
                "is_judged": position == 0 or metric.guardrail,
                "is_sized": metric.guardrail and metric.kind.has_outliers,
                "is_ratio": metric.kind.is_ratio,
                "is_binary": metric.kind.is_binary,
                "cap": metric.cap or metric.kind.cap,
                "currency": metric.currency,
                "window_start": metric.after_ms or None,
                "window_length": metric.window_ms,
                "covers_from": experiment.covered_from(name, metric, kept_since),
            }
            yield from (shared | total for total in totals)


def _phase(experiment: Experiment, name: PhaseName, kept_since: int) -> Row:
    definition, phase = experiment.definition, experiment.phases[name]
    return {
        "generation": experiment.generation,
        "phase_id": phase.id,
        "opened_at": phase.opened_at,
        "closed_at": phase.closed_at or _NEVER,
        "period_length": experiment.periods(name).length or None,
        "has_carried_totals": kept_since > 0,
        "past_from": _NEVER if definition.users_repeat else experiment.salt_used_until,
        "users_repeat": definition.users_repeat,
        "is_bandit": definition.strategy == "bandit",
        "parted_at": experiment.late_harm_began(name) or (experiment.stage_began if name == "live" else None),
        "dimensions": definition.dimensions,
    }


def _totals(metric: Metric) -> Iterator[Row]:
    own_events: Row = {"event": metric.event_name}
    if metric.where:
        where = filter_of(metric.where)
        own_events |= {"filter": where.key, "clauses": where.clauses, "conditions": where.conditions}
    yield own_events | _adding(metric.kind.numerator) | {"is_denominator": False}
    if metric.kind.denominator:
        events = {"event": metric.per} if metric.per else own_events
        yield events | _adding(metric.kind.denominator) | {"is_denominator": True}


def _adding(addend: Addend) -> Row:
    return {"adds_values": addend == "values", "needs_value": addend == "valued_events"}
