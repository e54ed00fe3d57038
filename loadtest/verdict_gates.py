"""The gates on verdicts. `loadtest.gates` runs them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Floats
from allocator.stats.bandit import next_weights, posteriors
from allocator.stats.contest import differ_at_any_time, differ_at_horizon, p_values_of
from allocator.stats.effects import all_pairs
from allocator.stats.examine import examined
from allocator.stats.looks import LEFT_FOR_THE_END, AtTheEnd, OnTheWay
from allocator.stats.revenue import revenue_model
from allocator.stats.simulate import Scenario, play
from allocator.stats.srm import ALARM, srm_p_value
from allocator.stats.sums import Cells, Evidence, Metric, Plan, Sample, Sums, Timing
from allocator.stats.verdict import Decision, decide
from loadtest.gating import SEED, Gate, within
from loadtest.timeline import DAY, WEEK, Stream, Timeline

PURCHASE = Metric("purchase", window=WEEK)
_STEPS_A_DAY = 4


class Setting(NamedTuple):
    rates: Sequence[float]
    delay_days: Sequence[float] = (0.01, 0.01)
    daily_users: int = 10_000
    days: int = 28
    is_bandit: bool = False
    planned_users: int | None = None  # a variant


def decisions(rng: np.random.Generator, setting: Setting) -> Iterator[Decision]:
    """One at the end of each day. A bandit is updated every six hours."""
    variants = len(setting.rates)
    line = Timeline(rng, Stream(PURCHASE, setting.rates, DAY * np.array(setting.delay_days)))
    weights = np.full(variants, 1 / variants)
    for step in range(1, _STEPS_A_DAY * setting.days + 1):
        line.enrol(DAY / _STEPS_A_DAY, setting.daily_users // _STEPS_A_DAY, weights)
        plan = None
        if setting.planned_users:
            plan = Plan(setting.planned_users, min(line.users / variants / setting.planned_users, 1))
            line.plan_met_at = min(line.plan_met_at, line.now if plan.share_met == 1 else np.inf)
        if not setting.is_bandit and step % _STEPS_A_DAY:
            continue
        line.deliver()
        evidence = examined(line.evidence(plan=plan))
        if setting.is_bandit:
            users, floor = evidence.cells.users.sum(axis=0), 0.2 / variants
            weights = next_weights(
                *posteriors(evidence, (1, 1)), users, floor=floor, min_users=100, goal="higher"
            )
        if step % _STEPS_A_DAY == 0:
            yield decide(evidence, False, [])


def first_finals(runs: int, setting: Setting) -> list[Decision | None]:
    rng = np.random.default_rng(SEED)
    return [next((one for one in decisions(rng, setting) if one.is_final), None) for _ in range(runs)]


def share(finals: Sequence[Decision | None], status: str) -> float:
    return float(np.mean([one is not None and one.status == status for one in finals]))


def delays(runs: int) -> Iterator[Gate]:
    runs //= 10
    for name, setting in {
        "a bandit, both 5%, delays of 2 d and 0.5 d": Setting((0.05, 0.05), (2, 0.5), is_bandit=True),
        "a split, both 30%, delays of 5 d and 0.1 d": Setting((0.3, 0.3), (5, 0.1), 50_000),
        "a plan, both 1%, delays of 3 d and 1 d": Setting((0.01, 0.01), (3, 1), planned_users=100_000),
    }.items():
        most = 0.065 if setting.planned_users else 0.05  # a plan spends all of alpha, and the runs are few
        yield within(f"False winners: {name}", share(first_finals(runs, setting), "winner"), high=most)
    later = first_finals(runs, Setting((0.05, 0.056), (0.25, 2)))
    yield within("no_difference at a true +12% that comes later", share(later, "no_difference"), high=0.05)
    yield within("  a winner", share(later, "winner"))
    for rates, days in (((0.05, 0.0825), (0.25, 3)), ((0.2, 0.21), (2, 0.1))):
        finals = [one.standing for one in first_finals(runs, Setting(rates, days)) if one]
        covers = [abs(one.pairs.estimate[0] - (rates[1] - rates[0])) <= one.radius[0] for one in finals]
        name = f"A final verdict's interval covers {rates[0]:g} against {rates[1]:g}, with unlike delays"
        yield within(name, float(np.mean(covers)), low=0.94)


def margins(runs: int) -> Iterator[Gate]:
    for rates, users in (((0.05, 0.0515), 10_000), ((0.05, 0.0515), 500_000), ((0.98, 0.96), 10_000)):
        finals = first_finals(runs // 20, Setting(rates, daily_users=users, days=42))
        name = f"no_difference first: {rates[0]:g} against {rates[1]:g}, {users:,} users a day"
        yield within(name, share(finals, "no_difference"), high=0.05)
    alike = first_finals(runs // 20, Setting((0.05, 0.05), daily_users=500_000))
    yield within("no_difference of A/A at 5%, 500,000 users a day", share(alike, "no_difference"), low=0.8)


def by_plan(looks: Sample) -> Floats:
    """[run]: whether a plan's looks find a winner. `looks` is [run, look, epoch, variant]; they are even."""
    count, found = looks.users.shape[1], np.zeros(len(looks.users), dtype=bool)
    for at in range(count):
        sample = looks.map(lambda cells, at=at: cells[:, at])
        look = OnTheWay((at + 1) / count) if at + 1 < count else AtTheEnd(LEFT_FOR_THE_END)
        found |= (p_values_of(look, sample, all_pairs(sample)) < 0.05).any(axis=-1)
    return found


