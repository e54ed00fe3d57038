"""A metric's level and spread, measured on past users."""

import math
from dataclasses import dataclass

import numpy as np

from allocator.core.errors import Invalid
from allocator.stats.arrays import ROUNDING, Floats


@dataclass(frozen=True)
class Totals:
    """A ratio of two totals, each by user."""

    numerator: Floats
    denominator: Floats | None = None  # None for 1

    @property
    def mean(self) -> float:
        divisor = len(self.numerator) if self.denominator is None else self.denominator.sum()
        return float(self.numerator.sum() / divisor) if divisor else math.nan

    def deviations(self) -> Floats:
        """What each user adds to the mean's error: for a ratio, by the delta method."""
        if self.denominator is None:
            return self.numerator - self.mean
        if not self.denominator.sum():
            return np.zeros_like(self.numerator)
        return (self.numerator - self.mean * self.denominator) / float(self.denominator.mean())


@dataclass(frozen=True)
class Baseline:
    users: int
    mean: float
    sd: float | None  # of one user; None for a conversion, whose rate gives it
    correlation: float  # with the time before
    nonzero_share: float
    largest_share: float  # of the variance, held by one user


def measure(during: Totals, before: Totals | None = None) -> Baseline:
    users = len(during.numerator)
    if users < 2:
        raise Invalid("The file must have at least two users, to show how much they differ.")
    if math.isnan(during.mean):
        raise Invalid("The ratio's denominator adds up to 0, so there is no baseline.")
    deviations = during.deviations()
    scatter = float(deviations @ deviations)
    if math.sqrt(scatter / users) <= ROUNDING * abs(during.mean):
        raise Invalid("The metric is the same for every user in the file, so it has no spread to plan from.")
    correlation = 0.0
    if before and (earlier := before.deviations()).any():
        correlation = float(deviations @ earlier) / math.sqrt(scatter * float(earlier @ earlier))
    converts = during.denominator is None and bool(np.isin(during.numerator, (0, 1)).all())
    return Baseline(
        users=users,
        mean=during.mean,
        sd=None if converts else math.sqrt(scatter / (users - 1)),
        correlation=correlation,
        nonzero_share=np.count_nonzero(during.numerator) / users,
        largest_share=float(np.abs(deviations).max()) ** 2 / scatter,
    )
