"""Many simulated experiments, run through the service's own weights and tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from allocator.core.errors import Invalid
from allocator.stats.arrays import Floats
from allocator.stats.bandit import MIN_EPOCH_USERS, next_weights, posteriors
from allocator.stats.contest import differ_at_any_time, differ_at_horizon, holm
from allocator.stats.delays import EDGES
from allocator.stats.effects import all_pairs
from allocator.stats.plain import number
from allocator.stats.sums import DELAY_BUCKETS, Cells, Evidence, Metric, Sample, Sums, Timing

MAX_VARIANTS = 50
MAX_BATCHES = 200_000

_BATCH_SECONDS = 60.0
_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Scenario:
    rates: tuple[float, ...]  # the control's first
    users: int  # in all
    batch: int = 50
    strategy: Literal["split", "bandit"] = "bandit"
    floor: float | None = None  # percent
    min_users: int = 100
    trend: float = 0.0  # added to every rate, steadily, from the first user to the last
    delays: tuple[float, ...] | None = None  # each variant's mean delay to convert, in batches
    goal: Literal["higher", "lower"] = "higher"
    alpha: float = 0.05

    def __post_init__(self) -> None:
        count = len(self.rates)
        if not 2 <= count <= MAX_VARIANTS:
            raise Invalid(f"rates must hold 2 to {MAX_VARIANTS} rates, such as 0.04,0.05.")
        if not all(0 <= rate <= 1 for rate in self.rates):
            raise Invalid("rates must lie between 0 and 1: write 4% as 0.04.")
        if not all(0 <= rate + self.trend <= 1 for rate in self.rates):
            raise Invalid(f"A trend of {self.trend:g} takes a rate outside 0 to 1.")
        if min(self.users, self.batch) < 1 or self.min_users < 0:
            raise Invalid("users and batch must be at least 1, and min-users at least 0.")
        if self.users > self.batch * MAX_BATCHES:
            raise Invalid(
                f"batch must be at least {math.ceil(self.users / MAX_BATCHES):,} for so many users."
            )
        if self.floor is not None and not 0 <= self.floor * count <= 100:
            raise Invalid(
                f"floor is a percent, and must lie between 0 and {100 / count:g} for {count} variants."
            )
        if self.delays and not (len(self.delays) == count and all(0 <= d < math.inf for d in self.delays)):
            raise Invalid("delays must hold one mean delay for each rate, and none may be negative.")
        check_alpha(self.alpha)

    @property
    def sizes(self) -> Floats:
        """Users in each step. A bandit's weights wait for a full epoch, however small the batches."""
        step = self.batch * (math.ceil(MIN_EPOCH_USERS / self.batch) if self.strategy == "bandit" else 1)
        full, rest = divmod(self.users, step)
        return np.array([step] * full + [rest] * (rest > 0), dtype=float)

    @property
    def metric(self) -> Metric:
        return Metric("conversion", goal=self.goal, window=7 * 24 * 3600)

    @property
    def gains(self) -> Floats:
        return np.array([self.metric.sign * rate for rate in self.rates])

    @property
    def challenger(self) -> int:
        """The best treatment, whose effect is the one estimated."""
        return 1 + int(np.argmax(self.gains[1:]))

    @property
    def effect(self) -> float:
        return self.rates[self.challenger] - self.rates[0]


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    runs: dict[str, Floats]  # each measure, by run
    regret_curve: Floats  # [step], the mean so far

    def summary(self) -> dict[str, Any]:
        def mean(measure: str) -> float | None:
            values = self.runs[measure][~np.isnan(self.runs[measure])]
            return number(values.mean()) if values.size else None

        def test(name: str) -> dict[str, float | None]:
            estimates = self.runs[f"{name} estimate"]
            estimates = estimates[~np.isnan(estimates)]
            return {
                "rejection_rate": mean(f"{name} rejection"),
                "power": mean(f"{name} power") if self.scenario.effect else None,
                "mean_estimate": mean(f"{name} estimate"),
                "estimate_sd": number(estimates.std(ddof=1)) if estimates.size > 1 else None,
                "coverage": mean(f"{name} coverage"),
            }

        return {
            "strategy": self.scenario.strategy,
            "runs": len(self.runs["regret"]),
            "users": self.scenario.users,
            "true_effect": round(self.scenario.effect, 15),
            "regret": mean("regret"),
            "best_ahead_rate": mean("best ahead"),
            "naive": test("naive"),
            "reported": test("reported"),
            "sequential": {
                "rejection_rate": mean("sequential rejection"),
                "power": mean("sequential power") if self.scenario.effect else None,
            },
        }


def check_alpha(alpha: float) -> None:
    if not 0 < alpha <= 0.5:
        raise Invalid("alpha must be above 0 and at most 0.5: write 5% as 0.05.")


