"""A metric's level and spread, measured on past users."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from allocator.core.errors import Invalid
from allocator.stats.arrays import ROUNDING, Floats
from allocator.stats.wording import figure

_TOO_LARGE_A_SHARE = 0.2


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
    is_never_negative: bool
    largest_share: float  # of the variance, held by one user

    def notes(self, metric: str) -> Iterator[str]:
        spread = "" if self.sd is None else f", with a standard deviation of {figure(self.sd, 4)}"
        earlier = (
            f"; its correlation with the time before is {self.correlation:.2f}" if self.correlation else ""
        )
        yield f"Over {self.users:,} past users, {metric} is {figure(self.mean, 4)}{spread}{earlier}."
        if self.sd is not None and self.largest_share > _TOO_LARGE_A_SHARE:
            yield (
                f"One user holds {self.largest_share:.0%} of the variance, so these sizes are rough: use "
                "more users, or give the metric and this plan a cap."
            )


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
        is_never_negative=bool(during.numerator.min() >= 0),
        largest_share=float(np.abs(deviations).max()) ** 2 / scatter,
    )
