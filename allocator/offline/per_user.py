"""Files with a row for each user, or with several."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from allocator.offline import exports, user_column
from allocator.offline.ids import Digests, numbered, repeated
from allocator.offline.labels import Codes
from allocator.offline.merging import identical_rows, merged, mixed_rows, renumbered
from allocator.offline.metrics import MetricColumns, TypedMetric, find_metrics
from allocator.offline.numbers import blanks
from allocator.offline.parsing import Origin, Wanted, read_rows
from allocator.offline.request import Request
from allocator.offline.rows import Rows
from allocator.offline.source import Source, counted
from allocator.offline.tables import Table
from allocator.stats.arrays import Bools


@dataclass(frozen=True)
class Units:
    rows: Rows  # one for each unit
    metrics: Sequence[TypedMetric]
    users: Codes | None = None  # in an export where one user has many units


class Reading(NamedTuple):
    units: Units
    unmerged_users: str | None = None  # a column which shows that the rows are not users
    without_identical: Units | None = None  # the other way to read identical rows, if no option chose


def read_units(source: Source, tables: Sequence[Table], request: Request, notes: list[str]) -> Reading:
    is_export = all(map(exports.is_export, tables))
    if is_export:
        request = replace(request, epoch=request.epoch or exports.EPOCH)
        notes.append(
            "Read as an export: effects are measured by epoch, without the holdout and the random bucket."
        )
    elif request.epoch is None and tables[0].has("epoch"):
        notes.append("The epoch column was not used; if the split changed between epochs, add --epoch epoch.")
    found = find_metrics(request, tables, is_export)
    wanted = _wanted(source, request, found, is_export)
    used = [*request.columns, *wanted.amounts, *wanted.optional]
    user = request.user
    if not (user or request.independent_rows) and (user := user_column.by_name(tables, used)):
        wanted = replace(wanted, guessed=[*wanted.guessed, user])
    rows, origins = read_rows(source, tables, request, replace(wanted, user=user), notes)
    found = [_with_usable_covariate(metric, rows, request, notes) for metric in found]
    units = Units(rows, [metric.typed(rows.numbers, request, is_export) for metric in found])

    if rows.users is None or not len(repeated(rows.users)):
        is_checked = not (user or request.independent_rows or is_export)
        return Reading(units, user_column.by_repeats(tables, used, request.variant) if is_checked else None)
    if request.user:
        return _by_user(units, rows.users, origins, request, notes)
    if is_export:
        notes.append("Users are enrolled more than once, so the rows are the units, and errors are by user.")
        return Reading(replace(units, users=numbered(rows.users)))
    if user and user_column.is_category(tables, user, request.variant):
        return Reading(units, user_column.by_repeats(tables, used, request.variant))
    if user_column.repeats_matter(rows.users, rows.variants.codes):
        return Reading(units, unmerged_users=user)
    notes.append(f"A few values of {user} repeat, yet each row counted as a user: --user {user} merges them.")
    return Reading(units)


def _wanted(source: Source, request: Request, metrics: Sequence[MetricColumns], is_export: bool) -> Wanted:
    outcomes = [name for metric in metrics for name in metric.outcomes]
    given = [name for metric in metrics if metric.key in request.covariates for name in metric.covariates]
    guessed = [name for metric in metrics for name in metric.covariates if name not in (*outcomes, *given)]
    counts = [metric.total for metric in metrics if metric.option == "count"]
    denominators = [metric.per for metric in metrics if metric.per]
    asked = [*outcomes, *given]
    if not is_export:
        return Wanted(asked, guessed, guessed, counts, denominators)
    optional = [*guessed, exports.PROPENSITY]
    # An export is blank where a metric does not cover the unit.
    if source.missing == "refuse" and not request.user:
        asked, optional = [], [*asked, *optional]
    return Wanted(asked, optional, (), counts, denominators, is_export=True)


def _with_usable_covariate(
    metric: MetricColumns, rows: Rows, request: Request, notes: list[str]
) -> MetricColumns:
    """Says which covariate was picked up from a file that is no export."""
    if rows.reasons or not metric.before or metric.key in request.covariates:
        return metric
    covariate = "/".join(metric.covariates)
    if not all(name in rows.numbers for name in metric.covariates):
        notes.append(f"{covariate} does not hold only numbers, so it is not the covariate of {metric.key}.")
        return replace(metric, before=None, per_before=None)
    has_blanks = any(blanks(rows.numbers[name]).any() for name in metric.covariates)
    filling = ", with its blanks as 0" if has_blanks else ""
    notes.append(
        f"{covariate} is the covariate of {metric.key}{filling}. If it was not measured before the "
        f"experiment, add --covariate {metric.key}=none."
    )
    return metric


def _by_user(
    units: Units, ids: Digests, origins: Sequence[Origin], request: Request, notes: list[str]
) -> Reading:
    outcomes = {name for metric in units.metrics for name in metric.columns.outcomes}
    covariates = {name for metric in units.metrics for name in metric.columns.covariates} - outcomes

    def merge(keep: Bools, notes: list[str]) -> Units:
        rows, own = (units.rows, users) if keep.all() else (units.rows.take(keep), renumbered(users, keep))
        by_user = merged(rows, own, covariates, notes)
        notes.append(f"Merged {counted(len(rows), 'row')} into {counted(len(by_user), 'user')}.")
        for metric in units.metrics:
            if metric.type == "conversion" and by_user.numbers[metric.columns.total].max() > 1:
                key = metric.columns.key
                notes.append(f"{key} has only 0 and 1, so a user converts once; --count {key} adds them up.")
        return replace(units, rows=by_user)

    with ThreadPoolExecutor(1) as thread:
        comparing = thread.submit(identical_rows, origins)
        users = numbered(ids)
        keep = ~mixed_rows(units.rows, users, origins, request, notes)
        identical = comparing.result() & keep
    if not identical.any():
        return Reading(merge(keep, notes))
    rows = f"{counted(int(identical.sum()), 'row')} identical to an earlier one in every column"
    if request.duplicates == "drop":
        notes.append(f"Left out {rows}.")
        return Reading(merge(keep & ~identical, notes))
    if request.duplicates == "keep":
        notes.append(f"Counted {rows}.")
        return Reading(merge(keep, notes))
    notes.append(f"Counted {rows}; --duplicates drop leaves such rows out.")
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(merge, keep & ~identical, [])
        return Reading(merge(keep, notes), without_identical=other.result())
