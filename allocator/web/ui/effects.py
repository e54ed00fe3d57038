"""A metric of the report, laid out as rows whose intervals share one axis around zero."""

from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from allocator.stats.captions import is_rate
from allocator.stats.plain import Interval
from allocator.stats.results import Holdout, MetricResult, Report, VariantResult
from allocator.stats.shown import shown
from allocator.web.ui.charts import Tick, round_numbers
from allocator.web.ui.figures import tick

_UNFOLDED = 10
_WIDEST = 4  # times the median reach, so that one variant with few users does not flatten the rest


class Bar(NamedTuple):
    """Percents of the axis. An end beyond it is cut."""

    left: float
    middle: float
    right: float


@dataclass
class Row:
    figures: VariantResult | Holdout
    estimate: float = 0.0
    interval: Interval | None = None
    p_value: float | None = None
    prob_best: float | None = None
    harmed: bool = False
    tone: str = "flat"  # good, bad, odd or flat
    bar: Bar | None = None
    folded: bool = False


class Table(NamedTuple):
    metric: MetricResult
    rows: list[Row]
    holdout: Row
    ticks: list[Tick]
    ranked: bool


def table_of(metric: MetricResult, report: Report) -> Table:
    control, *treatments = (_variant_row(one, metric, report) for one in metric.variants)
    # Worse results among those held out are good news, so neither colour would be read aright.
    holdout = _row(metric.groups.holdout, report)
    ranked = len(treatments) > _UNFOLDED
    if ranked:
        treatments.sort(key=lambda row: _rank(row, metric))
        for row in treatments[_UNFOLDED:]:
            row.folded = not row.harmed

    measured = [(row, row.interval) for row in (*treatments, holdout) if row.interval]
    ticks = []
    if reaches := [max(map(abs, interval)) for _, interval in measured]:
        estimates = [abs(row.estimate) for row, _ in measured]
        reach = 1.1 * max(min(max(reaches), _WIDEST * median(reaches)), *estimates) or 1.0

        def place(value: float) -> float:
            return round(min(max(50 + 50 * value / reach, 0), 100), 2)

        for row, (low, high) in measured:
            row.bar = Bar(place(low), place(row.estimate), place(high))
        scale = 100 if is_rate(metric) else 1
        numbers = round_numbers(-0.95 * reach * scale, 0.95 * reach * scale, 5)
        ticks = [Tick(place(number / scale), tick(number)) for number in numbers]
    return Table(metric, [control, *treatments], holdout, ticks, ranked)


def _row(figures: VariantResult | Holdout, report: Report) -> Row:
    effect = figures.effect
    if effect is None or effect.estimate is None:
        return Row(figures)
    return Row(figures, effect.estimate, *shown(effect, report))


def _variant_row(variant: VariantResult, metric: MetricResult, report: Report) -> Row:
    row = _row(variant, report)
    row.prob_best, row.harmed = variant.prob_best, variant.guardrail == "harmed"
    row.tone = _tone(row, metric, report)
    return row


def _tone(row: Row, metric: MetricResult, report: Report) -> str:
    if row.harmed and report.phase != "shadow":
        return "bad"
    if row.interval is None or row.p_value is None or row.p_value >= report.alpha:
        return "flat"
    if report.phase == "shadow" or report.verdict.status == "invalid":
        return "odd"
    improved = row.estimate > 0 if metric.goal == "higher" else row.estimate < 0
    return "good" if improved else "bad"


def _rank(row: Row, metric: MetricResult) -> float:
    """By the cautious end of the interval, or the luckiest small variants would lead."""
    if not row.interval:
        return float("inf")
    return -row.interval[0] if metric.goal == "higher" else row.interval[1]
