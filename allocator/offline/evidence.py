"""From the rows to their sums, and from those to the report."""

from dataclasses import replace

import numpy as np

from allocator.core.cells import Group
from allocator.core.metric_kinds import MetricType
from allocator.counting.cells import count_cells
from allocator.offline import exports
from allocator.offline.per_user import Units
from allocator.offline.request import Request
from allocator.offline.rows import Rows
from allocator.offline.variants import shares
from allocator.stats.counts import EVERY_METRIC, Axis, spread
from allocator.stats.report import report
from allocator.stats.results import Report
from allocator.stats.sums import Cells, Evidence, Floats, Metric, Sums

_MOST_PAYERS = 100_000


def report_on_counts(rows: Rows, request: Request, title: str, notes: list[str]) -> Report:
    assert request.users and request.conversions
    added = _cells(rows)
    users, conversions = (added.metrics[name].total for name in (request.users, request.conversions))
    cells = Cells(users, {request.conversions: Sums(conversions, conversions, conversions)})
    evidence = Evidence(
        tuple(rows.variants.names), (_metric(request, request.conversions, "conversion"),), cells
    )
    return _report(evidence, request, title, notes)


def report_on_units(units: Units, request: Request, title: str, notes: list[str]) -> Report:
    metrics = tuple(_metric(request, metric.columns.key, metric.type) for metric in units.metrics)
    totals = {m.columns.key: m.totals(units.rows.numbers).total.astype(float) for m in units.metrics}
    rows = replace(units.rows, numbers=totals)
    evidence = Evidence(tuple(rows.variants.names), metrics, Cells(np.zeros(0), {}))
    if reasons := rows.reasons:
        holdout, random = (rows.take(reasons.among(group)) for group in ("holdout", "random"))
        evidence = replace(
            evidence,
            holdout=_cells(replace(holdout, epochs=None)),
            random=_cells(replace(random, epochs=None)),
            bandit="bandit" in reasons.names and metrics[0].type == "conversion",
            phase=exports.phase(reasons),
        )
        rows = rows.take(~exports.is_apart(reasons))
    payers = {metric.key: _payers(rows, metric.key) for metric in metrics if metric.type == "value"}
    return _report(replace(evidence, cells=_cells(rows), payers=payers), request, title, notes)


def _cells(rows: Rows) -> Cells:
    epochs = rows.epochs.codes if rows.epochs else rows.variants.codes * 0
    counts = count_cells(rows.variants.codes, epochs, [v.astype(float) for v in rows.numbers.values()])
    shape = int(epochs.max(initial=0)) + 1, len(rows.variants.names)

    def table(axis: Axis, metric: int, column: str) -> Floats:
        by_epoch: Floats = spread(counts.on(axis, metric), column, *shape)[Group.COMPARED]
        return by_epoch

    sums = {
        name: Sums(*(table(Axis.TOTALS, metric, column) for column in ("units", "total", "squares")))
        for metric, name in enumerate(rows.numbers)
    }
    return Cells(table(Axis.USERS, EVERY_METRIC, "units"), sums)


def _metric(request: Request, key: str, kind: MetricType) -> Metric:
    return Metric(key, kind, "lower" if key in request.lower else "higher", key in request.guardrails)


def _report(evidence: Evidence, request: Request, title: str, notes: list[str]) -> Report:
    users = evidence.cells.users
    if request.weights is not None:
        weights = shares(request.weights, list(evidence.variants), notes)
        evidence = replace(evidence, weights=np.broadcast_to(weights, users.shape))
    unmatched = users[np.count_nonzero(users, axis=1) == 1].sum()
    if unmatched and len(evidence.variants) > 1:
        notes.append(f"Users whose epoch has no other variant ({unmatched:,.0f}) add nothing to the effects.")
    return report(replace(evidence, alpha=request.alpha, margin=request.margin), title, notes_before=notes)


def _payers(rows: Rows, name: str) -> tuple[Floats, ...]:
    paid = rows.numbers[name] != 0
    values, variants = rows.numbers[name][paid], rows.variants.codes[paid]
    most, rng = 2 * _MOST_PAYERS // len(rows.variants.names), np.random.default_rng(0)
    by_variant = (np.sort(values[variants == at]) for at in range(len(rows.variants.names)))
    return tuple(own if len(own) <= most else rng.choice(own, most, replace=False) for own in by_variant)
