"""Reproduce every statistical gate by simulation: `python loadtest/gates.py`. Exits 1 if one is missed."""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from allocator.core.errors import Refusal
from allocator.offline.numbers import numbers
from allocator.offline.readers import open_table
from allocator.stats.arrays import Floats
from allocator.stats.contest import differ_at_any_time, differ_at_horizon
from allocator.stats.effects import all_pairs
from allocator.stats.simulate import Scenario, simulate
from allocator.stats.sums import Sample
from loadtest import guardrail_gates, metric_gates, verdict_gates
from loadtest.gating import SEED, Gate, within

REFERENCE = Scenario(rates=(0.04, 0.05), users=22_332, batch=50)
NO_EFFECT = replace(REFERENCE, rates=(0.04, 0.04))

Spend = Callable[[np.random.Generator, int], Floats]


def run(scenario: Scenario, runs: int, **changes: Any) -> dict[str, Any]:
    return simulate(replace(scenario, **changes), runs, SEED).summary()


def bandit(runs: int) -> Iterator[Gate]:
    ours, split = run(REFERENCE, runs), run(REFERENCE, runs, strategy="split")
    reported = ours["reported"]
    yield within("Regret", ours["regret"], high=36, form=".1f")
    yield within("Mean estimate, in points", 100 * reported["mean_estimate"], 0.95, 1.05, ".2f")
    spread = reported["estimate_sd"] / split["reported"]["estimate_sd"]
    yield within("Its spread, against a split's", spread, high=1.55, form=".2f")
    yield within("Power", reported["rejection_rate"], low=0.6)
    yield within("Power, always valid", ours["sequential"]["rejection_rate"])
    yield within("Split: regret", split["regret"], form=".1f")
    yield within("Split: power", split["reported"]["rejection_rate"])
    yield within("Split: power, always valid", split["sequential"]["rejection_rate"])
    for trend in (0, 0.01, 0.04):
        yield from no_false_winners(replace(NO_EFFECT, trend=trend), runs)


def plain_thompson(runs: int) -> Iterator[Gate]:
    """The fault that the methods remove. Bounds are a published simulation's figures, give or take."""
    plain = partial(run, runs=runs, floor=0, min_users=0)
    effect = plain(REFERENCE)
    yield within("Regret (published 23.1)", effect["regret"], 20, 26, ".1f")
    yield within("Usual test: power (77.5%)", effect["naive"]["rejection_rate"], 0.725, 0.825)
    yield within("Usual test: mean estimate (1.33)", 100 * effect["naive"]["mean_estimate"], form=".2f")
    spread = effect["naive"]["estimate_sd"] / run(REFERENCE, runs, strategy="split")["naive"]["estimate_sd"]
    yield within("Its spread, against a split's (2.76)", spread, form=".2f")
    yield within(
        "Usual test: false winners (15.5%)", plain(NO_EFFECT)["naive"]["rejection_rate"], 0.125, 0.185
    )
    for trend, published in ((0.01, "36.5%"), (0.04, "95.0%")):
        rate = plain(NO_EFFECT, trend=trend)["naive"]["rejection_rate"]
        yield within(f"Usual test: false winners, trend {trend:g} ({published})", rate)


def no_false_winners(scenario: Scenario, runs: int) -> Iterator[Gate]:
    result = run(scenario, runs)
    setting = (
        f"{scenario.strategy}, {len(scenario.rates)} x {scenario.rates[0]:g}, "
        f"{scenario.users:,} by {scenario.batch:,}, trend {scenario.trend:g}"
    )
    yield within(f"False winners: {setting}", result["reported"]["rejection_rate"], high=0.06)
    yield within("  checked after every batch", result["sequential"]["rejection_rate"], high=0.05)


def watched(runs: int) -> Iterator[Gate]:
    for variants in (2, 5):
        alike = replace(NO_EFFECT, rates=(0.04,) * variants, batch=50 if variants == 2 else 200)
        trends = (replace(alike, trend=trend) for trend in (0, 0.01, 0.04))
        for scenario in (*trends, replace(alike, users=9_000, batch=100)):
            yield from no_false_winners(replace(scenario, strategy="split"), runs)
            if variants > 2 or scenario.batch == 100:
                yield from no_false_winners(scenario, runs)


def elsewhere(runs: int) -> Iterator[Gate]:
    for rate, users, batch, trend in (
        (0.002, 400_000, 2_000, 0.002),
        (0.01, 2_000, 50, 0),
        (0.04, 500, 50, 0.04),
        (0.08, 22_332, 100, -0.06),
        (0.1, 5_000, 50, 0.4),
        (0.5, 10_000, 50, 0.2),
        (0.9, 10_000, 500, 0.08),
        (0.04, 2_000_000, 20_000, 0.04),
    ):
        yield from no_false_winners(Scenario((rate, rate), users, batch, trend=trend), runs)
    for rates, users, batch, trend in (((0.01, 0.0125), 92_000, 500, 0.01), ((0.3, 0.33), 12_500, 100, -0.1)):
        reported = run(Scenario(rates, users, batch, trend=trend), runs)["reported"]
        setting = f"{rates[0]:g} against {rates[1]:g}, {users:,} by {batch}, trend {trend:g}"
        bias = reported["mean_estimate"] / (rates[1] - rates[0])
        yield within(f"Estimate over truth: {setting}", bias, 0.95, 1.05, ".2f")
        yield within("  coverage", reported["coverage"], low=0.94)


