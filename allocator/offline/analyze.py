"""The report on a finished experiment, from a file with a row per user or a row per variant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from allocator.core.errors import Invalid
from allocator.counting.cells import UnitColumns, UnitTotals, count_cells
from allocator.offline.rows import Source, kept, kept_labels, usable_rows
from allocator.offline.table_cells import Codes, Labels, identities, labels, numbers, refuse_cells
from allocator.offline.tables import Column, Table, open_table, release_memory
from allocator.offline.variants import control_first, natural, one_spelling, shares
from allocator.stats.arrays import Bools, Floats
from allocator.stats.layout import Layout
from allocator.stats.report import report
from allocator.stats.results import Report
from allocator.stats.simulate import check_alpha
from allocator.stats.sums import Cells, Evidence, Metric, Sums

_EXPORT = ("reason", "epoch", "propensity", "enrolled_at")
_GROUPS = ("holdout", "random")
_PHASES: tuple[Literal["shadow", "holdback"], ...] = ("shadow", "holdback")
_MOST_CELLS = 5_000_000
_MOST_PAYERS = 100_000
_BATCHES_SEARCHED_FOR_REPEATS = 10


@dataclass(frozen=True)
class Request:
    """Names of columns, but for `control` and `weights`."""

    variant: str
    metrics: tuple[str, ...] = ()
    guardrails: tuple[str, ...] = ()
    lower: tuple[str, ...] = ()  # metrics whose goal is lower
    users: str | None = None
    conversions: str | None = None
    control: str | None = None
    user: str | None = None
    epoch: str | None = None
    weights: str | None = None
    alpha: float = 0.05
    margin: float = 10.0

    def __post_init__(self) -> None:
        if self.users or self.conversions:
            if not (self.users and self.conversions) or self.metrics or self.guardrails or self.user:
                raise Invalid(
                    "--users and --conversions go together, and without --metric, --guardrail or --user."
                )
        elif not self.metrics:
            raise Invalid(
                "Give --metric for a row per user, or --users and --conversions for a row per variant."
            )
        if unknown := [name for name in self.lower if name not in (*self.measured, self.conversions)]:
            raise Invalid(f"--lower names {unknown[0]!r}, which is not among the metrics.")
        if self.variant in (*self.measured, self.users, self.conversions, self.user, self.epoch):
            raise Invalid(f"Column {self.variant!r} cannot be the variant and something else too.")
        if not 0 < self.margin < np.inf:
            raise Invalid("margin is a percent of the control's mean, and must be above 0.")
        check_alpha(self.alpha)

    @property
    def measured(self) -> list[str]:
        return list(dict.fromkeys((*self.metrics, *self.guardrails)))

    def metric(self, name: str, binary: bool) -> Metric:
        goal_is_lower, guardrail = name in self.lower, name in self.guardrails
        return Metric(
            name, "conversion" if binary else "value", "lower" if goal_is_lower else "higher", guardrail
        )


@dataclass(frozen=True)
class _Rows:
    variants: Labels
    epochs: Codes
    values: Mapping[str, Floats]
    reasons: Labels | None = None

    def take(self, which: Bools | Codes) -> "_Rows":
        return _Rows(
            Labels(self.variants.names, self.variants.codes[which]),
            self.epochs[which],
            {name: values[which] for name, values in self.values.items()},
            self.reasons and Labels(self.reasons.names, self.reasons.codes[which]),
        )

    def cells(self) -> Cells:
        totals = [UnitTotals(values) for values in self.values.values()]
        counts = count_cells(UnitColumns(self.variants.codes, totals, self.epochs))
        metrics = [Metric(name, "value") for name in self.values]
        epochs = range(int(self.epochs.max(initial=0)) + 1)
        return Layout(counts, metrics, range(len(self.variants.names)), epochs).compared()


def analyze(source: Source, request: Request) -> Report:
    notes: list[str] = []
    named = _named(request.variant, *request.measured, request.users, request.conversions, request.user)
    table = open_table(source.path, named, source.encoding)
    evidence = (_from_counts if request.users else _from_users)(source, table, request, notes)
    if request.weights is not None:
        weights = shares(request.weights, list(evidence.variants), notes)
        evidence = replace(evidence, weights=np.broadcast_to(weights, evidence.cells.users.shape))
    users = evidence.cells.users
    if unmatched := users[np.count_nonzero(users, axis=1) == 1].sum():
        notes.append(f"Users whose epoch has no other variant ({unmatched:,.0f}) add nothing to the effects.")
    evidence = replace(evidence, alpha=request.alpha, margin=request.margin)
    return report(evidence, source.path.stem, notes_before=notes)


def _named(*names: str | None) -> list[str]:
    return [name for name in names if name]


def _given(reasons: Labels, *wanted: str) -> Bools:
    return np.isin(reasons.codes, [at for at, name in enumerate(reasons.names) if name in wanted])


def _from_counts(source: Source, table: Table, request: Request, notes: list[str]) -> Evidence:
    assert request.users and request.conversions
    columns = table.read(_named(request.variant, request.epoch, request.users, request.conversions))
    counts = {
        name: numbers(columns[name], source.decimal, whole=True)
        for name in (request.users, request.conversions)
    }
    for name, values in counts.items():
        refuse_cells(columns[name], (values < 0) | (values % 1 > 0), "is not a count")
    excess = counts[request.conversions] > np.nan_to_num(counts[request.users], nan=np.inf)
    if excess.any():
        variant = columns[request.variant].cells[int(excess.argmax())].as_py()
        refuse_cells(columns[request.conversions], excess, f"gives {variant!r} more conversions than users")
    keys = {name: labels(columns[name]) for name in _named(request.variant, request.epoch)}
    codes: dict[str, Codes | Floats] = {name: found.codes for name, found in keys.items()}
    codes[request.users] = counts[request.users]
    keep = usable_rows(source, columns, codes, {request.conversions: counts[request.conversions]}, notes)

    rows = _placed(request, keys, keep, notes, export=False)
    added = replace(rows, values={name: kept(values, keep) for name, values in counts.items()}).cells()
    if added.users.max() > 1:
        hint = "" if request.epoch else "; if the split changed between them, name their period with --epoch"
        notes.append(f"Rows of the same variant were added together{hint}.")
    users, conversions = (added.metrics[name].total for name in (request.users, request.conversions))
    cells = Cells(users, {request.conversions: Sums(conversions, conversions, conversions)})
    return Evidence(tuple(rows.variants.names), (request.metric(request.conversions, True),), cells)


def _from_users(source: Source, table: Table, request: Request, notes: list[str]) -> Evidence:
    rows, metrics = _read_users(source, table, request, notes)
    evidence = Evidence(tuple(rows.variants.names), metrics, Cells(np.zeros(0), {}))
    if rows.reasons is not None:
        holdout, random = (rows.take(_given(rows.reasons, group)) for group in _GROUPS)
        evidence = replace(
            evidence,
            holdout=replace(holdout, epochs=holdout.epochs * 0).cells(),
            random=replace(random, epochs=random.epochs * 0).cells(),
            bandit="bandit" in rows.reasons.names and metrics[0].type == "conversion",
            phase=next((phase for phase in _PHASES if phase in rows.reasons.names), "live"),
        )
        rows = rows.take(~_given(rows.reasons, *_GROUPS))
    payers = {metric.key: _payers(rows, metric.key) for metric in metrics if metric.type == "value"}
    return replace(evidence, cells=rows.cells(), payers=payers)


def _read_users(
    source: Source, table: Table, request: Request, notes: list[str]
) -> tuple[_Rows, tuple[Metric, ...]]:
    export = all(map(table.has, _EXPORT))
    if export:
        request = replace(request, epoch=request.epoch or "epoch")
        notes.append(
            "Read as an export: effects are measured by epoch, without the holdout and the random bucket."
        )
    elif request.epoch is None and table.has("epoch"):
        notes.append("The epoch column was not used; if the split changed between epochs, add --epoch epoch.")
    labelled = _named(request.variant, request.epoch, "reason" if export else None)
    columns = table.read(_named(*labelled, *request.measured, request.user))
    if table.has("user_id") and not (export or request.user) and _repeats(table):
        notes.append(
            "Some user_id values repeat, yet each row counted as a user: add --user user_id to merge them."
        )

    keys = {name: labels(columns[name]) for name in labelled}
    if export and request.epoch:
        # The holdout and the random bucket are not compared by epoch, so they need none.
        keys[request.epoch].codes[_given(keys["reason"], *_GROUPS)] = 0
    codes = {name: found.codes for name, found in keys.items()}
    if request.user:
        codes[request.user] = identities(columns[request.user])
    values = {name: numbers(columns[name], source.decimal) for name in request.measured}
    keep = usable_rows(source, columns, codes, values, notes)
    columns = {request.user: columns[request.user]} if request.user else {}
    release_memory()
    values = {name: kept(values.pop(name), keep) for name in request.measured}
    reasons = kept_labels(keys["reason"], keep) if export else None
    rows = replace(_placed(request, keys, keep, notes, export), values=values, reasons=reasons)
    metrics = tuple(request.metric(name, bool(((v == 0) | (v == 1)).all())) for name, v in values.items())
    if request.user:
        rows = _merge(rows, metrics, codes[request.user][keep], columns[request.user], keep)
    return rows, metrics


def _repeats(table: Table) -> bool:
    ids = identities(table.read(["user_id"], _BATCHES_SEARCHED_FOR_REPEATS)["user_id"])
    return bool(np.bincount(ids[ids >= 0]).max(initial=0) > 1)


def _placed(
    request: Request, keys: Mapping[str, Labels], keep: Bools, notes: list[str], export: bool
) -> _Rows:
    """Each row's variant and epoch. An export's names were never typed, so they are taken exactly."""
    found = kept_labels(keys[request.variant], keep)
    control = request.control
    if not export:
        found = one_spelling(found, notes)
    elif control is None and (held := _given(keys["reason"], "holdout", "holdback")[keep]).any():
        control = found.names[found.codes[held.argmax()]]
    variants = control_first(found, request.variant, control, not request.users, notes)
    if request.epoch is None:
        return _Rows(variants, np.zeros_like(variants.codes), {})
    epochs = one_spelling(kept_labels(keys[request.epoch], keep), notes)
    if len(epochs.names) * len(variants.names) > _MOST_CELLS:
        raise Invalid(
            f"Column {request.epoch!r} has {len(epochs.names):,} different values, but an epoch is a stretch "
            "with fixed weights, such as a day: check --epoch."
        )
    return _Rows(variants, _in_order(epochs), {})


def _in_order(epochs: Labels) -> Codes:
    """Numbered in order of time: by value where they are whole numbers, and else as they appear."""
    if not all(map(str.isdecimal, epochs.names)):
        return epochs.codes
    order = sorted(range(len(epochs.names)), key=lambda at: natural(epochs.names[at]))
    return np.argsort(order).astype(np.int32)[epochs.codes]


def _merge(rows: _Rows, metrics: Iterable[Metric], ids: Codes, column: Column, keep: Bools) -> _Rows:
    """A user converts once, spends the sum of their rows, and belongs to their first epoch."""
    count = int(ids.max()) + 1
    one_row = np.full(count, -1, dtype=np.int32)
    one_row[ids] = np.arange(len(ids), dtype=np.int32)
    variants = rows.variants
    torn = variants.codes != variants.codes[one_row[ids]]
    if torn.any():
        at = int(torn.argmax())
        user = column.cells[int(np.flatnonzero(keep)[at])].as_py()
        first, second = (variants.names[variants.codes[row]] for row in (at, one_row[ids[at]]))
        raise Invalid(
            f"User {user!r} is in two variants, {first!r} and {second!r} (users in more than one: "
            f"{len(np.unique(ids[torn])):,}); remove such users, or keep their first variant."
        )
    present = one_row >= 0
    if present.sum() == len(ids):
        return rows
    epochs = np.full(count, np.iinfo(np.int32).max, dtype=np.int32)
    np.minimum.at(epochs, ids, rows.epochs)
    totals = {}
    for metric in metrics:
        total = np.bincount(ids, rows.values[metric.key], count)[present].astype(float)
        totals[metric.key] = np.minimum(total, 1) if metric.type == "conversion" else total
    return replace(replace(rows, values={}).take(one_row[present]), epochs=epochs[present], values=totals)


def _payers(rows: _Rows, name: str) -> tuple[Floats, ...]:
    paid = rows.values[name] != 0
    values, variants = rows.values[name][paid], rows.variants.codes[paid]
    most, rng = 2 * _MOST_PAYERS // len(rows.variants.names), np.random.default_rng(0)
    by_variant = (np.sort(values[variants == at]) for at in range(len(rows.variants.names)))
    return tuple(own if len(own) <= most else rng.choice(own, most, replace=False) for own in by_variant)
