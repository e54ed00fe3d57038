"""Distributions for what a payer spends, each with exact leave-one-out scores and a posterior of its mean.

Priors are the usual reference ones (flat in location and log scale), so no result depends on the currency.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from allocator.stats.arrays import ROUNDING, Floats

DRAWS = 20_000

_SHAPES = np.linspace(-6, 6, 25)


@dataclass(frozen=True)
class Fit:
    scores: Floats  # each value's log density, as predicted from all the others
    tail: Floats  # the fitted chance of exceeding each value
    means: Callable[[np.random.Generator], Floats]  # posterior draws, infinite where there is no mean


def normal(values: Floats) -> Fit:
    n, mean = len(values), float(values.mean())
    scatter = float(np.sum((values - mean) ** 2))
    return Fit(
        normal_scores(values, n, mean, scatter),
        normal_tail(values, n, mean, scatter),
        lambda rng: normal_posterior(rng, n, mean, scatter)[0],
    )


def normal_scores(values: Floats, n: float, mean: float, scatter: float) -> Floats:
    """Student's predictive density of each value, from the sums with that value taken out."""
    own = (values - mean) ** 2 * n / (n - 1)
    rest = np.maximum(scatter - own, ROUNDING * scatter)
    constant = special.gammaln((n - 1) / 2) - special.gammaln((n - 2) / 2) - np.log(np.pi * n / (n - 1)) / 2
    scores: Floats = constant - np.log(rest) / 2 - (n - 1) / 2 * np.log1p(own / rest)
    return scores


def normal_tail(values: Floats, n: float, mean: float, scatter: float) -> Floats:
    tail: Floats = special.ndtr((mean - values) / np.sqrt(scatter / (n - 1)))
    return tail


def normal_posterior(
    rng: np.random.Generator, n: float, mean: float, scatter: float
) -> tuple[Floats, Floats]:
    variance = scatter / rng.chisquare(n - 1, DRAWS)
    return rng.normal(mean, np.sqrt(variance / n)), variance


def lognormal(values: Floats) -> Fit:
    logs = np.log(values)
    of_logs = normal(logs)

    def means(rng: np.random.Generator) -> Floats:
        centre, variance = normal_posterior(rng, len(logs), logs.mean(), len(logs) * logs.var())
        return np.exp(centre + variance / 2)

    return Fit(of_logs.scores - logs, of_logs.tail, means)


def pareto(values: Floats) -> Fit:
    """The logarithm of a Pareto value is a shifted exponential, whose predictive density is closed."""
    logs = np.log(values)
    n, m = len(logs), len(logs) - 1
    least, second = np.partition(logs, 1)[:2]
    excess = float(np.sum(logs - least))
    start = np.where(logs == least, second, least)
    rest = np.maximum(excess - (logs - least) - m * (start - least), ROUNDING * excess)
    distance = np.where(logs >= start, logs - start, m * (start - logs))
    scores = np.log(m / n * (m - 1) / rest) - m * np.log1p(distance / rest) - logs

    def means(rng: np.random.Generator) -> Floats:
        shape = rng.gamma(n - 1, 1 / excess, DRAWS)
        scale = np.exp(least - rng.exponential(1 / (n * shape)))
        return np.where(shape > 1, scale * shape / np.where(shape > 1, shape - 1, 1), np.inf)

    return Fit(scores, np.exp(-(logs - least) * m / excess), means)


def weibull(values: Floats) -> Fit:
    """Given the shape, the rate has a Gamma posterior; the shape is summed over a grid."""
    n, top = len(values), float(np.log(values.max()))
    logs = np.log(values) - top
    best = _weibull_shape(logs)
    step = 0.78 / np.sqrt(n)
    shapes = best * np.exp(step * _SHAPES)

    evidence, without = np.empty(len(shapes)), np.full(n, -np.inf)
    for at, shape in enumerate(shapes):
        powers = np.exp(shape * logs)
        total = powers.sum()
        evidence[at] = n * np.log(shape / total) + (shape - 1) * logs.sum()
        rest = np.maximum(total - powers, ROUNDING * total)
        without = np.logaddexp(without, (n - 1) * np.log(shape / rest) + (shape - 1) * (logs.sum() - logs))
    scores = np.log(n - 1) + np.logaddexp.reduce(evidence) - without - top

    def means(rng: np.random.Generator) -> Floats:
        # Interpolating the smooth log posterior spares a pass over the values for each finer shape.
        fine = np.linspace(_SHAPES[0], _SHAPES[-1], 481)
        log_totals = np.log(shapes) + ((shapes - 1) * logs.sum() - evidence) / n
        log_total = np.polynomial.Chebyshev.fit(_SHAPES, log_totals, 12)(fine)
        shape = best * np.exp(step * fine)
        posterior = special.softmax(n * (np.log(shape) - log_total) + shape * logs.sum())
        drawn = rng.choice(len(fine), DRAWS, p=posterior)
        log_scale = (log_total[drawn] - np.log(rng.gamma(n, size=DRAWS))) / shape[drawn]
        draws: Floats = np.exp(top + log_scale + special.gammaln(1 + 1 / shape[drawn]))
        return draws

    powers = np.exp(best * logs)
    return Fit(scores, np.exp(-powers / powers.mean()), means)


def _weibull_shape(logs: Floats) -> float:
    """The most likely shape, by Newton's method on its logarithm. No entry of `logs` is positive."""
    shape = np.pi / np.sqrt(6) / logs.std()
    for _ in range(50):
        weights = special.softmax(shape * logs)
        centre = weights @ logs
        slope = shape * (weights @ (logs - centre) ** 2) + 1 / shape
        change = np.clip((1 / shape + logs.mean() - centre) / slope, -1, 1)
        shape *= np.exp(change)
        if abs(change) < 1e-8:
            break
    return float(shape)
