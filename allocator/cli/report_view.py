"""The report, as tables for people."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from allocator.cli.offline.text import between, decimal, p_value, percent, plain_console, print_notes, table
from allocator.cli.terminal import inert
from allocator.stats import captions, shown, wording
from allocator.stats.results import (
    Counts,
    Effect,
    MetricResult,
    Report,
    RevenueModel,
    Segment,
    SegmentedReport,
    VariantResult,
)

_STYLES = {"winner": "bold green", "leading": "bold yellow", "invalid": "bold red"}


class _Figures(NamedTuple):
    """How one metric's figures are written."""

    rate: bool
    report: Report
    is_planned: bool = False  # the intervals are those of a plan's verdict

    @property
    def confidence(self) -> str:
        return f"{100 * (1 - self.report.alpha):g}%"

    def level(self, value: float | None) -> str:
        return percent(value) if self.rate else decimal(value)

    def difference(self, value: float | None) -> str:
        return "-" if value is None else wording.difference(value, self.rate)

    @property
    def effect_headings(self) -> list[str]:
        is_always_valid = shown.is_watched(self.report) and not self.is_planned
        interval = f"Always-valid {self.confidence}" if is_always_valid else f"{self.confidence} interval"
        return ["Effect (points)" if self.rate else "Effect", "Relative", interval]

    def effect(self, effect: Effect | None) -> list[str]:
        if effect is None:
            return ["-"] * len(self.effect_headings)
        relative = "-" if effect.relative is None else f"{effect.relative:+.1%}"
        interval = shown.shown(effect, self.report).interval
        return [self.difference(effect.estimate), relative, between(interval, self.difference)]


def print_report(report: Report) -> None:
    console = plain_console()
    users = f"{report.users:,} users"
    heading = (
        [report.experiment, report.phase, users, report.as_of] if report.as_of else [report.experiment, users]
    )
    console.print(inert(", ".join(part for part in heading if part)), style="bold")
    for metric in report.metrics:
        _print_metric(console, metric, report)
    if isinstance(report, SegmentedReport):
        _print_segments(console, report)
    console.print()
    print_notes(console, map(inert, [*_checks(report), *report.notes]))
    _print_verdict(console, report)


def _print_verdict(console: Console, report: Report) -> None:
    verdict = report.verdict
    status = Text(verdict.status.replace("_", " "), _STYLES.get(verdict.status, "bold"))
    if verdict.status == "winner" and shown.has_doubts(verdict, report.metrics[0].variants[0].key):
        status = Text("winner, with doubts", "bold yellow")
    method = "always valid" if shown.is_watched(report) else "fixed horizon"
    if shown.is_planned(report):
        method = "group-sequential"
    console.print(Text.assemble("\nVerdict: ", status, f" ({method})"))
    for label, fact in shown.verdict_facts(report):
        _say(console, f"  {label}: {fact}")
    _say(console, verdict.summary)


def _say(console: Console, sentence: str) -> None:
    console.print(inert(sentence), soft_wrap=True)


def _print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    console.print(table([*map(inert, headings)], ([*map(inert, row)] for row in rows)))


def _print_metric(console: Console, metric: MetricResult, report: Report) -> None:
    traits = [metric.type, f"{metric.goal} is better"]
    traits += [f"guardrail {metric.guardrail}"] if metric.guardrail else []
    console.print(f"\n{inert(metric.key)} ({', '.join(traits)})", style="bold")
    if metric.withheld:
        _say(console, f"Withheld: {captions.CAUSES[metric.withheld]}.")
        return
    is_primary = metric is report.metrics[0]
    figures = _Figures(captions.is_rate(metric), report, is_primary and shown.is_planned(report))
    _print_levels(console, metric, figures)
    _print_effects(console, metric, figures)
    if is_primary and (allowance := shown.interval_remark(report)):
        _say(console, allowance)
    for remark in captions.remarks(metric):
        _say(console, remark)
    omnibus = metric.omnibus
    if len(metric.variants) > 2 and not shown.is_watched(report) and omnibus.p_value is not None:
        name = "Chi-square" if omnibus.test == "chi_square" else "ANOVA's F"
        console.print(f"{name} {omnibus.statistic:.3f}, p {p_value(omnibus.p_value)}")
    if metric.model:
        _print_model(console, metric.model, figures.confidence)


