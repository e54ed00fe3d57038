"""The interval of one variant's mean."""

import numpy as np
from scipy import special

from allocator.stats.sums import Floats, Sample, ratio


def mean_interval(sample: Sample, alpha: float) -> tuple[Floats, Floats]:
    """[variant], over all epochs: Wilson's for a rate, Student's for a value."""
    pooled = sample.pooled()
    users, mean = pooled.users[0], pooled.means
    if sample.binary:
        pull = ratio(special.ndtri(1 - alpha / 2) ** 2, users)
        centre = (mean + pull / 2) / (1 + pull)
        half = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        return np.where(mean == 0, 0.0, centre - half), np.where(mean == 1, 1.0, centre + half)
    scatter = pooled.scatter[0]
    error = np.sqrt(ratio(np.where(scatter > 0, scatter, np.nan), users * (users - 1)))
    half = special.stdtrit(np.maximum(users - 1, 1), 1 - alpha / 2) * error
    return mean - half, mean + half
