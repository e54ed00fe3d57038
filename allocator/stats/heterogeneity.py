"""Whether effects differ between segments, and in which. Among many, some always look as if they did."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from allocator.stats.arrays import Bools, Floats, ratio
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
    def of(cls, pairs: Contrast, users: Floats) -> "SegmentEffects":
        """`users` is [segment, variant]."""
        is_enough = (pairs.events >= _LEAST_EVENTS) & (pairs.least_expected >= _LEAST_EXPECTED)
        variance = np.where(is_enough, pairs.safe_variance, np.nan)
        return cls(pairs.estimate, variance, pairs.events, ratio(users[:, 1:], users[:, :1] + users[:, 1:]))

    def without(self, segments: Bools) -> "SegmentEffects":
        return replace(self, variance=np.where(segments[:, None], np.nan, self.variance))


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


def standing_out(effects: SegmentEffects, alpha: float, sequential: bool) -> Bools:
    """[segment]. The clearest is set aside before the next is tried, or it would make the others look odd."""
    marked = np.zeros(len(effects.estimate), dtype=bool)
    tests = np.count_nonzero(~np.isnan(effects.variance))
    while heterogeneity(rest := effects.without(marked)) < alpha:
        z_squared, events = _against_the_others(rest)
        clearest = np.isclose(z_squared, np.nanmax(z_squared))  # the last two differ from each other alike
        p = sequential_p_value(z_squared, events) if sequential else special.chdtrc(1, z_squared)
        found = np.any(clearest & (p * tests < alpha), axis=-1)
        if not found.any():
            break
        marked |= found
    return marked


def _against_the_others(effects: SegmentEffects) -> tuple[Floats, Floats]:
    """Each effect's z² against that of the other segments together, and the events that it rests on."""
    precision = np.nan_to_num(1 / effects.variance)
    weighted, events = np.nan_to_num(precision * effects.estimate), effects.events * (precision > 0)

    def of_others(values: Floats) -> Floats:
        others: Floats = (1 - np.eye(len(values))) @ values
        return others

    difference = effects.estimate - ratio(of_others(weighted), of_others(precision))
    z_squared = difference**2 / (effects.variance + ratio(1.0, of_others(precision)))
    return z_squared, np.minimum(events, of_others(events))
