"""The gates on ratios, covariates, caps, segments and users who repeat. `loadtest.gates` runs them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from allocator.core.cells import Group
from allocator.core.metric_kinds import MetricType
from allocator.counting.cells import Segments, UnitColumns, UnitTotals, Users, count_cells
from allocator.stats.arrays import Floats, Ints
from allocator.stats.contest import differ_at_any_time, differ_at_horizon
from allocator.stats.effects import all_pairs, p_values
from allocator.stats.layout import Layout
from allocator.stats.moments import Moments
from allocator.stats.report import report
from allocator.stats.results import MetricResult, SegmentedReport
from allocator.stats.segments import split_report
from allocator.stats.sums import Evidence, Metric, Sample
from loadtest.gating import SEED, Gate, within

Rng = np.random.Generator
_METRICS_AT_ONCE = 20  # each an experiment of its own, on the same users


class Design(NamedTuple):
    """Each user's epoch and variant, and how far through the experiment they came."""

    epochs: Ints
    variants: Ints
    progress: Floats


def split(rng: Rng, users: int, share: float = 0.5) -> Design:
    return Design(np.zeros(users, np.intp), (rng.random(users) < share).astype(np.intp), np.zeros(users))


def drifting(rng: Rng, users: int, epochs: int) -> Design:
    """The treatment's weight goes from 10% to 90%."""
    numbers = np.arange(users) * epochs // users
    shares = 0.1 + 0.8 * numbers / (epochs - 1)
    return Design(numbers, (rng.random(users) < shares).astype(np.intp), np.arange(users) / users)


def sample_of(design: Design, variables: list[Floats], is_ratio: bool, binary: bool = False) -> Sample:
    epochs = int(design.epochs.max()) + 1
    cells = 2 * design.epochs + design.variants

    def added(values: Floats | None) -> Floats:
        return np.bincount(cells, values, 2 * epochs).reshape(epochs, 2).astype(float)

    moments = Moments(
        is_ratio,
        np.array([added((one != 0).astype(float)) for one in variables]),
        np.array([added(one) for one in variables]),
        np.array([[added(one * other) for other in variables] for one in variables]),
    )
    return Sample.of_moments(added(None), moments, binary)


class Rates(NamedTuple):
    row: float  # of p < 0.05 in the report's row
    once: float  # of a winner at a fixed horizon
    any_time: float  # of one by the always-valid verdict, at the end
    estimate: float


def rates(runs: int, draw: Callable[[Rng], Sample]) -> Rates:
    rng, found = np.random.default_rng(SEED), []
    for _ in range(runs):
        sample = draw(rng)
        pairs = all_pairs(sample)
        tests = p_values(sample, pairs) < 0.05, differ_at_horizon(sample, pairs, 0.05)
        found.append([one[0] for one in (*tests, differ_at_any_time(pairs, 0.05), pairs.estimate)])
    return Rates(*np.nanmean(np.array(found, dtype=float), axis=0))


def clicks(rng: Rng, design: Design, trend: float = 0.0, more_views: float = 0.0) -> list[Floats]:
    """Clicks and views, and the same before, of users who differ in both. Later users have fewer views."""
    users = len(design.variants)
    activity, appetite = rng.lognormal(1.5, 1.2, users), rng.beta(0.5, 6, users)
    views = rng.poisson(activity * (1 + more_views * design.variants) * (1 - 0.8 * design.progress))
    earlier = rng.poisson(activity)
    rate = np.minimum(appetite * (1 + trend * design.progress), 1)
    totals = rng.binomial(views, rate), views, rng.binomial(earlier, appetite), earlier
    return [one.astype(float) for one in totals]


