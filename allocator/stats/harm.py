"""Whether a treatment's harm to a guardrail is shown, or ruled out. Each test is one-sided and always valid.

Arrays are [..., treatment], which leaves out the control.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from allocator.stats.arrays import Bools, Floats, ratio
from allocator.stats.effects import Contrast, against_control
from allocator.stats.sums import Metric, Sample

# The harm beyond its tolerance that a healthy guardrail has ruled out, as a share.
REAL_HARM = 0.25

# Harm must be caught early, so this boundary is tightest on fewer events than the verdict's.
_SCALE = 10.0
_ENOUGH_ALIKE = 100  # units that all have one value
# The recent windows' alpha is spent evenly until about this many events, and ever more slowly after.
_LONG_RUN = 25_000.0
RECENT_EVENTS = 175.0  # in the smallest window
RECENT_GROWTH = 3.0  # from each window to the next


class Loss(NamedTuple):
    """How much worse each treatment is than the control."""

    metric: Metric
    pairs: Contrast
    base: Floats  # what a percent of harm is a percent of

    @classmethod
    def of(cls, metric: Metric, sample: Sample, full_rate: float = 0.0) -> "Loss":
        """A rate's base is the smaller of p and 1 - p. Where some users have yet to send their events,
        `full_rate` is the p that those who have sent theirs show."""
        base = np.abs(sample.means[..., :1])
        if sample.binary:
            full = np.maximum(base, full_rate)
            base = np.fmin(base, ratio((1 - full) * base, full))
        return cls(metric, against_control(sample), base)

    @property
    def excess(self) -> Floats:
        """Beyond the tolerance."""
        return -self.metric.sign * self.pairs.estimate - self.metric.tolerance / 100 * self.base

    def is_shown(self, alpha: float) -> Bools:
        return self.excess > self._radius(alpha)

    def is_ruled_out(self, alpha: float) -> Bools:
        is_constant = (self.pairs.null_variance == 0) & (self.pairs.events >= _ENOUGH_ALIKE)
        radius = np.where(is_constant, 0.0, self._radius(alpha))
        return self.excess + radius < REAL_HARM * self.base

    def upper_percent(self, alpha: float) -> Floats:
        """The most harm that is not ruled out."""
        return self.metric.tolerance + 100 * ratio(self.excess + self._radius(alpha), self.base)

    def is_shown_in_window(self, alpha: float, window: int, events_so_far: Floats) -> Bools:
        """For the latest users, in the `window`th of the windows that slide along with them.

        One of m events passes a high z about z * density(z) / m times an event (Pickands 1969), which is
        held to the share of `alpha` that this window may spend on an event by now.
        """
        size = RECENT_EVENTS * RECENT_GROWTH**window
        spent_an_event = 0.75 * 0.25**window * _spending(events_so_far) * alpha
        z = np.sqrt(-special.lambertw(-2 * np.pi * np.minimum(size * spent_an_event, 0.1) ** 2, -1).real)
        shown: Bools = self.excess > z * np.sqrt(self.pairs.safe_variance)
        return shown

    def _radius(self, alpha: float) -> Floats:
        return self.pairs.radius(min(2 * alpha, 1.0), _SCALE)


def _spending(events: Floats) -> Floats:
    """A density over all the events that there will ever be."""
    return 0.5 / _LONG_RUN * np.minimum(1.0, ratio(_LONG_RUN, events) ** 2)
