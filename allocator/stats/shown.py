"""Which of an effect's intervals the terminal and the dashboard show, and what they say beside a verdict."""

from collections.abc import Iterator
from typing import NamedTuple

from allocator.stats.plain import Interval
from allocator.stats.results import Effect, Report, Verdict
from allocator.stats.wording import names


class Shown(NamedTuple):
    interval: Interval | None
    p_value: float | None


def is_watched(report: Report) -> bool:
    """A node's report is read again and again, and its experiment is ended by someone who has read it."""
    return report.as_of is not None


def shown(effect: Effect, report: Report) -> Shown:
    """The verdict's own test where there is one, and otherwise one that allows for how the report is read."""
    if effect.verdict_interval is not None or effect.verdict_p_value is not None:
        return Shown(effect.verdict_interval, effect.verdict_p_value)
    if is_watched(report):
        return Shown(effect.sequential_interval, effect.sequential_p_value)
    return Shown(effect.interval, effect.adjusted_p_value)


def is_planned(report: Report) -> bool:
    """Its verdict is group-sequential, so the primary metric's intervals are not the always-valid ones."""
    return is_watched(report) and report.phase == "live" and report.verdict.method == "fixed_horizon"


def interval_remark(report: Report) -> str | None:
    """What sets the primary metric's intervals apart from the others."""
    reasons = ["the plan's early looks"] * is_planned(report)
    reasons += ["there being several treatments"] * (len(report.metrics[0].variants) > 2)
    if report.phase == "shadow" or report.metrics[0].withheld or not reasons:
        return None
    return f"The treatments' intervals here are the verdict's, which allow for {' and for '.join(reasons)}."


def has_doubts(verdict: Verdict, control: str) -> bool:
    """A treatment is ahead on the primary metric, but another metric speaks against going ahead."""
    return bool(set(verdict.winners) - {control} and (verdict.unproven or verdict.worse))


def beaten_label(report: Report) -> str:
    """A variant that is beaten only on the data so far may yet catch up."""
    is_final = report.verdict.status in ("winner", "no_difference") or not is_watched(report)
    return "Beaten" if is_final else "Behind so far"


def verdict_facts(report: Report) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    verdict = report.verdict
    if report.phase == "shadow" or verdict.status == "invalid":
        return
    if is_watched(report) and verdict.status in ("winner", "no_difference"):
        yield "Rests on", f"{verdict.users:,} of {report.users:,} users, whose windows have closed"
    if verdict.beaten:
        yield beaten_label(report), names(verdict.beaten)
    if verdict.unproven:
        yield "Harm not ruled out", names(verdict.unproven)
    if verdict.worse:
        yield "Clearly worse on", names(verdict.worse)
    if verdict.final_from:
        yield "Windows close", f"{verdict.final_from[:19].replace('T', ' ')} UTC"
