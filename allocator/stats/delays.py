"""Conversions that are still on their way: a user whose window is open is not yet a failure."""

from dataclasses import dataclass

import numpy as np

from allocator.stats.arrays import Floats
from allocator.stats.sums import DELAY_BUCKETS, Metric, Timing

EDGES = np.concatenate([[0.0], 2.0 ** np.arange(DELAY_BUCKETS)])

# How far past the oldest user's age the latest rate of conversion is assumed to go on.
_REACH = 1.5


@dataclass(frozen=True)
class Projection:
    """Arrays are [..., variant]."""

    rate: Floats  # the rate expected once the windows close
    users: Floats  # how many users with closed windows would tell as much


def open_windows(timing: Timing | None, metric: Metric) -> int:
    if timing is None or timing.closed:
        return 0
    return int(timing.users[..., timing.ages < metric.window, :].sum())


def project(timing: Timing, metric: Metric, reach: float = _REACH) -> Projection:
    """Weights each conversion by the inverse of the users old enough to have shown its delay."""
    window, conversions = metric.window, timing.delays[metric.key]
    enrolled = timing.users.swapaxes(-1, -2)
    users = enrolled.sum(axis=-1, keepdims=True)
    # Enrolment times are coarse, so a burst of new users must not look as if it had had no time at all.
    ages = np.minimum(np.maximum(timing.ages, EDGES[1]), window)
    starts, widths = EDGES[:-1], np.diff(np.minimum(EDGES, window))
    lived = enrolled @ np.clip(ages[:, None] - starts, 0, widths)

    oldest = np.max(np.where(enrolled > 0, ages, 0.0), axis=-1, keepdims=True, initial=0.0)
    split = EDGES[np.searchsorted(EDGES, oldest / 2, side="right") - 1]
    # Few users have lived through the latest buckets, so those share one rate.
    late = starts >= split
    span = np.where(late, np.minimum(window, reach * np.maximum(oldest, 1e-9)) - split, widths)
    exposure = np.where(late, np.sum(lived * late, axis=-1, keepdims=True), lived)
    plain = 1 / np.maximum(users, 1)
    worth = np.where(exposure > 0, span / np.where(exposure > 0, exposure, 1), plain)

    rate = np.vecdot(worth, conversions)
    noise = np.vecdot(worth**2, conversions)
    effective = np.where(noise > 0, rate / np.where(noise > 0, noise, 1), 1 / worth[..., -1])
    return Projection(
        rate=np.minimum(rate, 1.0),
        users=np.minimum(users[..., 0], effective),
    )
