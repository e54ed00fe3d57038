import numpy as np
import pytest
from scipy import integrate, stats

from allocator.stats.bandit import floored, next_weights, posteriors
from allocator.stats.best import COARSE, best_of_betas
from allocator.stats.delays import EDGES, project
from allocator.stats.sums import Timing
from tests.stats.builders import HOUR, PURCHASE, delayed, grid, live


def weights(alpha, beta, users, floor=0.1, goal="higher"):
    return next_weights(*grid([alpha, beta, users]), floor=floor, min_users=100, goal=goal)


def steady_flow(age, rates, mean_delays):
    """The expected counts of 100 users a second in each variant, with exponential delays."""
    ages = np.arange(age)[::-1] + 0.5
    seen = np.minimum(EDGES, np.minimum(ages, HOUR)[:, None])
    delays = [
        100 * r * np.diff(stats.expon.cdf(seen, scale=d)).sum(0)
        for r, d in zip(rates, mean_delays, strict=True)
    ]
    return Timing(ages, np.full((age, len(rates)), 100.0), {"purchase": np.array(delays)}, age)


@pytest.mark.parametrize(
    ("alpha", "beta"),
    [
        ([41, 51], [961, 951]),
        ([1, 1, 2], [1, 101, 3]),
        ([1, 400_000], [20, 9_600_000]),
        ([0.5, 3.5], [40.5, 90.5]),
        ([990, 50, 7], [12, 1, 1]),
    ],
)
def test_the_chance_of_being_best_matches_direct_integration(alpha, beta):
    def beats_the_rest(quantile, at):
        rate = stats.beta.ppf(quantile, alpha[at], beta[at])
        return np.delete(stats.beta.cdf(rate[:, None], alpha, beta), at, axis=1).prod(axis=1)

    quantiles = np.linspace(0, 1, 4001)
    expected = [integrate.trapezoid(beats_the_rest(quantiles, at), quantiles) for at in range(len(alpha))]
    assert best_of_betas(*grid([alpha, beta])) == pytest.approx(expected, abs=3e-4)
    assert best_of_betas(*grid([alpha, beta]), COARSE) == pytest.approx(expected, abs=3e-3)


def test_a_certain_winner_leaves_the_rest_their_floor():
    assert floored(np.array([1.0, 0, 0, 0]), 0.05) == pytest.approx([0.85, 0.05, 0.05, 0.05])


def test_weights_stay_even_until_every_variant_has_enough_users():
    assert weights([2, 60], [99, 41], [99, 100]).tolist() == [0.5, 0.5]
    assert weights([2, 60], [99, 41], [100, 100]) == pytest.approx([0.1, 0.9])
    assert weights([2, 60], [99, 41], [100, 100], goal="lower") == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("variants", [1, 2, 7, 50])
@pytest.mark.parametrize("part", [0, 0.2, 1])
def test_weights_are_shares_above_the_floor_alone_or_in_a_stack(variants, part):
    alpha, beta = 10 ** np.random.default_rng(variants).uniform(-1, 6, (2, 5, variants))
    stack = next_weights(alpha, beta, alpha + beta, floor=part / variants, min_users=0, goal="higher")
    assert stack.sum(axis=1) == pytest.approx(1)
    assert stack.min() >= part / variants - 1e-12
    assert weights(alpha[3], beta[3], [100] * variants, part / variants) == pytest.approx(stack[3])


def test_closed_windows_give_the_plain_count():
    alpha, beta = posteriors(live([100, 0], [90, 0]), (1, 1))
    assert (alpha.tolist(), beta.tolist()) == ([91, 1], [11, 1])


def test_the_projection_of_closed_windows_is_the_plain_count():
    timing = Timing(np.array([3 * HOUR]), grid([100, 50]), {"purchase": delayed([90, 0], 3000)}, 3 * HOUR)
    projection = project(timing, PURCHASE)
    assert projection.rate == pytest.approx([0.9, 0])
    assert projection.users == pytest.approx([100, 50])


def test_an_open_window_is_not_a_failure():
    projection = project(steady_flow(1200, [0.05, 0.08], [0.01, 600]), PURCHASE)
    assert projection.rate[0] == pytest.approx(0.05, rel=0.01)
    assert projection.rate[1] == pytest.approx(0.08, rel=0.25)
    assert projection.users[1] < projection.users[0] <= 120_000


@pytest.mark.parametrize("age", [0, 0.2, 1.5, 5])
def test_a_demonstration_learns_within_seconds(age):
    alpha, beta = posteriors(live([500, 500, 0], [25, 100, 0], age=age), (1, 1))
    assert (alpha[2], beta[2]) == (1, 1)
    assert weights(alpha[:2], beta[:2], [500, 500]) == pytest.approx([0.1, 0.9])
