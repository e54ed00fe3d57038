"""Sample ratio mismatch: did users arrive in the proportions that were served?"""

import math

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, ratio
from allocator.stats.sums import Evidence

ALARM = 0.001

_TILTS = np.array(
    [sign * size for size in (0.0007, 0.002, 0.006, 0.02, 0.06, 0.2, 0.6, 2) for sign in (-1, 1)]
)


def srm_p_value(evidence: Evidence) -> float:
    """Always-valid for a live experiment, chi-square for a finished file; NaN without users or weights."""
    if evidence.weights is None:
        return math.nan
    users, weights = evidence.cells.users.copy(), evidence.weights.copy()
    for epoch, variant in evidence.withdrawn:
        # It had its weight for only part of the epoch. The others must still be in proportion to each other.
        users[epoch, variant] = weights[epoch, variant] = 0
        weights[epoch] = ratio(weights[epoch], weights[epoch].sum())
    known = ~np.isnan(weights).any(axis=1)
    users, weights = users[known], weights[known]
    if not users.any():
        return math.nan
    return _chi_square(users, weights) if evidence.timing is None else _sequential(users, weights)


def _sequential(users: Floats, weights: Floats) -> float:
    everyone = users.sum(axis=1)
    expected = [everyone @ np.log1p(weights * step) for step in np.expm1(_TILTS)]
    evidence = np.outer(_TILTS, users.sum(axis=0)) - np.array(expected)
    log_mean = np.logaddexp.reduce(evidence, axis=None) - math.log(evidence.size)
    return math.exp(-max(log_mean, 0.0))


def _chi_square(users: Floats, weights: Floats) -> float:
    observed, expected = users.sum(axis=0), users.sum(axis=1) @ weights
    served = expected > 0
    if observed[~served].any():
        return 0.0
    statistic = np.sum((observed - expected)[served] ** 2 / expected[served])
    return float(special.chdtrc(served.sum() - 1, statistic)) if served.sum() > 1 else math.nan