def ratios(runs: int) -> Iterator[Gate]:
    def click_rate(design: Callable[[Rng], Design], width: int, **world: float) -> Callable[[Rng], Sample]:
        def draw(rng: Rng) -> Sample:
            drawn = design(rng)
            return sample_of(drawn, clicks(rng, drawn, **world)[:width], is_ratio=True)

        return draw

    def order_value(share: float) -> Callable[[Rng], Sample]:
        def draw(rng: Rng) -> Sample:
            orders = rng.poisson(0.05, 10_000).astype(float)
            spent = orders * rng.lognormal(3, 1, len(orders))
            return sample_of(split(rng, len(orders), share), [spent, orders], is_ratio=True)

        return draw

    settings = {
        "clicks per view, 2,000 users": click_rate(lambda rng: split(rng, 2_000), 2),
        "clicks per view, with a covariate": click_rate(lambda rng: split(rng, 2_000), 4),
        "clicks per view, 50% more views": click_rate(lambda rng: split(rng, 2_000), 4, more_views=0.5),
        "clicks per view, 90/10": click_rate(lambda rng: split(rng, 5_000, 0.1), 4),
        "clicks per view, 100 epochs, rate doubling": click_rate(
            lambda rng: drifting(rng, 5_000, 100), 4, trend=1, more_views=0.5
        ),
        "order value, 500 orders": order_value(0.5),
        "order value, 500 orders, 95/5": order_value(0.05),
    }
    for name, draw in settings.items():
        yield within(f"False winners: {name}", rates(runs, draw).once, high=0.065)


def covariates(runs: int) -> Iterator[Gate]:
    def visits(lift: float, width: int = 2, epochs: int = 1, binary: bool = False) -> Callable[[Rng], Sample]:
        """Their correlation with the time before is 0.76."""

        def draw(rng: Rng) -> Sample:
            design = split(rng, 10_000) if epochs == 1 else drifting(rng, 10_000, epochs)
            habit = rng.gamma(0.585, 1.85 / 0.585, 10_000) * (1 + design.progress)
            totals = rng.poisson(habit * (1 + lift * design.variants)), rng.poisson(habit)
            variables = [(one > 0 if binary else one).astype(float) for one in totals]
            return sample_of(design, variables[:width], is_ratio=False, binary=binary)

        return draw

    adjusted = rates(runs, visits(0.08))
    yield within("Power at +8%, always valid, with no covariate", rates(runs, visits(0.08, 1)).any_time)
    yield within("  with it", adjusted.any_time, low=0.68)
    yield within("  estimate over truth", adjusted.estimate / (0.08 * 1.85), 0.95, 1.05, ".2f")
    yield within("False winners, at a fixed horizon", rates(runs, visits(0)).once, high=0.055)
    yield within("  in 100 epochs, with a trend", rates(runs, visits(0, epochs=100)).once, high=0.06)
    yield within("  of a conversion", rates(runs, visits(0, binary=True)).once, high=0.06)


def caps(runs: int) -> Iterator[Gate]:
    def revenue(cap: float) -> Callable[[Rng], Sample]:
        def draw(rng: Rng) -> Sample:
            payers = rng.binomial(100_000, [0.042, 1.2 * 0.042])
            spent = [np.minimum(rng.lognormal(3, 1.5, count), cap) for count in payers]
            nonzero, total, squares = (np.array([[np.sum(one**k) for one in spent]]) for k in range(3))
            return Sample(np.full((1, 2), 100_000.0), nonzero, total, squares, binary=False)

        return draw

    yield within("Power at 20% more payers, always valid, no cap", rates(runs, revenue(np.inf)).any_time)
    at_99 = float(np.exp(3 + 1.5 * 2.326))
    yield within("  capped at the payers' 99th percentile", rates(runs, revenue(at_99)).any_time, low=0.7)


def counted(units: UnitColumns, kind: MetricType, epochs: int) -> tuple[Evidence, Layout]:
    """Through the SQL that the service runs."""
    metrics = tuple(Metric(str(at), kind) for at in range(len(units.metrics)))
    layout = Layout(count_cells(units), metrics, [0, 1], range(epochs))
    holdout = layout.apart(Group.HOLDOUT)
    return Evidence(("a", "b"), metrics, layout.compared(), holdout=holdout, holdout_comparable=True), layout


def by_segment(
    design: Design, codes: Ints, totals: list[UnitTotals], kind: MetricType
) -> list[SegmentedReport]:
    """A report for each metric, as if it were the only one."""
    segments = Segments("country", list(map(str, range(codes.max() + 1))), codes, merges_epochs=True)
    units = UnitColumns(design.variants, totals, design.epochs + 1, segments=segments)
    evidence, layout = counted(units, kind, int(design.epochs.max()) + 2)
    alone = [Evidence(evidence.variants, (metric,), evidence.cells) for metric in evidence.metrics]
    return [split_report(report(one), one, "country", layout.segments("country")) for one in alone]


