"""Offline evaluation: a policy replayed from a log, and a model's predictions against what happened."""

from typing import Any

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, ratio
from allocator.stats.plain import Interval, around, number, span

_FEW_REWARDS = 30


def policy_value(rewards: Floats, logged: Floats, target: Floats, alpha: float = 0.05) -> dict[str, Any]:
    """`logged` and `target` are each policy's chance of taking the logged action."""
    weights = target / logged
    rows, z = len(rewards), special.ndtri(1 - alpha / 2)
    weighted = weights * rewards
    ips, snips = weighted.mean(), ratio(weighted.sum(), weights.sum())

    def interval(centre: Floats | float, influence: Floats) -> Interval | None:
        half = z * _error(influence)
        if not half > 0:
            return None
        low = centre - half
        return span(max(float(low), 0.0) if rewards.min() >= 0 else low, centre + half)

    notes = []
    if abs(weights.mean() - 1) > max(4 * _error(weights), 0.01):
        notes.append(
            f"The weights average {weights.mean():.3g}, not 1: the propensities are wrong, or the target "
            "takes actions that the log never tried."
        )
    rewarded = float(np.nan_to_num(ratio(np.abs(weighted).sum() ** 2, weighted @ weighted)))
    if rewarded < _FEW_REWARDS:
        notes.append(
            f"In effect only {rewarded:.0f} rewarded rows carry the estimates, so the intervals are rough."
        )
    return {
        "rows": rows,
        "logged": number(rewards.mean()),
        "logged_interval": interval(float(rewards.mean()), rewards),
        "ips": number(ips),
        "ips_interval": interval(float(ips), weighted),
        "snips": number(snips),
        "snips_interval": interval(snips, ratio(weights * (rewards - snips), weights.mean())),
        "effective_rows": number(ratio(weights.sum() ** 2, weights @ weights)),
        "max_weight": number(weights.max()),
        "notes": notes,
    }


def model_quality(labels: Floats, predictions: Floats, alpha: float = 0.05) -> dict[str, Any]:
    """`rig` is the share of the labels' entropy removed; `calibration` is predicted over seen."""
    z, rate = special.ndtri(1 - alpha / 2), labels.mean()
    given = np.where(labels == 1, predictions, 1 - predictions)
    log_loss = -np.log(np.maximum(given, np.finfo(float).eps)).mean()
    entropy = special.entr(rate) + special.entr(1 - rate)
    calibration = ratio(predictions.mean(), rate)
    auc, auc_error = _auc(labels, predictions)
    return {
        "rows": len(labels),
        "positives": int(labels.sum()),
        "rig": number(1 - ratio(log_loss, entropy)),
        "calibration": number(calibration),
        "calibration_interval": around(
            calibration, z * _error(ratio(predictions - calibration * labels, rate))
        ),
        "auc": number(auc),
        "auc_interval": span(*np.clip([auc - z * auc_error, auc + z * auc_error], 0, 1)),
        "log_loss": number(log_loss),
    }


def _auc(labels: Floats, predictions: Floats) -> tuple[float, float]:
    """The Mann-Whitney form, with DeLong's standard error."""
    positives, negatives = np.sort(predictions[labels == 1]), np.sort(predictions[labels == 0])
    if not (positives.size and negatives.size):
        return np.nan, np.nan
    above, below = _placements(positives, negatives), _placements(negatives, positives)
    return float(above.mean()), float(np.hypot(_error(above), _error(below)))


def _placements(values: Floats, others: Floats) -> Floats:
    """The share of `others` below each value, ties counting half."""
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (
        2 * len(others)
    )


def _error(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan
