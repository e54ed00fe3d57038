"""Differences between variants, measured inside epochs.

Epochs are weighted so that each adds a variance that does not depend on what a bandit learnt earlier (the
idea of Hadad et al. 2021). With one epoch the tests are the usual z-test and Welch's test. A ratio,
or a metric with a covariate, is first made into a plain total a unit.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from allocator.stats.arrays import ROUNDING, Floats, Ints, ratio
from allocator.stats.exact import fisher
from allocator.stats.linear import Joint, Linear, linear_pair
from allocator.stats.repeats import joint_freedom
from allocator.stats.sums import Sample

# The always-valid boundary is tightest at a few times this many events.
VERDICT_EVENTS = 100.0

_LEAST_EXPECTED = 5
# A variant may have missed the rare, large totals if it has under this share of a pair, or its users are
# worth under this many events. Its variance may then fall only so far below the pair's.
_SMALL_SHARE, _FEW_EVENTS, _SLACK = 0.15, 50, 1.25
_CELLS_IN_CACHE = 16_384


@dataclass(frozen=True)
class Contrast:
    """Variant `b` less variant `a`. Arrays are [..., pair], and NaN where the two share no epoch."""

    a: Ints
    b: Ints
    estimate: Floats
    null_variance: Floats  # if the two are alike
    own_variance: Floats  # each with its own spread
    variance: Floats  # the same, unless a small variant's is suspiciously low
    freedom: Floats  # Welch's; infinite for a conversion
    events: Floats  # converters or non-converters, whichever are fewer; for a value, non-zero users
    least_expected: Floats  # the smallest expected count of the pair's table

    @property
    def safe_variance(self) -> Floats:
        """Either variance alone finds false winners when a small variant has missed the rare values."""
        larger = np.maximum(self.null_variance, self.variance)
        return np.where(larger > 0, larger, np.nan)

    def half_width(self, alpha: float) -> Floats:
        variance = np.where(self.variance > 0, self.variance, self.safe_variance)
        return np.asarray(special.stdtrit(self.freedom, 1 - alpha / 2) * np.sqrt(variance), dtype=float)

    def p_value(self, variance: Floats) -> Floats:
        p: Floats = 2 * special.stdtr(self.freedom, -np.abs(ratio(self.estimate, np.sqrt(variance))))
        return p

    def radius(self, alpha: float, scale: float = VERDICT_EVENTS) -> Floats:
        """Half the width of an interval that holds however often it is read."""
        return np.sqrt(self.safe_variance) * boundary(self.events, alpha, scale)

    def sequential_p_value(self) -> Floats:
        return sequential_p_value(self.estimate**2 / self.safe_variance, self.events)


def sequential_p_value(z_squared: Floats, events: Floats) -> Floats:
    r = events / VERDICT_EVENTS
    p: Floats = np.minimum(1.0, np.sqrt(1 + r) * np.exp(-z_squared * r / (2 * (1 + r))))
    return p


def boundary(events: Floats, alpha: Floats | float, scale: float = VERDICT_EVENTS) -> Floats:
    """The z that a normal-mixture test must reach (Robbins 1970)."""
    r = events / scale
    return np.sqrt(ratio(1 + r, r) * np.log((1 + r) / alpha**2))


def against_control(sample: Sample) -> Contrast:
    treatments = np.arange(1, sample.users.shape[-1])
    return contrast(sample, np.zeros_like(treatments), treatments)


def all_pairs(sample: Sample, *, running: bool = False) -> Contrast:
    """Every pair once, the control's pairs first."""
    a, b = np.triu_indices(sample.users.shape[-1], 1)
    return contrast(sample, a, b, running=running)


def p_values(sample: Sample, pairs: Contrast) -> Floats:
    """Two-sided and for one look: Welch's for values; a z-test or, on small counts, Fisher's for rates."""
    if not sample.binary:
        return pairs.p_value(np.where(pairs.variance > 0, pairs.variance, pairs.null_variance))
    p = pairs.p_value(pairs.null_variance)
    for *run, pair in np.argwhere((pairs.least_expected < _LEAST_EXPECTED) & (pairs.events > 0)):
        both = [pairs.a[pair], pairs.b[pair]]
        exact = fisher(sample.users[*run, ...][:, both], sample.total[*run, ...][:, both])
        # It knows nothing of users who repeat.
        p[*run, pair] = max(exact, p[*run, pair]) if sample.repeats else exact
    return p


@dataclass(frozen=True)
class _Side:
    """What a pair needs of one variant's cells. Arrays are [..., variant, epoch]."""

    users: Floats
    divisor: Floats  # users, but 1 for none
    present: Floats
    alone: Floats
    nonzero: Floats
    measured: Floats
    mean: Floats
    scatter: Floats
    noise: Floats  # the variance of the mean

    @classmethod
    def of(cls, cells: Sample) -> "_Side":
        users, scatter = cells.users, cells.scatter
        divisor, alone = np.maximum(users, 1), (users == 1).astype(float)
        mean, noise = cells.total / divisor, _noise(scatter, users)
        return cls(
            users, divisor, users / divisor, alone, cells.nonzero, cells.measured, mean, scatter, noise
        )

    def take(self, variants: Ints) -> "_Side":
        return _Side(*(_take(cells, variants) for cells in vars(self).values()))

    def with_totals(self, linear: Linear) -> "_Side":
        return replace(
            self, mean=linear.mean, scatter=linear.scatter, noise=_noise(linear.scatter, self.users)
        )


