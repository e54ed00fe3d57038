"""The ways to test a pair of variants, each of which keeps `alpha` over all the looks that it allows.

A plan's looks follow O'Brien and Fleming's boundary, taken in continuous time so that any number may be made.
It spends half of `alpha`, nearly all of it on paths that the last test would reject too.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, ratio
from allocator.stats.effects import Contrast, boundary, p_values
from allocator.stats.sums import Sample

# The share of alpha that those looks leave. By the reflection principle it is 0.94 to 0.95 at usual levels.
LEFT_FOR_THE_END = 0.94


class Look(Protocol):
    def p_values(self, sample: Sample, pairs: Contrast) -> Floats: ...

    def radius(self, sample: Sample, pairs: Contrast, alpha: Floats) -> Floats:
        """Half the width of the interval that leaves out 0 where the p-value is under `alpha`."""


class AnyTime:
    def p_values(self, sample: Sample, pairs: Contrast) -> Floats:
        return pairs.sequential_p_value()

    def radius(self, sample: Sample, pairs: Contrast, alpha: Floats) -> Floats:
        return np.sqrt(pairs.safe_variance) * boundary(pairs.events, alpha)


@dataclass(frozen=True)
class OnTheWay:
    share: float  # of the planned users

    def p_values(self, sample: Sample, pairs: Contrast) -> Floats:
        z = np.abs(pairs.estimate) / np.sqrt(pairs.safe_variance)
        p: Floats = np.minimum(8 * special.ndtr(-z * np.sqrt(self.share)), 1.0)
        return p

    def radius(self, sample: Sample, pairs: Contrast, alpha: Floats) -> Floats:
        return -special.ndtri(alpha / 8) * np.sqrt(ratio(pairs.safe_variance, self.share))


@dataclass(frozen=True)
class AtTheEnd:
    alpha_left: float = 1.0  # as a share

    def p_values(self, sample: Sample, pairs: Contrast) -> Floats:
        p = p_values(sample, pairs) if sample.binary else pairs.p_value(pairs.safe_variance)
        return np.minimum(p / self.alpha_left, 1.0)

    def radius(self, sample: Sample, pairs: Contrast, alpha: Floats) -> Floats:
        critical = np.asarray(special.stdtrit(pairs.freedom, 1 - self.alpha_left * alpha / 2), dtype=float)
        variance = np.where(pairs.null_variance > 0, pairs.null_variance, np.nan)
        radius: Floats = critical * np.sqrt(variance if sample.binary else pairs.safe_variance)
        return radius
