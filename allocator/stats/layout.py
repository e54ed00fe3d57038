"""From the long table of sums to the arrays that the statistics take."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from allocator.core.cells import Group
from allocator.core.columns import DAY
from allocator.stats.arrays import Floats
from allocator.stats.capping import capped_rows
from allocator.stats.counts import (
    BY_EPOCH,
    BY_USER,
    EVERY_METRIC,
    EVERY_SLOT,
    PRODUCTS,
    ROW,
    Axis,
    Counts,
    Rows,
    grid,
    of_groups,
)
from allocator.stats.moments import Moments
from allocator.stats.repeats import Products, Repeats
from allocator.stats.sums import (
    DELAY_BUCKETS,
    Amounts,
    Cells,
    Cohorts,
    Deliveries,
    Metric,
    SegmentCells,
    Sums,
    Values,
)

NO_VALUE, OTHER = "(none)", "other"  # as the SQL names them
COMPARED = (Group.COMPARED, Group.BEYOND_PLAN)

_APART = (Group.HOLDOUT, Group.RANDOM)


class _SumsOnDemand(Mapping[str, Sums]):
    """Laid out when asked for, and not kept: with many epochs and variants, each metric's are megabytes."""

    def __init__(self, metrics: Sequence[Metric], lay_out: Callable[[int], Sums]) -> None:
        self._positions = {metric.key: position for position, metric in enumerate(metrics)}
        self._lay_out = lay_out

    def __getitem__(self, key: str) -> Sums:
        return self._lay_out(self._positions[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


@dataclass(frozen=True)
class Layout:
    counts: Counts
    metrics: Sequence[Metric]  # in the order in which they were counted
    slots: Sequence[int]  # of the variants, the control's first
    epochs: range  # their numbers
    late: Collection[int] = ()  # the metrics that cover only some of the users
    # The number of segments, where the keys run through each one's epochs in turn.
    stacked: tuple[int, ...] = ()

    def compared(self) -> Cells:
        return self.cells(COMPARED)

    def apart(self, group: Group) -> Cells:
        """The holdout or the random bucket, as one epoch."""
        return self.cells([group], pooled=True)

    def cells(self, groups: Collection[Group], pooled: bool = False) -> Cells:
        def table(rows: Rows, column: str) -> Floats:
            by_key = self._grid(rows, column, self.epochs.stop * math.prod(self.stacked))
            by_epoch = by_key.reshape(*self.stacked, self.epochs.stop, len(self.slots))[
                ..., self.epochs.start :, :
            ]
            return by_epoch.sum(axis=-2, keepdims=True) if pooled else by_epoch

        users = table(of_groups(self.counts.on(Axis.USERS), groups), "units")
        return Cells(users, _SumsOnDemand(self.metrics, lambda position: self._sums(position, groups, table)))

    def segments(self, dimension: str) -> SegmentCells:
        """The largest first, and days in order."""
        parts = self.counts.segments.get(dimension, {})
        users = {value: rows[rows["axis"] == Axis.USERS] for value, rows in parts.items()}
        values = sorted(value for value in parts if len(users[value]))
        if dimension != DAY:
            values.sort(key=lambda value: (value in (OTHER, NO_VALUE), -_everyone(users[value])))
        # Each one's epochs begin at its own first, so that a year of days is not a year of epochs for each.
        epochs = max((int(np.ptp(users[value]["key"])) + 1 for value in values), default=1)
        stack = [np.empty(0, ROW)]
        for at, value in enumerate(values):
            rows = self._with_everyones_repeats(parts[value]) if value == OTHER else parts[value].copy()
            by_epoch = np.isin(rows["axis"], BY_EPOCH)
            epoch = np.where(by_epoch, rows["key"] - users[value]["key"].min(), 0)
            rows["key"] = np.where(by_epoch, at * epochs + epoch, at)
            stack.append(rows[(epoch >= 0) & (epoch < epochs)])
        counts = Counts(self.counts.metrics, np.concatenate(stack))
        own = replace(self, counts=counts, epochs=range(epochs), stacked=(len(values),))
        holdout, random = (own.apart(group) if group in counts.rows["grp"] else None for group in _APART)
        cells = own.compared()
        events = {
            metric.key: [
                own._values(position, with_value, at)
                for at, with_value in enumerate(cells.metrics[metric.key].nonzero.sum(axis=-2))
            ]
            for position, metric in enumerate(self.metrics)
            if metric.kind.reads_values
        }
        return SegmentCells(values, cells, holdout, random, events, np.full(len(values), np.inf))

    def _with_everyones_repeats(self, rows: Rows) -> Rows:
        """A user who has many rare values was taken for as many users, which hides the design effect."""
        everyone = self.counts.rows
        return np.concatenate(
            [rows[~np.isin(rows["axis"], BY_USER)], everyone[np.isin(everyone["axis"], BY_USER)]]
        )

    def cohorts(self, now: int) -> Cohorts:
        """`now` is the time that the sums are of, in milliseconds."""
        rows = of_groups(self.counts.rows, COMPARED)
        judged = [at for at, metric in enumerate(self.metrics) if at == 0 or metric.guardrail]
        rows = rows[np.isin(rows["metric"], [EVERY_METRIC, *judged])]
        timed = rows[np.isin(rows["axis"], BY_EPOCH) & (rows["key"] < self.epochs.stop)]
        times, time_at = np.unique(timed["cohort"], return_inverse=True)
        places, timed["key"] = np.unique(
            (timed["key"] * len(times) + time_at) * 2 + timed["grp"], return_inverse=True
        )
        epochs, time_at = np.divmod(places // 2, max(len(times), 1))
        counts = Counts(self.counts.metrics, np.concatenate([timed, rows[np.isin(rows["axis"], BY_USER)]]))
        cells = replace(self, counts=counts, epochs=range(len(places))).compared()
        return Cohorts(
            cells, np.maximum(now - times[time_at], 0) / 1000, epochs, places % 2 == Group.COMPARED
        )

    def deliveries(self, now: int) -> dict[str, Deliveries]:
        """Of the primary metric and the guardrails, once they have had events."""
        found = {}
        for position, metric in enumerate(self.metrics):
            if len(rows := self.counts.on(Axis.FIRST_EVENTS, position)):
                ages = np.maximum(now - rows["cohort"], 0) / 1000
                found[metric.key] = Deliveries(
                    np.sort(ages[rows["key"] == 0])[::-1], ages[rows["key"] == 1].min()
                )
        return found

    def values(self) -> dict[str, Values]:
        """Of every metric but a conversion."""
        return {
            metric.key: self._values(
                position,
                self._grid(self.counts.on(Axis.DELAYS, position), "units", DELAY_BUCKETS).sum(axis=0),
            )
            for position, metric in enumerate(self.metrics)
            if not metric.kind.is_binary
        }

    def _values(self, position: int, with_value: Floats, segment: int = 0) -> Values:
        unvalued = self.counts.on(Axis.UNVALUED, position)
        unvalued = unvalued[unvalued["key"] == segment]
        return Values(
            with_value,
            without_value=self._grid(unvalued, "total", segment + 1)[segment],
            other_currency=int((unvalued["units"] - unvalued["total"]).sum()),
            negative=int(self.counts.on(Axis.NEGATIVE, position)["units"].sum()),
            currencies=sorted(map(_currency, self.counts.on(Axis.CURRENCIES, position)["key"].tolist())),
        )

    def amounts(self) -> dict[str, Amounts]:
        return {metric.key: self._amounts(position) for position, metric in enumerate(self.metrics)}

    def _amounts(self, position: int) -> Amounts:
        def buckets(axis: Axis) -> Rows:
            rows = self.counts.on(axis, position)
            rows = rows[np.isin(rows["slot"], self.slots) & (rows["units"] > 0)]
            return rows[np.lexsort((rows["key"], rows["slot"]))]

        rows, pers = buckets(Axis.AMOUNTS), buckets(Axis.AMOUNTS_PER)
        per, total_x_per = (pers["total"], pers["squares"]) if len(pers) else (rows["units"], rows["total"])
        variants = np.searchsorted(self.slots, rows["slot"])
        return Amounts(variants, rows["units"], rows["total"], rows["squares"], per, total_x_per)

    def _sums(self, position: int, groups: Collection[Group], table: Callable[[Rows, str], Floats]) -> Sums:
        def rows(axis: Axis) -> Rows:
            return of_groups(self.counts.on(axis, position), groups)

        sums = self._sums_of(position, rows, table)
        if not rows(Axis.TOTALS)["size"].any():
            return sums
        capped = capped_rows(rows(Axis.TOTALS), rows(Axis.PER), rows(Axis.TOTAL_X_PER))
        return replace(sums, capped=self._sums_of(position, lambda axis: capped.get(axis, rows(axis)), table))

    def _sums_of(
        self, position: int, rows: Callable[[Axis], Rows], table: Callable[[Rows, str], Floats]
    ) -> Sums:
        totals, moments = rows(Axis.TOTALS), None
        is_ratio, has_covariate = self.metrics[position].kind.is_ratio, len(rows(Axis.BEFORE)) > 0
        if is_ratio or has_covariate:
            variables = [Axis.TOTALS, *[Axis.PER] * is_ratio]
            variables += [Axis.BEFORE, *[Axis.PER_BEFORE] * is_ratio] * has_covariate
            moments = _moments(is_ratio, variables, lambda axis, column: table(rows(axis), column))
        return Sums(
            nonzero=table(totals, "units"),
            total=table(totals, "total"),
            squares=table(totals, "squares"),
            users=table(rows(Axis.USERS), "units") if position in self.late else None,
            moments=moments,
            repeats=_repeats(rows, self.slots, self.stacked),
            repeats_as_one=_repeats(rows, [EVERY_SLOT], self.stacked),
        )

    def _grid(self, rows: Rows, column: str, keys: int) -> Floats:
        return grid(rows, column, keys, max(self.slots) + 1).take(self.slots, axis=1)


def _everyone(users: Rows) -> float:
    return float(of_groups(users[users["metric"] == EVERY_METRIC], COMPARED)["units"].sum())


def _moments(is_ratio: bool, variables: list[Axis], table: Callable[[Axis, str], Floats]) -> Moments:
    nonzero, sums = (np.array([table(axis, column) for axis in variables]) for column in ("units", "total"))
    products = np.empty((len(variables), *sums.shape))
    for at, axis in enumerate(variables):
        products[at, at] = table(axis, "squares")
    for (one, first), (other, second) in combinations(enumerate(variables), 2):
        products[one, other] = products[other, one] = table(PRODUCTS[first, second], "total")
    return Moments(is_ratio, nonzero, sums, products)


def _repeats(rows: Callable[[Axis], Rows], slots: Sequence[int], stacked: tuple[int, ...]) -> Repeats | None:
    if not len(rows(Axis.REPEATERS)):
        return None

    def columns(axis: Axis) -> list[Floats]:
        grids = (
            grid(rows(axis), name, math.prod(stacked), EVERY_SLOT + 1)
            for name in ("units", "total", "squares")
        )
        return [one[:, slots].reshape(*stacked, len(slots)) for one in grids]

    def own(axis: Axis) -> Products:
        per_squares, both, total_squares = columns(axis)
        return Products(per_squares, both, both, total_squares)

    per_x_per, total_x_per, total_x_total = columns(Axis.WITH_CONTROL)
    with_control = Products(per_x_per, total_x_per, columns(Axis.PER_WITH_CONTROL)[1], total_x_total)
    users, total, per = columns(Axis.REPEATERS)
    return Repeats.of(users, total, per, own(Axis.BY_ENROLMENT), own(Axis.BY_USER), with_control)


def _currency(key: int) -> str:
    """The reverse of `currency_key` in rules/macros.sql."""
    return key.to_bytes(3).decode() if key > 0 else "one that is no three-letter code"
