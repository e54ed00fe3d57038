"""What every statistic is computed from: sums by epoch and variant."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocator.core.metric_kinds import MetricType
from allocator.stats.results import Phase

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# Delay bucket 0 is [0, 1) seconds, and bucket j is [2**(j - 1), 2**j).
DELAY_BUCKETS = 32

# Relative differences below this are left over from adding floats, and are no evidence.
ROUNDING = 1e-12


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """The quotient, and NaN where the divisor is zero."""
    quotient: Floats = np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))
    return quotient


@dataclass(frozen=True)
class Metric:
    key: str
    type: MetricType = "conversion"
    goal: Literal["higher", "lower"] = "higher"
    guardrail: bool = False
    window: float = 0.0  # seconds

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


@dataclass(frozen=True)
class Sample:
    """One metric's cells. Arrays are [..., epoch, variant]; leading axes hold independent experiments."""

    users: Floats
    nonzero: Floats
    total: Floats
    squares: Floats
    binary: bool

    @classmethod
    def of_counts(cls, users: Floats, conversions: Floats) -> "Sample":
        return cls(users, conversions, conversions, conversions, binary=True)

    def map(self, change: Callable[[Floats], Floats]) -> "Sample":
        if self.binary:
            return Sample.of_counts(change(self.users), change(self.total))
        return Sample(
            change(self.users), change(self.nonzero), change(self.total), change(self.squares), False
        )

    def pooled(self) -> "Sample":
        """The same users, as one epoch."""
        return self.map(lambda cells: cells.sum(axis=-2, keepdims=True))

    @property
    def means(self) -> Floats:
        """[..., variant], over all epochs; NaN without users."""
        return ratio(self.total.sum(axis=-2), self.users.sum(axis=-2))

    @property
    def scatter(self) -> Floats:
        """Each cell's sum of squared deviations from its mean."""
        scatter = self.squares - self.total**2 / np.maximum(self.users, 1)
        return np.where(scatter > ROUNDING * self.squares, scatter, 0.0)


@dataclass(frozen=True)
class Cells:
    users: Floats  # [epoch, variant]
    metrics: Mapping[str, Sums]

    def sample(self, metric: Metric) -> Sample:
        sums = self.metrics[metric.key]
        users = self.users if sums.users is None else sums.users
        # Users and events are read a moment apart, so a cell can briefly hold more converters than users.
        sample = Sample(users, np.minimum(sums.nonzero, users), sums.total, sums.squares, binary=False).map(
            lambda cells: np.asarray(cells, dtype=np.float64)
        )
        return Sample.of_counts(sample.users, sample.nonzero) if metric.type == "conversion" else sample


@dataclass(frozen=True)
class Timing:
    """How long ago users enrolled, and how long they took to convert."""

    ages: Floats  # [cohort], seconds, oldest first
    users: Floats  # [cohort, variant]
    delays: Mapping[str, Floats]  # by metric: [variant, delay bucket], each user's first counted event
    age: float  # seconds since the phase opened
    closed: bool = False  # the phase has ended, and ages are as they were then


@dataclass(frozen=True)
class Horizon:
    """The planned sample of a live fixed-horizon test: the users enrolled until the plan was met."""

    cells: Cells
    age: float  # seconds since the last of them enrolled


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
    margin: float = 10.0  # percent of the control's mean
    planned_users: int | None = None
    horizon: Horizon | None = None  # None until `planned_users` is met
    phase: Phase = "live"
    bandit: bool = False
    removed: frozenset[str] = frozenset()  # keep their rows, but cannot win or harm
    holdout: Cells | None = None  # one epoch; every user is in the control's column
    holdout_comparable: bool = False  # whether it was enrolled as everyone else was
    random: Cells | None = None  # one epoch
    interrupted: bool = False  # a pause or a step down took a treatment from enrolled users
    # By value metric, each variant's non-zero user totals: all of them, or a uniform sample.
    payers: Mapping[str, tuple[Floats, ...]] = field(default_factory=dict)

    @property
    def active(self) -> Bools:
        """[variant]: not removed."""
        return np.array([variant not in self.removed for variant in self.variants])
