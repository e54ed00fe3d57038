"""Variants' levels with the trend taken out: each one's chance of being best, and what a bandit saved."""

import numpy as np

from allocator.stats.arrays import Bools, Floats, ratio
from allocator.stats.best import best_of_betas, best_of_normals
from allocator.stats.effects import Contrast
from allocator.stats.sums import Evidence, Metric, Sample


def chance_of_best(metric: Metric, sample: Sample, effects: Contrast, active: Bools) -> Floats:
    """[..., variant]; NaN for one that is removed or cannot be compared."""
    users, conversions = sample.users.sum(axis=-2), sample.total.sum(axis=-2)
    # Pooled posteriors would credit a variant with the good epochs in which it had most of the traffic.
    has_one_epoch = np.count_nonzero(sample.users.any(axis=-1), axis=-1) == 1
    takes_betas = np.asarray(has_one_epoch & sample.binary & (not sample.has_covariate))
    if sample.repeats:
        design = sample.repeats.of_pairs(effects.a, effects.b).factor.max(axis=-1, keepdims=True)
        users, conversions = users / design, conversions / design
    level, variance = _levels(sample, effects)
    chances = np.full(users.shape, np.nan)
    for at in np.ndindex(takes_betas.shape):
        rivals = active & (users[at] > 0 if takes_betas[at] else variance[at] > 0)
        if rivals.sum() < 2:
            continue
        if takes_betas[at]:
            good, bad = 1 + conversions[at][rivals], 1 + (users - conversions)[at][rivals]
            chances[at][rivals] = (
                best_of_betas(good, bad) if metric.goal == "higher" else best_of_betas(bad, good)
            )
        else:
            chances[at][rivals] = best_of_normals(
                metric.sign * level[at][rivals], np.sqrt(variance[at][rivals])
            )
    return chances


def saved_by_bandit(evidence: Evidence, sample: Sample, effects: Contrast) -> tuple[float, float]:
    """What the total gained over an even split of the same users, and the standard error of that."""
    served = sample.users > 0
    if evidence.weights is not None:
        served |= evidence.weights > 0
    even = served * sample.users.sum(axis=1, keepdims=True) / np.maximum(served.sum(axis=1, keepdims=True), 1)
    moved = (sample.users - even).sum(axis=0)
    level, variance = _levels(sample, effects)
    known = variance > 0
    if known.sum() < 2:
        return np.nan, np.nan
    gain = evidence.metrics[0].sign * moved[known] @ level[known]
    return float(gain), float(np.sqrt(moved[known] ** 2 @ variance[known]))


def _levels(sample: Sample, effects: Contrast) -> tuple[Floats, Floats]:
    """Effects against the control, with each one's variance divided between its two variants."""
    users = sample.users.sum(axis=-2)
    if sample.binary:
        control_share = ratio(users[..., 1:], users[..., :1] + users[..., 1:])
    else:
        noise = ratio(sample.pooled().residual_scatter[..., 0, :], users**2)
        shares = ratio(noise[..., :1], noise[..., :1] + noise[..., 1:])
        control_share = np.clip(np.nan_to_num(shares, nan=0.5), 1e-6, 1 - 1e-6)
    variance = effects.safe_variance
    control = np.fmin.reduce(variance * control_share, axis=-1, keepdims=True, initial=np.nan)
    levels = np.concatenate([np.zeros_like(control), effects.estimate], axis=-1)
    return levels, np.concatenate([control, variance - control], axis=-1)
