"""A ratio, or a metric with a covariate, as a plain total a unit, so that one variance formula serves."""

from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Floats, ratio
from allocator.stats.moments import Moments, Tangent, scatter_along, slope, tangents
from allocator.stats.sums import Sample


class Joint(NamedTuple):
    """One side of each pair. Arrays end in [pair, epoch], after their variables."""

    users: Floats
    nonzero: Floats
    means: Floats
    scatters: Floats


class Linear(NamedTuple):
    mean: Floats
    scatter: Floats


def linear_pair(a: Joint, b: Joint, weight: Floats, width: int) -> tuple[Linear, Linear]:
    """Each side is taken at its means under the pair's weights of epochs, so a trend moves both alike."""
    shared, total_weight = weight > 0, weight.sum(axis=-1, keepdims=True)

    def over_epochs(cells: Floats) -> Floats:
        total: Floats = np.sum(cells * shared, axis=-1, keepdims=True)
        return total

    centres = [ratio(np.sum(side.means * weight, axis=-1, keepdims=True), total_weight) for side in (a, b)]
    own = [tangents(centre, width) for centre in centres]
    levels = [now for now, *_ in own]
    if len(a.means) > width:
        users_a, users_b = over_epochs(a.users), over_epochs(b.users)
        now, before = tangents(ratio(users_a * centres[0] + users_b * centres[1], users_a + users_b), width)
        difference = b.means - a.means
        between = (
            difference[:, None] * difference[None] * a.users * b.users / np.maximum(a.users + b.users, 1)
        )
        scatters = over_epochs(a.scatters + b.scatters + between)
        theta = slope(now.gradient, before.gradient, scatters, over_epochs(a.nonzero + b.nonzero)[width])
        theta = np.where(np.isnan(own[0][1].level + own[1][1].level), 0.0, theta)
        levels = [_adjusted(now, earlier, before.level, theta) for now, earlier in own]
    one, other = (
        Linear(
            level.level + np.sum(level.gradient * (side.means - centre), axis=0),
            scatter_along(level.gradient, side.scatters),
        )
        for side, centre, level in zip((a, b), centres, levels, strict=True)
    )
    return one, other


def _adjusted(now: Tangent, before: Tangent, usual: Floats, theta: Floats) -> Tangent:
    return Tangent(
        now.level - theta * np.nan_to_num(before.level - usual),
        now.gradient - theta * np.nan_to_num(before.gradient),
    )


def linear_if_alike(sample: Sample) -> Sample:
    """Each unit's residual from its epoch's level, for a test of whether any variants differ."""
    moments = sample.moments
    if moments is None:
        return sample
    users = sample.users.sum(axis=-1, keepdims=True)
    merged = moments.map(lambda cells: cells.sum(axis=-1, keepdims=True))
    overall = ratio(merged.sums.sum(axis=-2, keepdims=True), users.sum(axis=-2, keepdims=True))
    now, *before = (_gradient(merged, overall, first) for first in range(0, len(merged.sums), moments.width))
    if before:
        with_covariate = merged.nonzero[moments.width].sum(axis=-2, keepdims=True)
        now = now - before[0] * _pooled_slope(now, before[0], merged.scatters(users), with_covariate)
    total = np.sum(now * moments.sums, axis=0)
    scatter = scatter_along(now, moments.scatters(sample.users))
    return Sample(
        sample.users, sample.nonzero, total, scatter + total**2 / np.maximum(sample.users, 1), False
    )


def _gradient(merged: Moments, overall: Floats, first: int) -> Floats:
    """[variable, epoch, 1]. Every epoch is on one scale, though a few of its units may have a denominator."""
    gradient = np.zeros_like(merged.sums)
    gradient[first] = 1.0
    if merged.is_ratio:
        gradient[first + 1] = -np.nan_to_num(ratio(merged.sums[first], merged.sums[first + 1]))
        gradient = np.nan_to_num(ratio(gradient, overall[first + 1]))
    return gradient


def _pooled_slope(now: Floats, before: Floats, scatters: Floats, with_covariate: Floats) -> Floats:
    gradients = np.array([now, before])
    of_residuals = np.einsum("pi...,ij...,qj...->pq...", gradients, scatters, gradients)
    first, second = np.eye(2)
    return slope(first, second, of_residuals.sum(axis=-2, keepdims=True), with_covariate)
