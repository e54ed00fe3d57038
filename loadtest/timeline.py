"""An experiment that runs through time, with delays and a pipeline, and the evidence that it would give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from allocator.stats.arrays import Floats
from allocator.stats.delays import EDGES
from allocator.stats.sums import DELAY_BUCKETS, Cells, Cohorts, Deliveries, Evidence, Metric, Sums, Timing

HOUR, DAY = 3_600.0, 86_400.0
WEEK = 7 * DAY


@dataclass
class Stream:
    """One conversion metric's events. A rate is that of a whole window, and delays are exponential."""

    metric: Metric
    rates: Sequence[float]
    mean_delays: Sequence[float] | float = 1.0  # seconds
    pending: list[Floats] = field(default_factory=list)
    seen: list[Floats] = field(default_factory=list)
    by_delay: Floats | float = 0.0
    arrivals: list[float] = field(default_factory=list)
    delivered_until: float = 0.0
    last_happened: float = 0.0


def cohort_ends(times: Floats, now: float) -> Floats:
    """As `cohort` in the counter's SQL."""
    moments, today = (1000 * times).astype(np.int64), int(1000 * now)
    bits = np.floor(np.log2(np.maximum(today - moments, 4096) / 16)).astype(np.int64)
    bits += (today >> (bits + 1)) - (moments >> (bits + 1)) >= 16
    return (moments | ((1 << bits) - 1)) / 1000


class Timeline:
    def __init__(self, rng: np.random.Generator, *streams: Stream) -> None:
        self.now, self.streams = 0.0, streams
        self.stage_since = 0.0
        self.plan_met_at = np.inf
        self._rng = rng
        self._times: list[float] = []
        self._epochs: list[int] = []
        self._users: list[Floats] = []
        self._weights: list[Floats] = []

    @property
    def users(self) -> float:
        return float(np.sum(self._users))

    def enrol(self, seconds: float, users: int, weights: Sequence[float] | Floats) -> None:
        """They come in the middle of that time."""
        if not self._weights or not np.array_equal(weights, self._weights[-1]):
            self._weights.append(np.array(weights))
        drawn = self._rng.multinomial(users, weights)
        self._times.append(self.now + seconds / 2)
        self._epochs.append(len(self._weights) - 1)
        self._users.append(drawn.astype(float))
        for stream in self.streams:
            stream.pending.append(self._rng.binomial(drawn, stream.rates))
            stream.seen.append(np.zeros(len(drawn)))
        self.now += seconds

    def deliver(self, streams: Sequence[Stream] | None = None, lag: float = 0.0) -> None:
        """The events that had happened `lag` seconds ago."""
        for stream in self.streams if streams is None else streams:
            self._deliver(stream, max(self.now - lag, stream.delivered_until))

    def evidence(self, **changes: Any) -> Evidence:
        times, epochs = np.array(self._times), np.array(self._epochs)
        ends = cohort_ends(times, self.now)
        ends = np.where(times < self.stage_since, np.minimum(ends, self.stage_since - 0.001), ends)
        is_planned = times < self.plan_met_at
        starts = np.flatnonzero(np.append(True, np.diff(ends) + np.diff(epochs) + np.diff(is_planned) != 0))
        by_cohort = self._cells(starts)
        ages = np.maximum(self.now - ends[starts], 0)
        timing = Timing(
            ages,
            by_cohort.users,
            {
                one.metric.key: one.by_delay + np.zeros((len(one.rates), DELAY_BUCKETS))
                for one in self.streams
            },
            self.now,
            deliveries={one.metric.key: self._deliveries(one) for one in self.streams if one.arrivals},
        )
        return Evidence(
            variants=tuple("abcdefghij"[: len(self._weights[0])]),
            metrics=tuple(one.metric for one in self.streams),
            cells=self._cells(np.flatnonzero(np.diff(epochs, prepend=-1))),
            weights=np.array(self._weights),
            timing=timing,
            cohorts=Cohorts(by_cohort, ages, epochs[starts], is_planned[starts]),
            **changes,
        )

    def _cells(self, starts: np.ndarray) -> Cells:
        seen = {one.metric.key: np.add.reduceat(np.array(one.seen), starts) for one in self.streams}
        users = np.add.reduceat(np.array(self._users), starts)
        return Cells(users, {key: Sums(counts, counts, counts) for key, counts in seen.items()})

    def _deliveries(self, stream: Stream) -> Deliveries:
        arrived = np.unique(cohort_ends(np.array(stream.arrivals), self.now))
        return Deliveries(np.maximum(self.now - arrived, 0), self.now - stream.last_happened)

    def _deliver(self, stream: Stream, until: float) -> None:
        window, means = stream.metric.window, np.broadcast_to(stream.mean_delays, len(stream.rates))
        pending = np.array(stream.pending)
        waiting = np.flatnonzero(pending.any(axis=1))
        earlier, age = (
            np.clip(time - np.array(self._times)[waiting, None], 0, window)
            for time in (stream.delivered_until, until)
        )
        comes = -np.expm1((earlier - age) / means)
        chance = np.where(age >= window, 1.0, comes / -np.expm1(np.minimum(earlier - window, -1e-9) / means))
        come = self._rng.binomial(pending[waiting], np.minimum(chance, 1))
        delays = earlier - means * np.log1p(-self._rng.random(comes.shape) * comes)
        buckets = np.searchsorted(EDGES, delays, side="right") - 1
        stream.by_delay = stream.by_delay + np.array(
            [np.bincount(buckets[:, at], come[:, at], DELAY_BUCKETS) for at in range(len(means))]
        )
        for at, counts in zip(waiting, come, strict=True):
            stream.pending[at], stream.seen[at] = stream.pending[at] - counts, stream.seen[at] + counts
        if come.any():
            stream.arrivals.append(self.now - 0.001)
            stream.last_happened = until
        stream.delivered_until = until
