"""The columns that an export has for its metrics."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from allocator.core.columns import before_column, per_column
from allocator.core.metric import Metric


class TotalColumn(NamedTuple):
    name: str
    metric: Metric
    source: str  # its name in the counter's pieces

    def of(self, units: pa.Table, withheld: Collection[str]) -> pa.ChunkedArray:
        """A withheld metric is blank, so that nobody takes it for zero, or adds up its currencies."""
        totals = units[self.source]
        if self.metric.key in withheld:
            return pa.chunked_array([pa.nulls(len(units), totals.type)])
        return totals.cast(pa.int8()) if self.metric.kind.is_binary else totals


def source_of(position: int, total: str) -> str:
    return f"{position} {total}"


def total_columns(metrics: Sequence[Metric]) -> list[TotalColumn]:
    """Each metric's own, and then the denominators and covariates, but for one whose name a metric has."""
    own, others = [], []
    for position, metric in enumerate(metrics):
        own.append(TotalColumn(metric.key, metric, source_of(position, "total")))
        names = {"before": before_column(metric.key)}
        if metric.kind.is_ratio:
            per = per_column(metric.key)
            names = {"per": per, **names, "per_before": before_column(per)}
        others += [TotalColumn(name, metric, source_of(position, total)) for total, name in names.items()]
    keys = {metric.key for metric in metrics}
    return own + [column for column in others if column.name not in keys]
