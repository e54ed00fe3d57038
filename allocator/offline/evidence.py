"""From the rows to their sums, and from those to the report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from allocator.core.cells import Group
from allocator.core.columns import DAY
from allocator.core.errors import Invalid
from allocator.core.metric_kinds import MetricType
from allocator.counting.cells import Segments, UnitColumns, Users, count_cells, count_conversions
from allocator.offline import exports
from allocator.offline.labels import Codes
from allocator.offline.numbers import Numbers, zero_filled
from allocator.offline.per_user import Units
from allocator.offline.request import Request
from allocator.offline.rows import Rows
from allocator.offline.variants import natural, shares
from allocator.stats.arrays import Floats
from allocator.stats.counts import Counts
from allocator.stats.layout import Layout
from allocator.stats.outliers import largest_amounts
from allocator.stats.report import report
from allocator.stats.results import Report
from allocator.stats.segments import split_report
from allocator.stats.sums import Evidence, Goal, Metric

_MOST_PAYERS = 100_000
_MOST_DAYS = 1_000


def report_on_counts(rows: Rows, request: Request, title: str, notes: list[str]) -> Report:
    assert request.users and request.conversions
    columns = _placed(rows, request)
    counts = count_conversions(columns, rows.numbers[request.users], rows.numbers[request.conversions])
    layout = _layout(counts, [_metric(request, request.conversions, "conversion")], rows, columns)
    return _report(_evidence(layout, rows, request, notes), layout, request, title, notes)


def report_on_units(units: Units, request: Request, title: str, notes: list[str]) -> Report:
    rows = units.rows
    totals = [metric.totals(rows.numbers) for metric in units.metrics]
    metrics = [_metric(request, metric.columns.key, metric.type) for metric in units.metrics]
    sized = [at for at, metric in enumerate(metrics) if metric.guardrail and metric.kind.has_outliers]
    columns = replace(_placed(rows, request), metrics=totals, sized=sized)
    if units.users is not None:
        columns = replace(columns, users=Users(units.users, zero_filled(rows.numbers[exports.PROPENSITY])))
    if rows.reasons:
        coverage = exports.coverage([rows.numbers[metric.columns.total] for metric in units.metrics], metrics)
        notes += coverage.notes
        metrics = coverage.metrics
        columns = replace(columns, enrolled_at=coverage.ranks, covers_from=coverage.least_ranks)
    layout = _layout(count_cells(columns), metrics, rows, columns)

    compared = ~exports.is_apart(rows.reasons) if rows.reasons else slice(None)
    variants, payers, amounts = rows.variants.codes[compared], {}, {}
    for metric, own in zip(metrics, totals, strict=True):
        if metric.kind.is_binary:
            continue
        total = np.asarray(own.total)[compared]
        per = None if own.per is None else np.asarray(own.per)[compared]
        amounts[metric.key] = largest_amounts(variants, total, per)
        if metric.type == "value":
            payers[metric.key] = _payers(total, variants, len(rows.variants.names))
    evidence = replace(_evidence(layout, rows, request, notes), payers=payers, amounts=amounts)
    return _report(evidence, layout, request, title, notes)


def _metric(request: Request, key: str, kind: MetricType) -> Metric:
    goal: Goal = "lower" if key in request.lower else "higher"
    return Metric(key, kind, goal, key in request.guardrails, tolerance=request.tolerance)


def _placed(rows: Rows, request: Request) -> UnitColumns:
    """Each row's variant, epoch, group and segment."""
    epochs = rows.epochs.codes if rows.epochs else None
    segments = None
    if request.by and rows.segments:
        if request.by == DAY and len(rows.segments.names) > _MOST_DAYS:
            raise Invalid(f"--by day has {len(rows.segments.names):,} values, and may have {_MOST_DAYS:,}.")
        segments = Segments(request.by, rows.segments.names, rows.segments.codes)
        if rows.reasons and rows.epochs and (numbers := exports.bandit_epochs(rows.epochs, rows.reasons)):
            epochs, segments = (
                np.array(numbers, np.int32)[rows.epochs.codes],
                segments._replace(merges_epochs=True),
            )
    groups = exports.groups(rows.reasons) if rows.reasons else None
    return UnitColumns(rows.variants.codes, [], epochs, groups, segments)


def _layout(counts: Counts, metrics: Sequence[Metric], rows: Rows, columns: UnitColumns) -> Layout:
    epochs = range(int(counts.rows["key"].max(initial=0)) + 1)
    return Layout(counts, metrics, range(len(rows.variants.names)), epochs, list(columns.covers_from))


def _evidence(layout: Layout, rows: Rows, request: Request, notes: list[str]) -> Evidence:
    variants, cells = rows.variants.names, layout.compared()
    evidence = Evidence(
        tuple(variants), tuple(layout.metrics), cells, alpha=request.alpha, margin=request.margin
    )
    if request.weights is not None:
        weights = np.broadcast_to(shares(request.weights, variants, notes), cells.users.shape)
        evidence = replace(evidence, weights=weights)
    unmatched = cells.users[np.count_nonzero(cells.users, axis=1) == 1].sum()
    if unmatched and len(variants) > 1:
        notes.append(f"Users whose epoch has no other variant ({unmatched:,.0f}) add nothing to the effects.")
    if rows.reasons is None:
        return evidence
    return replace(
        evidence,
        holdout=layout.apart(Group.HOLDOUT),
        random=layout.apart(Group.RANDOM),
        bandit="bandit" in rows.reasons.names,
        phase=exports.phase(rows.reasons),
    )


def _report(evidence: Evidence, layout: Layout, request: Request, title: str, notes: list[str]) -> Report:
    whole = report(evidence, title, notes_before=notes)
    if request.by is None:
        return whole
    split = split_report(whole, evidence, request.by, layout.segments(request.by))
    if request.by == DAY:
        # A file may number its days.
        return replace(split, segments=sorted(split.segments, key=lambda segment: natural(segment.value)))
    return split


def _payers(totals: Numbers, variants: Codes, count: int) -> tuple[Floats, ...]:
    paid = totals != 0
    values, variants = totals[paid].astype(float), variants[paid]
    most, rng = 2 * _MOST_PAYERS // count, np.random.default_rng(0)
    by_variant = (np.sort(values[variants == at]) for at in range(count))
    return tuple(own if len(own) <= most else rng.choice(own, most, replace=False) for own in by_variant)
