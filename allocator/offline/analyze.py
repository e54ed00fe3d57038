"""The report on a finished experiment, from files with a row per user or a row per variant."""

from dataclasses import replace

from allocator.offline.evidence import report_on_counts, report_on_units
from allocator.offline.per_user import read_units
from allocator.offline.per_variant import read_counts
from allocator.offline.request import Request
from allocator.offline.source import Source
from allocator.stats.results import Report


def analyze(source: Source, request: Request) -> Report:
    tables = source.open(request.columns)
    title = ", ".join(path.stem for path in source.paths)
    notes: list[str] = []
    if request.variant is None and len(tables) == 1:
        notes.append("Without --variant, the file's rows are all taken as one variant.")
    if request.users:
        return report_on_counts(read_counts(source, tables, request, notes), request, title, notes)

    reading = read_units(source, tables, request, notes)
    report = report_on_units(reading.units, request, title, notes)
    if column := reading.unmerged_users:
        return _without_verdict(
            report,
            f"values of {column!r} repeat, yet each row was counted as a user. Add --user {column} to merge "
            "each user's rows, or --independent-rows if each row was randomised by itself",
        )
    if reading.without_identical:
        other = report_on_units(reading.without_identical, replace(request, by=None), title, [])
        if (other.verdict.status, other.verdict.winners) != (report.verdict.status, report.verdict.winners):
            return _without_verdict(
                report,
                "the verdict depends on the identical rows. Add --duplicates drop if they were exported "
                "twice, or --duplicates keep if each is an event of its own",
            )
    return report


def _without_verdict(report: Report, reason: str) -> Report:
    summary = f"Do not act on this report: {reason}."
    return replace(report, verdict=replace(report.verdict, status="invalid", winners=[], summary=summary))
