"""The interval of one variant's mean."""

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, ratio
from allocator.stats.repeats import joint_freedom
from allocator.stats.sums import Sample


def mean_interval(sample: Sample, alpha: float) -> tuple[Floats, Floats]:
    """[..., variant], over all epochs: Wilson's for a rate, Student's for a value."""
    pooled = sample.pooled()
    users, mean = pooled.users[..., 0, :], pooled.means
    freedom, factor = np.maximum(pooled.measured[..., 0, :] - 1, 1), np.ones_like(users)
    if sample.repeats:
        factor, known_with = sample.repeats.of_means()
        freedom = joint_freedom(freedom, known_with)
    if sample.binary:
        pull = ratio(special.ndtri(1 - alpha / 2) ** 2 * factor, users)
        centre = (mean + pull / 2) / (1 + pull)
        half = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        return np.where(mean == 0, 0.0, centre - half), np.where(mean == 1, 1.0, centre + half)
    scatter = pooled.residual_scatter[..., 0, :]
    error = np.sqrt(ratio(np.where(scatter > 0, scatter * factor, np.nan), users * (users - 1)))
    half = np.asarray(special.stdtrit(freedom, 1 - alpha / 2), dtype=float) * error
    return mean - half, mean + half