def _print_levels(console: Console, metric: MetricResult, figures: _Figures) -> None:
    def cells(name: str, counts: Counts, prob_best: float | None = None) -> list[str]:
        amounts: dict[str, list[float | None]] = {
            "conversion": [counts.conversions],
            "value": [counts.conversions],
            "count": [counts.total],
            "ratio": [counts.total, counts.per],
            "mean": [counts.total, counts.per],
        }
        return [
            name,
            f"{counts.users:,}",
            *("-" if amount is None else captions.total(amount) for amount in amounts[metric.type]),
            figures.level(counts.mean),
            between(counts.interval, figures.level),
            percent(prob_best, 1),
        ]

    headings = {
        "conversion": ["Converted", "Rate"],
        "value": ["Non-zero", "Mean"],
        "count": ["Events", "Mean"],
        "ratio": ["Total", "Out of", "Rate"] if figures.rate else ["Total", "Per", "Ratio"],
        "mean": ["Total", "Events", "Mean"],
    }[metric.type]
    holdout, random = metric.groups.holdout, metric.groups.random
    rows = [cells(_name(row), row, row.prob_best) for row in metric.variants]
    rows += [cells("(holdout)", holdout)] if holdout.users else []
    rows += [cells(f"(random) {row.key}", row) for row in random.variants if row.users]
    _print_table(console, ["Variant", "Users", *headings, f"{figures.confidence} interval", "P(best)"], rows)


def _print_effects(console: Console, metric: MetricResult, figures: _Figures) -> None:
    is_watched = shown.is_watched(figures.report)

    def cells(name: str, effect: Effect) -> list[str]:
        tests = [] if is_watched else [effect.p_value]
        tests.append(shown.shown(effect, figures.report).p_value)
        return [name, *figures.effect(effect), *map(p_value, tests)]

    rows = [cells(name, effect) for name, effect in _named_effects(metric) if effect]
    if rows:
        tests = ["p"] if is_watched else ["p", "Adj. p"]
        _print_table(console, [f"Against {metric.variants[0].key}", *figures.effect_headings, *tests], rows)
    if metric.groups.holdout.effect:
        console.print("The holdout's effect is against everyone in the variants.")


def _named_effects(metric: MetricResult) -> Iterator[tuple[str, Effect | None]]:
    for row in metric.variants:
        yield _name(row), row.effect
        yield f"{row.key} (capped)", row.capped_effect
    yield "(holdout)", metric.groups.holdout.effect


def _name(row: VariantResult) -> str:
    return f"{row.key} (removed)" if row.removed else row.key


def _print_segments(console: Console, report: SegmentedReport) -> None:
    console.print(f"\nBy {inert(report.by)}", style="bold")
    for position, metric in enumerate(report.metrics):
        if metric.withheld:
            continue
        figures = _Figures(captions.is_rate(metric), report)
        _say(console, captions.heterogeneity(report, metric.key))
        # Short, so that the table fits a terminal of 80 columns.
        effects = ["Points" if figures.rate else "Effect", *figures.effect_headings[1:], "Adj. p"]
        for variant, treatment in enumerate(metric.variants[1:], 1):
            rows = [_segment_row(segment, position, variant, figures) for segment in report.segments]
            if rows:
                _print_table(
                    console,
                    [report.by, "Users", metric.variants[0].key, _name(treatment), *effects, ""],
                    rows,
                )
        console.print()
    _say(console, f"* marks a segment that stands out. {captions.SEGMENT_CAUTION}")


def _segment_row(segment: Segment, position: int, variant: int, figures: _Figures) -> list[str]:
    metric = segment.metrics[position]
    control, treatment = metric.variants[0], metric.variants[variant]
    return [
        segment.value,
        f"{control.users + treatment.users:,}",
        figures.level(control.mean),
        figures.level(treatment.mean),
        *figures.effect(treatment.effect),
        p_value(treatment.effect.adjusted_p_value if treatment.effect else None),
        "*" if metric.key in segment.stands_out else "",
    ]


def _print_model(console: Console, model: RevenueModel, confidence: str) -> None:
    if model.ranking:
        ranking = ", ".join(f"{row.name} ({row.difference:,.0f})" for row in model.ranking)
        console.print(f"Models, with leave-one-out score against the best: {ranking}")
    if model.usable:
        rows = [
            [
                row.key,
                decimal(row.mean),
                between(row.interval, decimal),
                percent(row.prob_beat_control, 1),
            ]
            for row in model.variants
        ]
        _print_table(
            console, [f"Under {model.chosen}", "Mean", f"{confidence} credible", "P(beats control)"], rows
        )
    if model.note:
        _say(console, model.note)


def _checks(report: Report) -> list[str]:
    srm, checks = report.srm, []
    if srm is None:
        checks.append("The sample ratio was not checked; --weights gives the intended split.")
    elif srm.p_value is not None:
        checks.append(f"Sample ratio: {'ALARM' if srm.alarm else 'no alarm'} (p {p_value(srm.p_value)}).")
    if report.open_windows:
        checks.append(f"Windows still open: {report.open_windows:,}.")
    if report.bandit and report.bandit.interval:
        low, high = report.bandit.interval
        saved, primary = report.bandit.saved, report.metrics[0]
        what = "Conversions" if primary.type == "conversion" else f"Total {primary.key}"
        checks.append(f"{what} saved against an even split: about {saved:,.0f} ({low:,.0f} to {high:,.0f}).")
    return checks
