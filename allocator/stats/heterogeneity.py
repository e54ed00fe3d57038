"""Whether effects differ between segments, and in which. Among many, some always look as if they did."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, ratio
from allocator.stats.effects import Contrast, sequential_p_value

# With fewer events, or fewer expected in the smaller variant, an effect is far from normal.
_LEAST_EVENTS, _LEAST_EXPECTED = 20, 5


@dataclass(frozen=True)
class SegmentEffects:
    """Against the control. Arrays are [segment, treatment]."""

    estimate: Floats
    variance: Floats  # NaN for one that is too small to be tested
    events: Floats
    control_share: Floats  # of the variance, which a segment's treatments have in common

    @classmethod
    def of(cls, contrasts: Sequence[Contrast], users: Floats) -> "SegmentEffects":
        """`users` is [segment, variant]."""
        events = np.array([one.events for one in contrasts])
        expected = np.array([one.least_expected for one in contrasts])
        variance = np.array([one.safe_variance for one in contrasts])
        is_enough = (events >= _LEAST_EVENTS) & (expected >= _LEAST_EXPECTED)
        return cls(
            np.array([one.estimate for one in contrasts]),
            np.where(is_enough, variance, np.nan),
            events,
            ratio(users[:, 1:], users[:, :1] + users[:, 1:]),
        )


def heterogeneity(effects: SegmentEffects) -> float:
    """The p-value of Wald's test that all segments have equal effects: with one treatment, Cochran's Q."""
    tested = ~np.isnan(effects.variance)
    freedom = tested.sum() - tested.any(axis=0).sum()
    if not freedom:
        return np.nan
    # A segment's covariance is diagonal but for the control's part, so Sherman and Morrison invert it.
    shared = np.where(tested, np.sqrt(effects.variance * effects.control_share), 0.0)
    precision = np.where(tested, ratio(1.0, effects.variance * (1 - effects.control_share)), 0.0)
    pull = precision * shared
    scale = 1 / (1 + np.sum(pull * shared, axis=1, keepdims=True))

    def weighted(differences: Floats) -> Floats:
        common: Floats = scale * pull * np.sum(pull * differences, axis=1, keepdims=True)
        return precision * differences - common

    estimate = np.where(tested, effects.estimate, 0.0)
    information = np.diag(precision.sum(axis=0) + ~tested.any(axis=0)) - (scale * pull).T @ pull
    residuals = estimate - np.linalg.solve(information, weighted(estimate).sum(axis=0))
    return float(special.chdtrc(freedom, max(np.sum(residuals * weighted(residuals)), 0.0)))


def against_the_rest(effects: SegmentEffects, sequential: bool) -> Floats:
    """[segment, treatment]: the p-value of its effect being that of all the other segments."""
    precision = np.nan_to_num(1 / effects.variance)
    weighted, events = np.nan_to_num(precision * effects.estimate), effects.events * (precision > 0)

    def of_others(values: Floats) -> Floats:
        others: Floats = (1 - np.eye(len(values))) @ values
        return others

    difference = effects.estimate - ratio(of_others(weighted), of_others(precision))
    z_squared = difference**2 / (effects.variance + ratio(1.0, of_others(precision)))
    if sequential:
        return sequential_p_value(z_squared, np.minimum(events, of_others(events)))
    return np.asarray(special.chdtrc(1, z_squared), dtype=float)