def planned(runs: int) -> Iterator[Gate]:
    def winners(scenario: Scenario, looks: int = 28) -> float:
        rng, found = np.random.default_rng(SEED), []
        for _ in range(max(runs // 250, 1)):
            steps = play(scenario, 250, rng)
            count = steps.users.shape[1]
            so_far = (np.arange(count) < np.linspace(0, count, looks + 1)[1:, None].round())[..., None]
            seen = steps.map(lambda cells, so_far=so_far: cells[:, None] * so_far)
            found.append(by_plan(seen.pooled() if scenario.strategy == "split" else seen))
        return float(np.mean(found))

    def split(*rates: float, looks: int = 28) -> float:
        return winners(Scenario(rates, 672_000, 672_000 // looks, "split"), looks)

    yield within("Power of a plan, 28 looks: 5% against 5.15%, 672,000 users", split(0.05, 0.0515), low=0.75)
    yield within("  false winners", split(0.05, 0.05), high=0.055)
    yield within("  false winners at 0.1%, in 200 looks", split(0.001, 0.001, looks=200), high=0.055)
    yield within("  false winners among 5 variants", split(*[0.2] * 5), high=0.055)
    yield within(
        "The same of a bandit: 4% against 5%, 22,332", winners(Scenario((0.04, 0.05), 22_332)), low=0.6
    )
    yield within("  false winners", winners(Scenario((0.04, 0.04), 22_332)), high=0.055)


def families(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def sample(best: float) -> Sample:
        users = rng.multinomial(120_000, [0.1] * 10, (runs, 1))
        return Sample.of_counts(users.astype(float), rng.binomial(users, [0.05] * 9 + [best]).astype(float))

    # At each of these rates, one family of all 45 pairs has a power of 38%.
    once, any_time = sample(0.0586), sample(0.0616)
    found = differ_at_horizon(once, all_pairs(once), 0.05)[:, 8].mean()
    yield within("Power against the control, 10 variants, 120,000 users", found, low=0.5)
    yield within("  always valid", differ_at_any_time(all_pairs(any_time), 0.05)[:, 8].mean(), low=0.5)
    alike = sample(0.05)
    yield within(
        "  any beaten, of 10 alike",
        differ_at_horizon(alike, all_pairs(alike), 0.05).any(axis=-1).mean(),
        high=0.055,
    )
    finals = first_finals(runs // 20, Setting((0.05, 0.05, 0.05, 0.03), (0.01,) * 4))
    yield within(
        "A winner, where one of four loses and the rest are alike", share(finals, "winner"), high=0.05
    )


def uneven(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def sample(sizes: Sequence[int], paying: float, spend: Callable[[int], Floats] | None) -> Sample:
        users = np.broadcast_to(np.array(sizes, dtype=float), (runs, 1, 2))
        payers = rng.binomial(sizes, paying, users.shape)
        if spend is None:
            return Sample.of_counts(users, payers.astype(float))
        cells, values = np.repeat(np.arange(payers.size), payers.ravel()), spend(payers.sum())
        total, squares = (
            np.bincount(cells, one, payers.size).reshape(users.shape) for one in (values, values**2)
        )
        return Sample(users, payers.astype(float), total, squares, binary=False)

    settings: dict[str, tuple[float, Callable[[int], Floats] | None]] = {
        "log-normal revenue, 1.5": (0.05, lambda count: rng.lognormal(3, 1.5, count)),
        "log-normal revenue, 2": (0.05, lambda count: rng.lognormal(3, 2, count)),
        "a rate of 0.1%": (0.001, None),
        "a rate of 0.4%": (0.004, None),
        "a rate of 2%": (0.02, None),
    }
    for name, (paying, spend) in settings.items():
        pairs = all_pairs(sample((19_000, 1_000), paying, spend))
        missed = np.mean(np.abs(pairs.estimate) > pairs.half_width(0.05))
        yield within(f"A/A at 95/5, the row's interval leaves out 0: {name}", missed, high=0.065)
        pairs = all_pairs(sample((16_000, 4_000), paying, spend))
        yield within("  at 80/20", np.mean(np.abs(pairs.estimate) > pairs.half_width(0.05)), high=0.065)
        even = sample((10_000, 10_000), paying, spend)
        welch = (even.scatter / (10_000 * 9_999)).sum(axis=-1)
        yield within(
            "  its variance at 50/50, over Welch's",
            np.nanmax(all_pairs(even).variance / welch),
            high=1.001,
            form=".3f",
        )


def sample_ratio(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def alarms(users: int, lost: float) -> float:
        """In 28 looks."""
        found = []
        for _ in range(runs // 10):
            drawn = rng.multinomial(users // 28, [0.5, 0.5], 28)
            so_far = np.cumsum(rng.binomial(drawn, [1, 1 - lost]), axis=0, dtype=float)
            timing, weights = Timing(np.zeros(0), np.zeros((0, 2)), {}, 0), np.full((1, 2), 0.5)
            looks = (Evidence(("a", "b"), (), Cells(one[None], {}), weights, timing=timing) for one in so_far)
            found.append(any(srm_p_value(one) < ALARM for one in looks))
        return float(np.mean(found))

    yield within("An alarm at 0.2% of a variant's 30 million users lost", alarms(60_000_000, 0.002), low=0.9)
    yield within("  of 30 million in all", alarms(30_000_000, 0.002))
    yield within("  with none lost", alarms(60_000_000, 0), high=0.005)


def revenue_models(runs: int) -> Iterator[Gate]:
    rng, metric = np.random.default_rng(SEED), Metric("revenue", "value")
    for payers, times in ((50, 50), (50, 200), (150, 50)):
        truth, covered = math.exp(3 + 0.32) * (0.99 + 0.01 * times) / 20, []
        for _ in range(runs // 20):
            counts = rng.binomial(20 * payers, 0.05, 2)
            spent = tuple(rng.lognormal(3, 0.8, n) * np.where(rng.random(n) < 0.01, times, 1) for n in counts)
            sums = Sums(*(np.array([[np.sum(one**power) for one in spent]]) for power in range(3)))
            cells = Cells(np.full((1, 2), 20.0 * payers), {metric.key: sums})
            model = revenue_model(Evidence(("a", "b"), (metric,), cells, payers={metric.key: spent}), metric)
            covered += [row.interval[0] <= truth <= row.interval[1] for row in model.variants if row.interval]
        name = f"Usable revenue models cover: {payers} payers, 1% of whom spend {times} times as much"
        yield within(name, float(np.mean(covered)), low=0.9)


GROUPS = (delays, margins, planned, families, uneven, sample_ratio, revenue_models)
