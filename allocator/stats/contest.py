"""Which pairs of variants differ, allowing for how many pairs there are."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from allocator.stats.arrays import Bools, Floats, ratio
from allocator.stats.effects import Contrast
from allocator.stats.linear import linear_if_alike
from allocator.stats.looks import AtTheEnd, Look
from allocator.stats.sums import Sample


@dataclass(frozen=True)
class Omnibus:
    statistic: Floats
    freedom: Floats
    p_value: Floats


def holm(p: Floats) -> Floats:
    """Holm's adjustment along the last axis. A NaN is no test, and stays NaN."""
    order = np.argsort(p, axis=-1)
    left = np.sum(~np.isnan(p), axis=-1, keepdims=True) - np.arange(p.shape[-1])
    stepped = np.maximum.accumulate(np.take_along_axis(p, order, axis=-1) * left, axis=-1)
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.minimum(stepped, 1.0), axis=-1)
    return adjusted


def omnibus(sample: Sample) -> Omnibus:
    """A joint test of every effect against the control. With one epoch it is chi-square or ANOVA."""
    binary, repeats, sample = sample.binary, sample.repeats, linear_if_alike(sample)
    merged = sample.map(lambda cells: cells.sum(axis=-1, keepdims=True))
    everyone = merged.users
    variance = merged.scatter / np.maximum(everyone - 1, 1)
    sizes = np.maximum(sample.users, 1)
    means = sample.total / sizes
    control, treated = sample.users[..., :1], sample.users[..., 1:]
    weight = np.sqrt(everyone * control * treated / np.maximum(control + treated, 1))

    score = np.sum(weight * (means[..., 1:] - means[..., :1]), axis=-2)
    own = np.sum(weight**2 * variance / sizes[..., 1:], axis=-2)
    covariance = (weight * variance / sizes[..., :1]).swapaxes(-1, -2) @ weight
    # A treatment that was never compared has no variance; a 1 in its place leaves the rest as they are.
    covariance += np.eye(own.shape[-1]) * np.where(own > 0, own, 1.0)[..., None]
    score = np.where(own > 0, score, 0.0)
    quadratic = np.vecdot(score, np.linalg.solve(covariance, score[..., None])[..., 0])
    if repeats:
        treatments = np.arange(1, sample.users.shape[-1])
        quadratic = quadratic / repeats.of_pairs(0 * treatments, treatments).factor.max(axis=-1)

    tested = np.sum(own > 0, axis=-1)
    freedom = np.where(tested > 0, tested, np.nan)
    users = everyone.sum(axis=(-1, -2))
    if binary:
        statistic = np.where(tested > 0, ratio(quadratic * users, users - 1), np.nan)
        return Omnibus(statistic, freedom, special.chdtrc(freedom, statistic))
    within = users - np.sum(everyone > 0, axis=(-1, -2))
    unexplained = ratio(np.maximum(within - quadratic, 0), within - freedom)
    statistic = ratio(quadratic / freedom, unexplained)
    return Omnibus(
        statistic, freedom, np.asarray(special.fdtrc(freedom, within - freedom, statistic), dtype=float)
    )


def adjusted(p: Floats, pairs: Contrast) -> Floats:
    """[..., pair]. The tests against the control are one family, and those among the treatments another.

    The second is tested only once the first has found a difference, so that together they keep `alpha` when
    no variants differ.
    """
    with_control = pairs.a == 0
    first, second = holm(p[..., with_control]), holm(p[..., ~with_control])
    gate = np.fmin.reduce(first, axis=-1, keepdims=True, initial=1.0)
    both = np.empty_like(p)
    both[..., with_control], both[..., ~with_control] = first, np.maximum(second, gate)
    return both


def levels(p: Floats, alpha: float) -> Floats:
    """The level at which Holm's procedure tested each of one family, or would test it next."""
    rank = np.argsort(np.argsort(p))
    left = np.count_nonzero(~np.isnan(p)) - np.minimum(rank, np.count_nonzero(holm(p) < alpha))
    level: Floats = alpha / np.maximum(left, 1)
    return level


def p_values_of(look: Look, sample: Sample, pairs: Contrast) -> Floats:
    """Adjusted. At the end, among three or more variants, the omnibus test must agree."""
    p = adjusted(look.p_values(sample, pairs), pairs)
    if isinstance(look, AtTheEnd) and sample.users.shape[-1] > 2:
        return np.maximum(p, np.nan_to_num(omnibus(sample).p_value)[..., None])
    return p


def differ_at_horizon(sample: Sample, pairs: Contrast, alpha: float) -> Bools:
    """[..., pair], for one look."""
    return p_values_of(AtTheEnd(), sample, pairs) < alpha


def differ_at_any_time(pairs: Contrast, alpha: float) -> Bools:
    """[..., pair], valid however often it is asked."""
    return adjusted(pairs.sequential_p_value(), pairs) < alpha