def late(runs: int) -> Iterator[Gate]:
    slow_best = Scenario(rates=(0.05, 0.08), users=22_400, batch=100, delays=(0, 60))
    yield within(
        "Regret, the better variant slower", run(slow_best, runs // 10)["regret"], high=168, form=".0f"
    )


def price_points(rng: np.random.Generator, count: int) -> Floats:
    return rng.choice([4.99, 9.99, 19.99, 99.99, 999.0], count, p=[0.5, 0.3, 0.15, 0.045, 0.005])


SPENDS: dict[str, tuple[float, Spend]] = {
    "log-normal": (0.05, lambda rng, count: rng.lognormal(3, 1.5, count)),
    "Weibull": (0.05, lambda rng, count: 30 * rng.weibull(0.6, count)),
    "price points": (0.05, price_points),
}


def revenue(runs: int, spends: dict[str, tuple[float, Spend]] = SPENDS) -> Iterator[Gate]:
    rng, looks = np.random.default_rng(SEED), 10
    for name, (paying, spend) in spends.items():
        for size, share in ((2_000, 0.5), (2_000, 0.1), (20_000, 0.5), (20_000, 0.1)):
            users = rng.multinomial(size // looks, [1 - share, share], (runs, looks, 1))
            payers = rng.binomial(users, paying)
            cells = np.repeat(np.arange(payers.size), payers.ravel())
            values = spend(rng, len(cells))
            total, squares = (
                np.bincount(cells, v, payers.size).reshape(payers.shape) for v in (values, values**2)
            )
            steps = Sample(users.astype(float), payers.astype(float), total, squares, binary=False)
            so_far = steps.map(lambda cells: np.cumsum(cells, axis=1))
            end = so_far.map(lambda cells: cells[:, -1])
            once = differ_at_horizon(end, all_pairs(end), 0.05).mean()
            ever = differ_at_any_time(all_pairs(so_far), 0.05).any(axis=1).mean()
            setting = f"{name}, {size:,} users, {1 - share:.0%}/{share:.0%}"
            yield within(f"False winners: {setting}", once, high=0.065)
            yield within("  checked ten times", ever, high=0.065)


def custom(scenario: Scenario, runs: int) -> Iterator[Gate]:
    result = run(scenario, runs)
    yield within("Regret", result["regret"], form=".1f")
    yield within("Finds a winner", result["reported"]["rejection_rate"])
    yield within("Coverage", result["reported"]["coverage"], low=0.94)
    yield from no_false_winners(replace(scenario, rates=scenario.rates[:1] * len(scenario.rates)), runs)


def real_spend(path: Path) -> dict[str, tuple[float, Spend]]:
    spend = numbers(open_table(path, ["spend"]).read(["spend"])["spend"])
    paid = spend[spend > 0]
    return {path.stem: (len(paid) / len(spend), lambda rng, count: rng.choice(paid, count))}


def main() -> int:
    own = (bandit, plain_thompson, watched, elsewhere, late, revenue)
    groups: dict[str, Callable[[int], Iterator[Gate]]] = {
        group.__name__: group
        for group in (*own, *metric_gates.GROUPS, *verdict_gates.GROUPS, *guardrail_gates.GROUPS)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=list(groups), help="run only these groups")
    parser.add_argument("--spend", type=Path, help="also resample this file's spend column, a row per user")
    parser.add_argument("--rates", type=float, nargs="+", help="check a bandit at these rates instead")
    parser.add_argument("--users", type=int, default=REFERENCE.users, help="with --rates")
    parser.add_argument("--batch", type=int, default=REFERENCE.batch, help="with --rates")
    parser.add_argument("--trend", type=float, default=0.0, help="with --rates")
    args = parser.parse_args()
    if args.spend:
        groups["revenue"] = partial(revenue, spends=SPENDS | real_spend(args.spend))
    if args.only:
        groups = {name: groups[name] for name in args.only}
    if args.rates:
        groups = {
            "custom": partial(custom, Scenario(tuple(args.rates), args.users, args.batch, trend=args.trend))
        }

    missed = 0
    for name, group in groups.items():
        print(f"\n{name}")
        for gate in group(args.runs):
            missed += not gate.met
            mark = "" if gate.met else "  MISSED"
            print(f"  {gate.what:<72}{gate.measured:>7}  {gate.target}{mark}", flush=True)
    print(f"\n{missed} missed, at {args.runs:,} runs")
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Refusal as refusal:
        sys.exit(refusal.detail)
