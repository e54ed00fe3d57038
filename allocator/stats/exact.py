"""Fisher's exact test, conditional on each epoch's margins."""

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats

# Tables as likely as the observed one must count despite rounding.
_TIE = 1 + 1e-7


def fisher(users: Floats, conversions: Floats) -> float:
    """The two-sided p-value of [epoch, 2] counts. Pooling the epochs would let a trend pass for an effect."""
    everyone, converters = users.sum(axis=1), conversions.sum(axis=1)
    informative = (users.min(axis=1) > 0) & (converters > 0) & (converters < everyone)
    chances, observed = np.ones(1), 0
    for (first, second), (seen, _), drawn in zip(
        users[informative], conversions[informative], converters[informative], strict=True
    ):
        counts = np.arange(max(0, drawn - second), min(first, drawn) + 1)
        cells = np.array([counts, first - counts, drawn - counts, second - drawn + counts])
        log_ways = -special.gammaln(cells + 1).sum(axis=0)
        ways = np.exp(log_ways - log_ways.max())
        chances = np.convolve(chances, ways / ways.sum())
        observed += int(seen - counts[0])
    return min(1.0, float(chances[chances <= chances[observed] * _TIE].sum()))
