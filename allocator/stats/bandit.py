"""Thompson sampling: Beta posteriors, and the weights that follow from them.

Every array may have leading axes, which is how a simulation runs many experiments at once.
"""

from typing import Literal

import numpy as np

from allocator.stats.arrays import Floats
from allocator.stats.best import COARSE, best_of_betas
from allocator.stats.coverage import as_covered
from allocator.stats.delays import open_windows, project
from allocator.stats.effects import against_control
from allocator.stats.standings import chance_of_best
from allocator.stats.sums import Evidence

# In a smaller epoch a variant at the floor is often absent, and the epoch then measures nothing.
MIN_EPOCH_USERS = 50

# A variant whose chance is below this part of the floor gets the floor alone.
_FLOOR_CREDIT = 0.75


def posteriors(evidence: Evidence, prior: tuple[float, float]) -> tuple[Floats, Floats]:
    """Each variant's alpha and beta on the primary metric, allowing for late conversions."""
    metric = evidence.metrics[0]
    timing = evidence.timing and as_covered(evidence.timing, metric.coverage.lag)
    if timing and open_windows(timing, metric):
        projection = project(timing, metric)
        users, conversions = projection.users, projection.users * projection.rate
    else:
        sample = evidence.cells.sample(metric)
        users, conversions = sample.users.sum(axis=-2), sample.nonzero.sum(axis=-2)
    return prior[0] + conversions, prior[1] + (users - conversions)


def next_weights(
    alpha: Floats,
    beta: Floats,
    users: Floats,
    *,
    floor: float,
    min_users: int,
    goal: Literal["higher", "lower"],
) -> Floats:
    """Shares of 1 for the active variants: even until each has `min_users`, and never under `floor`."""
    chances = best_of_betas(alpha, beta, COARSE) if goal == "higher" else best_of_betas(beta, alpha, COARSE)
    ready = np.min(users, axis=-1, keepdims=True) >= min_users
    return np.where(ready, floored(chances, floor), 1 / alpha.shape[-1])


def weights_from_effects(evidence: Evidence, drawn: list[int], *, floor: float, min_users: int) -> Floats:
    """As `next_weights`, for a reward that is no conversion. Its posteriors are normal, about the effects."""
    metric = evidence.metrics[0]
    sample = evidence.cells.sample(metric)
    takes_users = np.isin(np.arange(len(evidence.variants)), drawn)
    chances = chance_of_best(metric, sample, against_control(sample), takes_users)[drawn]
    if sample.users.sum(axis=0)[drawn].min() < min_users or np.isnan(chances).any():
        return np.full(len(drawn), 1 / len(drawn))
    return floored(chances, floor)


def floored(chances: Floats, floor: float) -> Floats:
    """Adding the floor on top of a variant's chance would explore it twice, and cost a tenth more regret."""
    variants = chances.shape[-1]
    floor = min(floor, 1 / variants)
    excess = np.maximum(chances - _FLOOR_CREDIT * floor, 0)
    weights: Floats = floor + (1 - variants * floor) * excess / excess.sum(axis=-1, keepdims=True)
    return weights
