"""A metric of the report, laid out as rows whose intervals share one axis around zero."""

from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from allocator.web.ui.charts import Tick, round_numbers
from allocator.web.ui.figures import tick

Json = dict[str, Any]

_UNFOLDED = 10
_WIDEST = 4  # times the median reach, so that one variant with few users does not flatten the rest


class Bar(NamedTuple):
    """Percents of the axis. An end beyond it is cut."""

    left: float
    middle: float
    right: float


@dataclass
class Row:
    figures: Json  # as the report has them
    interval: list[float] | None
    p_value: float | None
    tone: str  # good, bad, odd or flat
    bar: Bar | None = None
    folded: bool = False


class Table(NamedTuple):
    metric: Json
    rows: list[Row]
    holdout: Row
    ticks: list[Tick]
    ranked: bool


def table_of(metric: Json, report: Json, sequential: bool) -> Table:
    control, *treatments = (_row(one, metric, report, sequential) for one in metric["variants"])
    holdout = _row(metric["groups"]["holdout"], metric, report, sequential)
    # Worse results among those held out are good news, so neither colour would be read aright.
    holdout.tone = "flat"
    ranked = len(treatments) > _UNFOLDED
    if ranked:
        treatments.sort(key=lambda row: _rank(row, metric))
        for row in treatments[_UNFOLDED:]:
            row.folded = row.figures["guardrail"] != "harmed"

    measured = [(row, row.interval) for row in (*treatments, holdout) if row.interval]
    ticks = []
    if reaches := [max(map(abs, interval)) for _, interval in measured]:
        estimates = [abs(row.figures["effect"]["estimate"]) for row, _ in measured]
        reach = 1.1 * max(min(max(reaches), _WIDEST * median(reaches)), *estimates) or 1.0

        def place(value: float) -> float:
            return round(min(max(50 + 50 * value / reach, 0), 100), 2)

        for row, (low, high) in measured:
            row.bar = Bar(place(low), place(row.figures["effect"]["estimate"]), place(high))
        scale = 100 if metric["type"] == "conversion" else 1
        numbers = round_numbers(-0.95 * reach * scale, 0.95 * reach * scale, 5)
        ticks = [Tick(place(number / scale), tick(number)) for number in numbers]
    return Table(metric, [control, *treatments], holdout, ticks, ranked)


def _row(figures: Json, metric: Json, report: Json, sequential: bool) -> Row:
    effect = figures["effect"] or {}
    interval = effect.get("sequential_interval" if sequential else "interval")
    p_value = effect.get("sequential_p_value" if sequential else "adjusted_p_value")
    clear = bool(interval) and p_value is not None and p_value < report["alpha"]
    if figures.get("guardrail") == "harmed" and report["phase"] != "shadow":
        tone = "bad"
    elif not clear:
        tone = "flat"
    elif report["phase"] == "shadow" or report["verdict"]["status"] == "invalid":
        tone = "odd"
    else:
        tone = "good" if (effect["estimate"] > 0) == (metric["goal"] == "higher") else "bad"
    return Row(figures, interval, p_value, tone)


def _rank(row: Row, metric: Json) -> float:
    """By the cautious end of the interval, or the luckiest small variants would lead."""
    if not row.interval:
        return float("inf")
    return -row.interval[0] if metric["goal"] == "higher" else row.interval[1]