def simulate(
    scenario: Scenario, runs: int, seed: int, advance: Callable[[int], None] | None = None
) -> Outcome:
    """`advance` is told how many more runs have finished."""
    if runs < 1 or seed < 0:
        raise Invalid("runs must be at least 1, and seed at least 0.")
    rng = np.random.default_rng(seed)
    steps, variants = len(scenario.sizes), len(scenario.rates)
    at_once = int(np.clip(_CELLS_AT_ONCE // (max(steps, 32) * math.comb(variants, 2)), 1, 500))
    measures, curve = [], np.zeros(steps)
    for done in range(0, runs, at_once):
        sample = play(scenario, min(at_once, runs - done), rng)
        regret = np.cumsum(sample.users @ (scenario.gains.max() - scenario.gains), axis=-1)
        curve += regret.sum(axis=0) / runs
        measures.append({"regret": regret[:, -1].copy(), **judge(scenario, sample)})
        if advance:
            advance(len(regret))
    by_run = {key: np.concatenate([part[key] for part in measures], dtype=float) for key in measures[0]}
    return Outcome(scenario, by_run, curve)


def play(scenario: Scenario, runs: int, rng: np.random.Generator) -> Sample:
    """[run, step, variant]: who enrolled, and how many of them converted in the end."""
    sizes, variants = scenario.sizes, len(scenario.rates)
    progress = (np.cumsum(sizes) - sizes / 2) / scenario.users
    rates = np.array(scenario.rates) + scenario.trend * progress[:, None]
    if scenario.strategy == "split":
        drawn = rng.multinomial(sizes.astype(int), np.full(variants, 1 / variants), (runs, len(sizes)))
        return Sample.of_counts(drawn.astype(float), rng.binomial(drawn, rates).astype(float))

    floor = (20 / variants if scenario.floor is None else scenario.floor) / 100
    users, conversions = np.zeros((2, runs, len(sizes), variants))
    enrolled, seen = np.zeros((2, runs, 1, variants))
    late = _LateConversions(scenario, runs, rng) if scenario.delays else None
    keys, metric = tuple(map(str, range(variants))), scenario.metric
    weights = np.full((runs, variants), 1 / variants)
    for step, size in enumerate(sizes):
        users[:, step] = drawn = rng.multinomial(int(size), weights)
        conversions[:, step] = rng.binomial(drawn, rates[step])
        timing = late.advance(users[:, : step + 1], conversions[:, step]) if late else None
        enrolled[:, 0] += drawn
        seen[:, 0] = late.counts.sum(axis=-1) if late else seen[:, 0] + conversions[:, step]
        evidence = Evidence(
            keys, (metric,), Cells(enrolled, {metric.key: Sums(seen, seen, seen)}), timing=timing
        )
        alpha, beta = posteriors(evidence, (1.0, 1.0))
        weights = next_weights(
            alpha, beta, enrolled[:, 0], floor=floor, min_users=scenario.min_users, goal=scenario.goal
        )
    return Sample.of_counts(users, conversions)


def judge(scenario: Scenario, sample: Sample) -> dict[str, Any]:
    """What each test would have said of each run. A split has one epoch, however many batches."""
    alpha, pair = scenario.alpha, scenario.challenger - 1
    split = scenario.strategy == "split"
    measures: dict[str, Any] = {}
    cells = sample.pooled() if split else sample
    naive, reported = all_pairs(sample.pooled()), all_pairs(cells)
    naive = replace(naive, variance=naive.own_variance)
    tests = (
        # The usual test: all users together, and each variant with its own variance.
        ("naive", naive, holm(naive.p_value(naive.variance)) < alpha),
        ("reported", reported, differ_at_horizon(cells, reported, alpha)),
    )
    for name, pairs, differ in tests:
        estimate = pairs.estimate[:, pair].copy()
        measures |= {
            f"{name} rejection": differ.any(axis=-1),
            f"{name} power": differ[:, pair] & (estimate * scenario.effect > 0),
            f"{name} estimate": estimate,
            f"{name} coverage": np.abs(estimate - scenario.effect) <= pairs.half_width(alpha)[:, pair],
        }
    levels = scenario.metric.sign * np.insert(reported.estimate[:, : len(scenario.rates) - 1], 0, 0.0, axis=1)
    ahead = np.nanargmax(levels, axis=1)
    if split:
        looks = all_pairs(sample.map(lambda cells: np.cumsum(cells, axis=1)[:, :, None, :]))
    else:
        looks = all_pairs(sample, running=True)
    differ = differ_at_any_time(looks, alpha)
    return measures | {
        "best ahead": scenario.gains[ahead] == scenario.gains.max(),
        "sequential rejection": differ.any(axis=(1, 2)),
        "sequential power": (differ[..., pair] & (looks.estimate[..., pair] * scenario.effect > 0)).any(
            axis=1
        ),
    }


class _LateConversions:
    """Lets conversions arrive after exponential delays, and keeps them as the service does."""

    def __init__(self, scenario: Scenario, runs: int, rng: np.random.Generator) -> None:
        self._rng, self._key = rng, scenario.metric.key
        self._step = _BATCH_SECONDS * scenario.sizes[0] / scenario.batch
        self._mean_delays = np.maximum(np.array(scenario.delays) * _BATCH_SECONDS, 1e-9)
        self._pending = np.zeros((runs, len(scenario.sizes), len(scenario.rates)), dtype=np.int64)
        self.counts = np.zeros((runs, len(scenario.rates), DELAY_BUCKETS))

    def advance(self, users: Floats, new_conversions: Floats) -> Timing:
        cohorts = users.shape[1]
        pending = self._pending[:, :cohorts]
        pending[:, -1] = new_conversions
        ages = (np.arange(cohorts)[::-1] + 0.5) * self._step
        before = np.maximum(ages - self._step, 0)[:, None]
        chance = -np.expm1((before - ages[:, None]) / self._mean_delays)
        arrived = self._rng.binomial(pending, chance)
        pending -= arrived
        delay = before - self._mean_delays * np.log1p(-self._rng.random(chance.shape) * chance)
        buckets = np.minimum(np.searchsorted(EDGES, delay, side="right") - 1, DELAY_BUCKETS - 1)
        for variant in range(users.shape[2]):
            self.counts[:, variant] += arrived[:, :, variant] @ np.eye(DELAY_BUCKETS)[buckets[:, variant]]
        return Timing(ages, users, {self._key: self.counts}, age=cohorts * self._step)
