"""The joint sums of a unit's totals, for a metric that is a ratio or has a covariate.

The variables are the metric's numerator and, for a ratio, its denominator; and then, if there is a covariate,
the same from before enrolment. Arrays begin with one axis or two of variables.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import ROUNDING, Floats, ratio

# With fewer units that did anything before enrolment, a slope would only fit their noise.
_LEAST_WITH_COVARIATE = 10


@dataclass(frozen=True)
class Moments:
    is_ratio: bool
    nonzero: Floats  # [variable, ...], units
    sums: Floats  # [variable, ...]
    products: Floats  # [variable, variable, ...]

    @property
    def width(self) -> int:
        """How many variables make the metric itself."""
        return 2 if self.is_ratio else 1

    @property
    def has_covariate(self) -> bool:
        return len(self.sums) > self.width

    def map(self, change: Callable[[Floats], Floats]) -> "Moments":
        return Moments(self.is_ratio, change(self.nonzero), change(self.sums), change(self.products))

    def now(self) -> "Moments":
        return self._part(slice(self.width))

    def before(self) -> "Moments":
        return self._part(slice(self.width, None))

    def scatters(self, users: Floats) -> Floats:
        """Each cell's sums of products of deviations from its means."""
        scatters = self.products - self.sums[:, None] * self.sums[None] / np.maximum(users, 1)
        return np.where(np.abs(scatters) > ROUNDING * np.abs(self.products), scatters, 0.0)

    def _part(self, part: slice) -> "Moments":
        return replace(
            self, nonzero=self.nonzero[part], sums=self.sums[part], products=self.products[part, part]
        )


class Tangent(NamedTuple):
    """A function of the variables' means: its value and gradient at one point (the delta method)."""

    level: Floats
    gradient: Floats  # [variable, ...]


def tangents(centre: Floats, width: int) -> list[Tangent]:
    """Of the metric, and of its covariate if it has one. NaN where a denominator is zero."""
    found = []
    for first in range(0, len(centre), width):
        level, gradient = centre[first], np.zeros_like(centre)
        gradient[first] = 1.0
        if width == 2:
            level = ratio(centre[first], centre[first + 1])
            gradient[first] = ratio(1.0, centre[first + 1])
            gradient[first + 1] = -level * gradient[first]
        found.append(Tangent(level, gradient))
    return found


def covariance(one: Floats, scatters: Floats, other: Floats) -> Floats:
    found: Floats = np.einsum("i...,ij...,j...->...", one, scatters, other)
    return found


def scatter_along(gradient: Floats, scatters: Floats) -> Floats:
    """That of a combination of the variables. What is left when they cancel is rounding, and no evidence."""
    scatter = covariance(gradient, scatters, gradient)
    size = np.einsum("i...,ii...->...", gradient**2, scatters)
    return np.where(scatter <= ROUNDING * size, 0.0, scatter)


def slope(now: Floats, before: Floats, scatters: Floats, with_covariate: Floats) -> Floats:
    """Of the metric on its covariate, given their gradients (CUPED: Deng, Xu, Kohavi and Walker 2013).

    The scatters take no account of who had which variant, so the adjustment cannot favour one.
    """
    fitted = ratio(covariance(now, scatters, before), scatter_along(before, scatters))
    return np.where(with_covariate >= _LEAST_WITH_COVARIATE, np.nan_to_num(fitted), 0.0)
