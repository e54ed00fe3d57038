"""What every statistic is computed from: sums by epoch and variant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from allocator.core.defaults import DEFAULT_MARGIN
from allocator.core.metric_kinds import KINDS, MetricKind, MetricType
from allocator.stats.arrays import ROUNDING, Bools, Floats, Ints, ratio
from allocator.stats.moments import Moments, scatter_along, tangents
from allocator.stats.repeats import Repeats
from allocator.stats.results import Fault, Phase

# Delay bucket 0 is [0, 1) seconds, and bucket j is [2**(j - 1), 2**j).
DELAY_BUCKETS = 32


Goal = Literal["higher", "lower"]


class Coverage(NamedTuple):
    """How far a metric's pipeline has got."""

    lag: float = 0.0  # events of the last so many seconds have yet to come
    silence: float = 0.0  # seconds since any came, if some should have
    is_expected: bool = True  # the pipeline has been silent about as long before
    is_stale: bool = False


@dataclass(frozen=True)
class Metric:
    key: str
    type: MetricType = "conversion"
    goal: Goal = "higher"
    guardrail: bool = False
    window: float = 0.0  # seconds
    after: float = 0.0
    tolerance: float = 0.0  # percent of the control's mean
    currency: str | None = None
    # What `examined` finds in its data:
    withheld: Fault | None = None
    unbalanced: bool = False  # the variants differed before enrolment, so the covariate is not used
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def kind(self) -> MetricKind:
        return KINDS[self.type]

    @property
    def sign(self) -> float:
        """Turns a difference into a gain."""
        return 1.0 if self.goal == "higher" else -1.0


@dataclass(frozen=True)
class Sums:
    """One metric's per-user totals, summed. Arrays are [epoch, variant]. A conversion's sums are equal."""

    nonzero: Floats
    total: Floats
    squares: Floats
    users: Floats | None = None  # those whom it covers, if not everyone: it may have been added late
    moments: Moments | None = None
    repeats: Repeats | None = None
    repeats_as_one: Repeats | None = None  # of all the variants together
    capped: "Sums | None" = None  # for a guardrail that has outliers


@dataclass(frozen=True)
class Sample:
    """One metric's cells. Arrays are [..., epoch, variant]; leading axes hold independent experiments."""

    users: Floats
    nonzero: Floats
    total: Floats
    squares: Floats
    binary: bool
    moments: Moments | None = None  # for a ratio or a covariate. Their first variable is `total`
    repeats: Repeats | None = None

    @classmethod
    def of_counts(cls, users: Floats, conversions: Floats) -> "Sample":
        return cls(users, conversions, conversions, conversions, binary=True)

    @classmethod
    def of_moments(cls, users: Floats, moments: Moments, binary: bool = False) -> "Sample":
        is_plain = len(moments.sums) == 1
        first = moments.nonzero[0], moments.sums[0], moments.products[0, 0]
        return cls(users, *first, binary, None if is_plain else moments)

    def map(self, change: Callable[[Floats], Floats]) -> "Sample":
        """`change` must count axes from the last, if there are moments."""
        total = change(self.total)
        nonzero, squares = (total, total) if self.binary else (change(self.nonzero), change(self.squares))
        moments = self.moments and self.moments.map(change)
        return Sample(change(self.users), nonzero, total, squares, self.binary, moments, self.repeats)

    def pooled(self) -> "Sample":
        """The same users, as one epoch."""
        return self.map(lambda cells: cells.sum(axis=-2, keepdims=True))

    def as_one(self) -> "Sample":
        """The same users, as one epoch and one variant."""
        return replace(self.map(lambda cells: cells.sum(axis=(-2, -1), keepdims=True)), repeats=None)

    def without_covariate(self) -> "Sample":
        return replace(self, moments=self.moments.now() if self.moments and self.is_ratio else None)

    def covariate(self) -> "Sample | None":
        """As a metric of its own."""
        if self.moments is None or not self.has_covariate:
            return None
        return Sample.of_moments(self.users, self.moments.before())

    @property
    def is_ratio(self) -> bool:
        return self.moments is not None and self.moments.is_ratio

    @property
    def has_covariate(self) -> bool:
        return self.moments is not None and self.moments.has_covariate

    @property
    def per(self) -> Floats:
        """What each cell's total is divided by."""
        return self.moments.sums[1] if self.moments and self.is_ratio else self.users

    @property
    def measured(self) -> Floats:
        """Each cell's units that have a denominator."""
        return self.moments.nonzero[1] if self.moments and self.is_ratio else self.users

    @property
    def means(self) -> Floats:
        """[..., variant], over all epochs; NaN without a denominator."""
        return ratio(self.total.sum(axis=-2), self.per.sum(axis=-2))

    @property
    def scatter(self) -> Floats:
        """Each cell's sum of squared deviations of its totals from their mean."""
        scatter = self.squares - self.total**2 / np.maximum(self.users, 1)
        return np.where(scatter > ROUNDING * self.squares, scatter, 0.0)

    @property
    def residual_scatter(self) -> Floats:
        """The same on the scale of the metric, which for a ratio takes the delta method."""
        if self.moments is None or not self.is_ratio:
            return self.scatter
        now = self.moments.now()
        (tangent,) = tangents(now.sums / np.maximum(self.users, 1), now.width)
        return scatter_along(tangent.gradient, now.scatters(self.users))


