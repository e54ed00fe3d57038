"""Variants' levels with the trend taken out: each one's chance of being best, and what a bandit saved."""

import numpy as np

from allocator.stats.arrays import Bools, Floats, ratio
from allocator.stats.best import best_of_betas, best_of_normals
from allocator.stats.effects import Contrast
from allocator.stats.sums import Evidence, Metric, Sample


def chance_of_best(metric: Metric, sample: Sample, effects: Contrast, active: Bools) -> Floats:
    """[variant]; NaN for one that is removed or cannot be compared."""
    users, chances = sample.users.sum(axis=0), np.full(len(active), np.nan)
    if sample.binary and not sample.has_covariate and np.count_nonzero(sample.users.any(axis=1)) == 1:
        rivals = active & (users > 0)
        if rivals.sum() > 1:
            worth = 1 / sample.repeats.of_pairs(effects.a, effects.b).factor.max() if sample.repeats else 1.0
            conversions = sample.total.sum(axis=0)[rivals]
            good, bad = 1 + worth * conversions, 1 + worth * (users[rivals] - conversions)
            chances[rivals] = (
                best_of_betas(good, bad) if metric.goal == "higher" else best_of_betas(bad, good)
            )
        return chances
    # Pooled posteriors would credit a variant with the good epochs in which it had most of the traffic.
    level, variance = _levels(sample, effects)
    rivals = active & (variance > 0)
    if rivals.sum() > 1:
        chances[rivals] = best_of_normals(metric.sign * level[rivals], np.sqrt(variance[rivals]))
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
    users = sample.users.sum(axis=0)
    if sample.binary:
        control_share = ratio(users[1:], users[0] + users[1:])
    else:
        pooled = sample.pooled()
        noise = ratio(pooled.residual_scatter[0], users**2)
        control_share = np.clip(np.nan_to_num(ratio(noise[0], noise[0] + noise[1:]), nan=0.5), 1e-6, 1 - 1e-6)
    variance = effects.safe_variance
    of_control = (variance * control_share)[variance > 0]
    control = of_control.min() if of_control.size else np.nan
    return np.append(0.0, effects.estimate), np.append(control, variance - control)