def segments(runs: int) -> Iterator[Gate]:
    rng, sizes = np.random.default_rng(SEED), 1 / np.arange(1, 11)

    def conversions(design: Design, codes: Ints, lift: float = 0.0) -> UnitTotals:
        rate = (0.03 + 0.01 * codes) * (1 + design.progress) * (1 + lift * design.variants * (codes == 2))
        return UnitTotals((rng.random(len(codes)) < rate).astype(float))

    def reports(
        epochs: int, kind: MetricType, draw: Callable[[Design, Ints], UnitTotals]
    ) -> list[SegmentedReport]:
        found = []
        for _ in range(max(runs // 5 // _METRICS_AT_ONCE, 1)):
            design = split(rng, 20_000) if epochs == 1 else drifting(rng, 20_000, epochs)
            codes = rng.choice(10, 20_000, p=sizes / sizes.sum())
            found += by_segment(design, codes, [draw(design, codes) for _ in range(_METRICS_AT_ONCE)], kind)
        return found

    for name, found in {
        "a conversion": reports(1, "conversion", conversions),
        "400 epochs and a trend": reports(400, "conversion", conversions),
        "clicks per view": reports(1, "ratio", lambda design, _: UnitTotals(*clicks(rng, design))),
    }.items():
        marked = np.mean([any(one.stands_out for one in each.segments) for each in found])
        differ = np.mean([p is not None and p < 0.05 for each in found for p in each.heterogeneity.values()])
        yield within(f"A/A by 10 segments, some marked: {name}", float(marked), high=0.05)
        yield within("  heterogeneity under 0.05", float(differ), high=0.065)
    found = reports(1, "conversion", lambda design, codes: conversions(design, codes, lift=1))
    right = np.mean([any(one.stands_out and one.value == "2" for one in each.segments) for each in found])
    yield within("A segment of 2,300 users whose 5% doubles is marked", float(right), low=0.8)


def per_request(rng: Rng, runs: int, users: int, epochs: int = 1, taste: float = 0.0) -> list[MetricResult]:
    """About 10 requests a user, 10% held out. With `taste`, the treatment suits only half of them."""
    found = []
    for _ in range(max(runs // _METRICS_AT_ONCE, 1)):
        people = np.repeat(np.arange(users), rng.geometric(0.1, users))
        design = split(rng, len(people)) if epochs == 1 else drifting(rng, len(people), epochs)
        held = (rng.random(users) < 0.1)[people]
        slots = np.where(held, 0, design.variants)
        treated = 0.5 if epochs == 1 else 0.1 + 0.8 * design.epochs / (epochs - 1)
        propensities = np.where(held, 1.0, np.where(slots == 1, treated, 1 - treated))
        totals = []
        for _ in range(_METRICS_AT_ONCE):
            liking = 1 + taste * rng.choice([-1, 1], users)[people] * slots
            rate = rng.beta(0.5, 4, users)[people] / 2 * liking
            totals.append(UnitTotals((rng.random(len(people)) < rate).astype(float)))
        groups = np.where(held, Group.HOLDOUT, Group.COMPARED)
        units = UnitColumns(slots, totals, design.epochs, groups, users=Users(people, propensities))
        found += report(counted(units, "conversion", epochs)[0]).metrics
    return found


def repeats(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def significant(results: list[MetricResult], holdout: bool = False) -> float:
        effects = [one.groups.holdout.effect if holdout else one.variants[1].effect for one in results]
        return float(np.mean([one is not None and (one.p_value or 1) < 0.05 for one in effects]))

    alike = per_request(rng, runs // 2, 2_000)
    yield within(
        "A/A by request, p < 0.05: the holdout's effect", significant(alike, holdout=True), high=0.07
    )
    yield within("  the treatment's", significant(alike), high=0.06)
    for epochs in (1, 20):
        mixed = per_request(rng, runs // 5, 2_000, epochs, taste=0.9)
        name = f"A treatment that helps some users and harms as many, {epochs} epochs"
        yield within(name, significant(mixed), high=0.07)


GROUPS = (ratios, covariates, caps, segments, repeats)