@dataclass(frozen=True)
class Cells:
    users: Floats  # [epoch, variant]
    metrics: Mapping[str, Sums]

    def sample(self, metric: Metric) -> Sample:
        return self._sample(metric, self.metrics[metric.key])

    def capped(self, metric: Metric) -> Sample | None:
        sums = self.metrics[metric.key].capped
        return self._sample(metric, sums) if sums else None

    def as_one(self, metric: Metric) -> Sample:
        """All the epochs and variants together, with no covariate."""
        sums = self.metrics[metric.key]
        return replace(self._sample(metric, sums).without_covariate().as_one(), repeats=sums.repeats_as_one)

    def _sample(self, metric: Metric, sums: Sums) -> Sample:
        users = np.asarray(self.users if sums.users is None else sums.users, dtype=np.float64)
        # Format 1 read users and events a moment apart, so a cell can hold more converters than users.
        nonzero = np.minimum(sums.nonzero, users)
        if metric.withheld:
            unknown = np.full_like(users, np.nan)
            return Sample(users, nonzero, unknown, unknown, binary=False)
        if metric.kind.is_binary:
            sample = Sample.of_counts(users, nonzero)
        else:
            sample = Sample(
                users, nonzero, np.asarray(sums.total, float), np.asarray(sums.squares, float), False
            )
        sample = replace(sample, moments=sums.moments, repeats=sums.repeats)
        return sample.without_covariate() if metric.unbalanced else sample


class Values(NamedTuple):
    """What is remarkable in the values of a metric's events."""

    with_value: Floats  # [variant], units that have had one with a value other than 0
    without_value: Floats  # [variant], events
    other_currency: int
    negative: int  # events
    currencies: Sequence[str]


class Amounts(NamedTuple):
    """Units whose total is not zero, in buckets by variant and size. Arrays are [bucket]."""

    variant: Ints
    units: Floats
    total: Floats
    squares: Floats
    per: Floats
    total_x_per: Floats


class SegmentCells(NamedTuple):
    """The units by their value of a dimension. Cells are [segment, epoch, variant]."""

    values: Sequence[str]
    cells: Cells
    holdout: Cells | None
    random: Cells | None
    events: Mapping[str, Sequence[Values]]  # by metric and segment
    ages: Floats  # for a day of a live experiment, the seconds since it ended; otherwise infinite


@dataclass(frozen=True)
class Cohorts:
    """The users of the primary metric and the guardrails, by when they enrolled.

    Where other cells have epochs, these have each epoch's cohorts in turn.
    """

    cells: Cells
    ages: Floats  # seconds since the last of a cohort enrolled
    epochs: Ints
    is_planned: Bools  # it enrolled before any plan was met

    def of(self, sample: Sample, chosen: Bools) -> Sample:
        """The chosen cohorts of a sample of these cells, by epoch."""
        if not chosen.any():
            return sample.map(lambda cells: np.zeros((*cells.shape[:-2], 1, cells.shape[-1])))
        starts = np.flatnonzero(np.diff(self.epochs[chosen], prepend=-1))
        return sample.map(lambda cells: np.add.reduceat(cells.compress(chosen, axis=-2), starts, axis=-2))

    def closed(self, metric: Metric) -> Bools:
        """Those whose windows have closed, and whose events have all come."""
        return self.ages - metric.coverage.lag >= metric.window


class Deliveries(NamedTuple):
    """When the units' first events came, in seconds ago."""

    arrived: Floats  # oldest first; each is the end of a span in which some did
    last_happened: float


@dataclass(frozen=True)
class Timing:
    """How long ago users enrolled, and how long they took to convert."""

    ages: Floats  # [cohort], seconds
    users: Floats  # [cohort, variant]
    delays: Mapping[str, Floats]  # by metric: [variant, delay bucket], each user's first counted event
    age: float  # seconds since the phase opened
    closed: bool = False  # the phase has ended, and ages are as they were then
    deliveries: Mapping[str, Deliveries] = field(default_factory=dict)


class Plan(NamedTuple):
    users: int  # a variant
    share_met: float  # at most 1


@dataclass(frozen=True)
class Evidence:
    """All that is known of one phase of an experiment, or of a finished file."""

    variants: tuple[str, ...]  # the control first
    metrics: tuple[Metric, ...]  # the primary first
    cells: Cells
    weights: Floats | None = None  # [epoch, variant], shares of 1; a row of NaN where unknown
    withdrawn: tuple[tuple[int, int], ...] = ()  # each an epoch, and a variant that was removed during it
    timing: Timing | None = None  # None for a finished file
    alpha: float = 0.05
    margin: float = DEFAULT_MARGIN  # percent of the control's mean
    cohorts: Cohorts | None = None  # None for a finished file
    plan: Plan | None = None
    stage_age: float | None = None  # seconds since a ramp's present stage began
    harm_age: float | None = None  # the same for the users among whom late harm has paused it
    phase: Phase = "live"
    bandit: bool = False
    removed: frozenset[str] = frozenset()  # keep their rows, but cannot win or harm
    holdout: Cells | None = None  # one epoch; every user is in the control's column
    holdout_comparable: bool = False  # whether it was enrolled as everyone else was
    random: Cells | None = None  # one epoch
    interrupted: bool = False  # a pause or a step down took a treatment from enrolled users
    # By value metric, each variant's non-zero user totals: all of them, or a uniform sample.
    payers: Mapping[str, tuple[Floats, ...]] = field(default_factory=dict)
    values: Mapping[str, Values] = field(default_factory=dict)
    amounts: Mapping[str, Amounts] = field(default_factory=dict)  # all of them, or the largest

    @property
    def active(self) -> Bools:
        """[variant]: not removed."""
        return np.array([variant not in self.removed for variant in self.variants])

    @property
    def drawn(self) -> Bools:
        """[variant]: those that take new users. Waiting for data on any other could be waiting for ever."""
        if self.weights is None or not len(self.weights):
            return self.active
        drawn: Bools = self.active & (self.weights[-1] != 0)
        return drawn
