"""What the terminal and the dashboard both say beside a report's figures."""

from collections.abc import Iterator

from allocator.stats import wording
from allocator.stats.results import Fault, MetricResult, SegmentedReport
from allocator.stats.wording import figure, names

CAUSES: dict[Fault, str] = {
    "missing_values": "its events, or all of one variant's, carry no value",
    "mixed_currencies": "its events name several currencies, or never its own",
}
STALE = "Until its events come again, harm to it goes unseen, and no ramp step or final verdict can come."
SEGMENT_CAUTION = (
    "Each p is adjusted for there being several segments, and holds for one look. A segment's own effect "
    "does not show that it differs from the rest: only standing out does."
)

_LEAST_REDUCTION = 0.005  # less would read as 0%


def is_rate(metric: MetricResult) -> bool:
    return wording.is_rate(metric.type, (row.mean for row in metric.variants))


def total(value: float) -> str:
    """A sum of events has no decimals, and a sum of small values needs them."""
    return f"{value:,.0f}" if value == round(value) else figure(value)


def remarks(metric: MetricResult) -> Iterator[str]:
    """What a reader must know of how its figures were made."""
    if metric.other_currency_events:
        yield f"Events in another currency, which added no value: {metric.other_currency_events:,}."
    reductions = [row.effect.variance_reduction for row in metric.variants if row.effect]
    if max(reductions, default=0) >= _LEAST_REDUCTION:
        least, most = f"{max(min(reductions), 0):.0%}", f"{max(reductions):.0%}"
        share = most if least == most else f"{least} to {most}"
        yield f"What users did before enrolment removed {share} of the effect's variance."
    if metric.capped_at is not None:
        yield (
            "One unit holds most of the variance. The capped effect cuts each unit's total at "
            f"{total(metric.capped_at)}."
        )


def standing_out(report: SegmentedReport, metric: str) -> list[str]:
    return [segment.value for segment in report.segments if metric in segment.stands_out]


def heterogeneity(report: SegmentedReport, metric: str) -> str:
    """Whether the metric's effect differs between segments, and what to do about it."""
    p, subject = report.heterogeneity.get(metric), f"the effect on {metric}"
    if p is None:
        return f"There is too little data to say whether {subject} differs by {report.by}."
    test = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    if marked := standing_out(report, metric):
        verb = "stands" if len(marked) == 1 else "stand"
        return f"The effect on {metric} differs by {report.by} ({test}): {names(marked)} {verb} out."
    if p < report.alpha:
        return (
            f"The effect on {metric} may differ by {report.by} ({test}), but no one segment stands out: "
            "confirm it in a new test before you act on one."
        )
    return f"Nothing shows that {subject} differs by {report.by} ({test}): go by the overall effect."
