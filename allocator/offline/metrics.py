"""Which of a file's columns make each metric, and the totals that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from allocator.core.columns import before_column, per_column
from allocator.core.errors import Invalid
from allocator.core.metric_kinds import MetricType
from allocator.counting.cells import UnitTotals
from allocator.offline.numbers import Numbers, zero_filled
from allocator.offline.request import MetricOption, Request
from allocator.offline.tables import Table, fold
from allocator.stats.capping import capped_per

NO_COVARIATE = "none"

_MOST_EVENTS_EACH = 5


@dataclass(frozen=True)
class MetricColumns:
    key: str
    option: MetricOption
    total: str
    per: str | None = None
    before: str | None = None
    per_before: str | None = None

    @property
    def outcomes(self) -> list[str]:
        return [name for name in (self.total, self.per) if name]

    @property
    def covariates(self) -> list[str]:
        return [name for name in (self.before, self.per_before) if name]

    def typed(self, numbers: Mapping[str, Numbers], request: Request, is_export: bool) -> "TypedMetric":
        kind, cap = self._type(numbers, is_export), request.caps.get(self.key)
        return TypedMetric(self, "value" if cap and kind == "conversion" else kind, cap)

    def _type(self, numbers: Mapping[str, Numbers], is_export: bool) -> MetricType:
        """An export does not name its metrics' types, so each of its columns is asked."""
        if self.per:
            # A rate of events is whole, and seldom far above its denominator.
            total, per = numbers[self.total], numbers[self.per]
            is_rate = _is_whole(total) and np.nansum(total) <= _MOST_EVENTS_EACH * np.nansum(per)
            is_mean = self.option == "metric" and not is_rate
            return "mean" if is_mean else "ratio"
        if self.option == "count":
            return "count"
        telling = [self.total, *self.covariates] if is_export else [self.total]
        return "conversion" if all(_is_binary(numbers[name]) for name in telling) else "value"


@dataclass(frozen=True)
class TypedMetric:
    columns: MetricColumns
    type: MetricType
    cap: float | None

    def totals(self, numbers: Mapping[str, Numbers]) -> UnitTotals:
        """From a row for each unit."""
        columns = self.columns
        total, per, before, per_before = (
            None if name is None else zero_filled(numbers[name])
            for name in (columns.total, columns.per, columns.before, columns.per_before)
        )
        assert total is not None
        if self.type == "conversion":
            total = np.minimum(total, 1)
        if self.cap:
            per = None if per is None else capped_per(total, per, self.cap)
            if before is not None and per_before is not None:
                per_before = capped_per(before, per_before, self.cap)
            total = np.clip(total, -self.cap, self.cap, dtype=float)
            before = None if before is None else np.clip(before, -self.cap, self.cap, dtype=float)
        return UnitTotals(total, per, before, per_before)


def find_metrics(request: Request, tables: Sequence[Table], is_export: bool) -> list[MetricColumns]:
    options = {key: option for option, key in request.metrics}
    found = []
    for key in request.keys:
        is_quotient = "/" in key and not tables[0].has(key)
        option = options.get(key, "ratio" if is_quotient else "metric")
        if option == "ratio":
            metric = MetricColumns(key, option, *_sides(key, tables[0], "--ratio"))
        elif is_export and option == "metric" and _has_denominator(key, tables[0]):
            metric = MetricColumns(key, "metric", key, per_column(key))
        elif is_quotient and all(map(tables[0].has, key.split("/"))):
            raise Invalid(f"{key!r} is no column: for one column over another, give --ratio {key}.")
        else:
            metric = MetricColumns(key, option, key)
        if key in request.covariates:
            found.append(_with_given_covariate(metric, request.covariates[key], tables[0]))
        else:
            found.append(_with_own_covariate(metric, tables, is_export))
    return found


def _has_denominator(key: str, export: Table) -> bool:
    """A metric may be named as a denominator is, but only a denominator comes just before these two."""
    if not export.has(key):
        return False
    own = export.names[export.find(key)]
    columns = [per_column(own), before_column(own), before_column(per_column(own))]
    return any(export.names[at : at + 3] == columns for at in range(len(export.names)))


def _sides(quotient: str, table: Table, option: str) -> tuple[str, str]:
    """A column's own name may have a slash too."""
    splits = [(quotient[:at], quotient[at + 1 :]) for at, sign in enumerate(quotient) if sign == "/"]
    splits = [(top, bottom) for top, bottom in splits if top.strip() and bottom.strip()]
    if not splits:
        raise Invalid(f"{option} needs two columns for a ratio, as in clicks/views, not {quotient!r}.")
    top, bottom = max(splits, key=lambda sides: sum(map(table.has, sides)))
    if table.find(top) == table.find(bottom):
        raise Invalid(f"{option} divides {top!r} by itself.")
    return top, bottom


def _with_given_covariate(metric: MetricColumns, covariate: str, table: Table) -> MetricColumns:
    if covariate == NO_COVARIATE:
        return metric
    if metric.per and "/" in covariate and not table.has(covariate):
        before, per_before = _sides(covariate, table, "--covariate")
        metric = replace(metric, before=before, per_before=per_before)
    elif metric.per:
        raise Invalid(
            f"{metric.key!r} is a ratio, so its covariate is one too: --covariate {metric.key}=A/B."
        )
    else:
        metric = replace(metric, before=covariate)
    if fold(metric.before or "") == fold(metric.total):
        raise Invalid(f"{metric.key!r} cannot be its own covariate, which is measured before the experiment.")
    return metric


def _with_own_covariate(metric: MetricColumns, tables: Sequence[Table], is_export: bool) -> MetricColumns:
    def has_before(name: str) -> bool:
        return all(table.has(before_column(name)) for table in tables)

    # In an export, only a metric has a covariate.
    is_another_metric = is_export and has_before(before_column(metric.total))
    if is_another_metric or not all(map(has_before, metric.outcomes)):
        return metric
    return replace(
        metric, before=before_column(metric.total), per_before=metric.per and before_column(metric.per)
    )


def _is_whole(values: Numbers) -> bool:
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()


def _is_binary(values: Numbers) -> bool:
    return not (np.fmin.reduce(values) < 0 or np.fmax.reduce(values) > 1) and _is_whole(values)
