"""The report, as tables for people."""

from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from allocator.cli.offline.text import between, decimal, p_value, percent, plain_console, print_notes, table
from allocator.stats.results import Counts, Effect, MetricResult, Report, RevenueModel

_STYLES = {"winner": "bold green", "leading": "bold yellow", "invalid": "bold red"}
_METHODS = {"sequential": "always valid", "fixed_horizon": "fixed horizon"}


def print_report(report: Report) -> None:
    console = plain_console()
    verdict = report.verdict
    users = f"{report.users:,} users"
    heading = (
        [report.experiment, report.phase, users, report.as_of] if report.as_of else [report.experiment, users]
    )
    console.print(", ".join(part for part in heading if part), style="bold")
    for metric in report.metrics:
        _print_metric(console, metric, report)
    console.print()
    print_notes(console, [*_checks(report), *report.notes])
    status = Text(verdict.status.replace("_", " "), _STYLES.get(verdict.status, "bold"))
    console.print(Text.assemble("\nVerdict: ", status, f" ({_METHODS[verdict.method]})"))
    console.print(verdict.summary, soft_wrap=True)


def _print_metric(console: Console, metric: MetricResult, report: Report) -> None:
    rate = metric.type == "conversion"
    level: Callable[[float | None], str] = percent if rate else decimal
    confidence = f"{100 * (1 - report.alpha):g}%"
    traits = [metric.type, f"{metric.goal} is better"]
    traits += [f"guardrail {metric.guardrail}"] if metric.guardrail else []
    console.print(f"\n{metric.key} ({', '.join(traits)})", style="bold")

    def counts_row(name: str, counts: Counts, prob_best: float | None = None) -> list[str]:
        return [
            name,
            f"{counts.users:,}",
            f"{counts.conversions:,}",
            level(counts.mean),
            between(counts.interval, level),
            percent(prob_best, 1),
        ]

    holdout, random = metric.groups.holdout, metric.groups.random
    named = [(row.key + (" (removed)" if row.removed else ""), row) for row in metric.variants]
    rows = [counts_row(name, row, row.prob_best) for name, row in named]
    rows += [counts_row("(holdout)", holdout)] if holdout.users else []
    rows += [counts_row(f"(random) {row.key}", row) for row in random.variants if row.users]
    counted, mean = ("Converted", "Rate") if rate else ("Non-zero", "Mean")
    console.print(table(["Variant", "Users", counted, mean, f"{confidence} interval", "P(best)"], rows))

    sequential = report.verdict.method == "sequential"
    effects = [_effect(name, row.effect, rate, sequential) for name, row in named if row.effect]
    effects += [_effect("(holdout)", holdout.effect, rate, sequential)] if holdout.effect else []
    if effects:
        effect = "Effect (points)" if rate else "Effect"
        interval = f"Always-valid {confidence}" if sequential else f"{confidence} interval"
        tests = ["p"] if sequential else ["p", "Holm's p"]
        console.print(
            table([f"Against {metric.variants[0].key}", effect, "Relative", interval, *tests], effects)
        )
    if holdout.effect:
        console.print("The holdout's effect is against everyone in the variants.")
    omnibus = metric.omnibus
    if len(metric.variants) > 2 and not sequential and omnibus.p_value is not None:
        name = "Chi-square" if rate else "ANOVA's F"
        console.print(f"{name} {omnibus.statistic:.3f}, p {p_value(omnibus.p_value)}")
    if metric.model:
        _print_model(console, metric.model, confidence)


def _effect(name: str, effect: Effect, rate: bool, sequential: bool) -> list[str]:
    """A live report shows only the figures that stay valid while it is watched."""

    def size(value: float | None) -> str:
        return (
            "-"
            if value is None
            else "+" * (value > 0) + decimal(100 * value if rate else value, 3 if rate else 4)
        )

    relative = "-" if effect.relative is None else f"{effect.relative:+.1%}"
    interval = effect.sequential_interval if sequential else effect.interval
    p_values = [effect.sequential_p_value] if sequential else [effect.p_value, effect.adjusted_p_value]
    return [name, size(effect.estimate), relative, between(interval, size), *map(p_value, p_values)]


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
        console.print(
            table([f"Under {model.chosen}", "Mean", f"{confidence} credible", "P(beats control)"], rows)
        )
    if model.note:
        console.print(model.note)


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
        saved = report.bandit.saved
        checks.append(
            f"Conversions saved against an even split: about {saved:,.0f} ({low:,.0f} to {high:,.0f})."
        )
    return checks