class _Sides:
    """Every variant's, from which those of some pairs are taken."""

    def __init__(self, sample: Sample) -> None:
        cells = sample.map(lambda array: np.ascontiguousarray(array.swapaxes(-1, -2)))
        self.everyone = cells.users.sum(axis=-2, keepdims=True)
        self._sides = _Side.of(cells)
        self._moments = moments = cells.moments
        if moments:
            means = moments.sums / self._sides.divisor
            self._joint = Joint(cells.users, moments.nonzero, means, moments.scatters(cells.users))

    def pairs(self, a: Ints, b: Ints) -> tuple[_Side, _Side]:
        one, other = self._sides.take(a), self._sides.take(b)
        if self._moments is None:
            return one, other
        joint_a, joint_b = (Joint(*(_take(cells, side) for cells in self._joint)) for side in (a, b))
        weight = np.sqrt(self.everyone * _information(one, other))
        linear_a, linear_b = linear_pair(joint_a, joint_b, weight, self._moments.width)
        return one.with_totals(linear_a), other.with_totals(linear_b)


def _take(cells: Floats, variants: Ints) -> Floats:
    return cells[..., slice(variants[0], variants[0] + 1) if len(variants) == 1 else variants, :]


def _noise(scatter: Floats, users: Floats) -> Floats:
    return scatter / np.maximum(users * (users - 1), 1)


def _information(a: _Side, b: _Side) -> Floats:
    return a.users * b.users / (a.divisor + b.divisor)


def contrast(sample: Sample, a: Ints, b: Ints, *, running: bool = False) -> Contrast:
    """With `running`, which takes no moments, arrays are [..., epoch, pair]: as it stood after each."""
    sides = _Sides(sample)
    step = max(1, _CELLS_IN_CACHE // max(sides.everyone.size, 1))
    blocks = [
        _add_epochs(*sides.pairs(a[at : at + step], b[at : at + step]), sides.everyone, running)
        for at in range(0, max(len(a), 1), step)
    ]
    sums = np.concatenate(blocks, axis=-2).swapaxes(-1, -2) if running else np.concatenate(blocks, axis=-1)
    weight, difference, size, null, noise_a, noise_b, common = sums[:7]
    users_a, users_b, measured_a, measured_b, nonzero, epochs = sums[7:]

    users = users_a + users_b
    events = np.minimum(nonzero, users - nonzero) if sample.binary else nonzero
    difference = np.where(np.abs(difference) <= ROUNDING * np.abs(size), 0.0, difference)
    null = np.where(null <= (ROUNDING * size) ** 2, 0.0, null)
    if sample.is_ratio:
        # The only unit with a denominator has no residual, which is no sign of precision.
        null, noise_a = (
            np.where(np.minimum(measured_a, measured_b) > 1, one, np.nan) for one in (null, noise_a)
        )
    if sample.binary:
        freedom = np.full_like(weight, np.inf)
    else:
        spare_a = np.maximum(np.minimum(users_a - epochs, measured_a - 1), 1)
        spare_b = np.maximum(np.minimum(users_b - epochs, measured_b - 1), 1)
        welch = ratio((noise_a + noise_b) ** 2, noise_a**2 / spare_a + noise_b**2 / spare_b)
        freedom = np.where(np.isnan(welch), spare_a + spare_b, welch)
    smaller, larger = np.minimum(users_a, users_b), np.maximum(users_a, users_b)
    least_expected = ratio(smaller * events, users)
    worth = np.fmin(least_expected, ratio(size**2 * users, common * larger))  # users * mean² / variance
    is_small = (smaller < _SMALL_SHARE * users) | (worth < _FEW_EVENTS)
    pairs = Contrast(
        a,
        b,
        estimate=ratio(difference, weight),
        null_variance=ratio(null * (users - 1), weight**2 * users),
        own_variance=ratio(noise_a + noise_b, weight**2),
        variance=ratio(np.maximum(noise_a + noise_b, is_small * common / _SLACK), weight**2),
        freedom=freedom,
        events=events,
        least_expected=least_expected,
    )
    if sample.repeats is None:
        return pairs
    design = sample.repeats.of_pairs(a, b)
    return replace(
        pairs,
        null_variance=pairs.null_variance * design.factor,
        own_variance=pairs.own_variance * design.factor,
        variance=pairs.variance * design.factor,
        freedom=joint_freedom(freedom, design.freedom),
    )


def _add_epochs(a: _Side, b: _Side, everyone: Floats, running: bool) -> Floats:
    def add(x: Floats, y: Floats) -> Floats:
        total: Floats = np.cumsum(x * y, axis=-1) if running else np.vecdot(x, y)
        return total

    shared = a.present * b.present
    users = a.divisor + b.divisor
    information = _information(a, b)
    weight_squared = everyone * information
    weight = np.sqrt(weight_squared)
    difference = b.mean - a.mean
    variance = (a.scatter + b.scatter + information * difference**2) * shared / (users - 1)
    borrowed = weight_squared * variance
    return np.array(
        [
            add(weight, shared),
            add(weight, difference),
            add(weight, a.mean),
            add(variance, everyone),
            add(weight_squared, a.noise) + add(borrowed, a.alone),
            add(weight_squared, b.noise) + add(borrowed, b.alone),
            add((a.scatter + b.scatter) * shared / np.maximum(users - 2, 1), everyone),
            add(shared, a.users),
            add(shared, b.users),
            add(shared, a.measured),
            add(shared, b.measured),
            add(shared, a.nonzero) + add(shared, b.nonzero),
            add(shared, shared),
        ]
    )
