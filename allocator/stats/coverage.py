"""How far a metric's pipeline has got, and whether it has stopped.

A quiet night and a rare event bring silence too. So silence counts only where the users who enrolled during
it should have sent events, and is a fault only where the pipeline has not been as silent before.
"""

from dataclasses import replace

import numpy as np

from allocator.stats.arrays import Floats
from allocator.stats.delays import EDGES
from allocator.stats.sums import Coverage, Metric, Timing

# Events that should have come. Chance gives none of 20 once in 500 million silences.
_MISSED = 20
_MISSED_IN_A_GAP = 7
_PATIENCE, _GRACE_SECONDS = 1.5, 5.0
# A time is the end of a span of at most this share of its age, or this many seconds: see rules/macros.sql.
_BLUR, _LEAST_BLUR = 1 / 15, 0.256


def coverage_of(timing: Timing, metric: Metric) -> Coverage:
    arrived, last_happened = timing.deliveries[metric.key]
    silence = float(arrived[-1])
    is_enrolling = silence < 2 * _LEAST_BLUR or bool(np.any(timing.ages < silence))
    if not is_enrolling or _missed(timing, metric, last_happened) < _MISSED:
        return Coverage()
    if timing.closed or _missed(timing, metric, silence) < _MISSED:
        return Coverage(lag=last_happened)
    gaps = _gaps(timing, metric, arrived)
    is_stale = silence > _PATIENCE * gaps.max(initial=0.0) + _GRACE_SECONDS
    return Coverage(last_happened, silence, is_expected=len(gaps) > 1 and not is_stale, is_stale=is_stale)


def as_covered(timing: Timing, lag: float) -> Timing:
    """As it was when the last event that has come happened."""
    if not lag:
        return timing
    enrolled = timing.ages >= lag
    return replace(timing, ages=timing.ages[enrolled] - lag, users=timing.users[enrolled])


def span_of(ages: Floats) -> Floats:
    """The longest that a cohort of such an age can be."""
    return np.maximum(_BLUR * ages, _LEAST_BLUR)


def _missed(timing: Timing, metric: Metric, since: float) -> float:
    """The first events that the users of the last `since` seconds should have brought by now, or fewer."""
    users, is_new = timing.users.sum(axis=-1), timing.ages < since
    share_by = np.append(0.0, np.cumsum(timing.delays[metric.key].sum(axis=0))) / max(users[~is_new].sum(), 1)
    whole_buckets = np.searchsorted(EDGES, timing.ages[is_new], side="right") - 1
    return float(users[is_new] @ np.minimum(share_by[whole_buckets], 1))


def _gaps(timing: Timing, metric: Metric, arrived: Floats) -> Floats:
    """The pipeline's rhythm: its earlier silences, in seconds, but for a long one that has not come again."""
    starts, ends = np.append(timing.age, arrived[:-1]), arrived
    gaps = starts - ends - span_of(ends)
    order = np.argsort(timing.ages)
    users = np.append(0.0, np.cumsum(timing.users.sum(axis=-1)[order]))

    def younger_than(ages: Floats) -> Floats:
        found: Floats = users[np.searchsorted(timing.ages[order], ages)]
        return found

    rate = timing.delays[metric.key].sum() / max(users[-1] - younger_than(arrived[-1:])[0], 1)
    counts = (gaps > 0) & (rate * (younger_than(starts) - younger_than(starts - gaps)) >= _MISSED_IN_A_GAP)
    counts[0] = gaps[0] > 0  # the first events may take long, however few the users
    gaps, ends = gaps[counts], ends[counts]
    if not len(gaps):
        return np.zeros(0)
    longest = gaps.argmax()
    is_alone = np.count_nonzero(gaps > gaps[longest] / 2) == 1
    was_an_outage = is_alone and ends[longest] - arrived[-1] > gaps[longest]
    rhythm: Floats = np.delete(gaps, longest) if was_an_outage else gaps
    return rhythm
