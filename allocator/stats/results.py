"""The report's types. Their fields are the JSON's keys, in order, and their docstrings the API's reference.

They import no library, so that the remote commands can read a report and still start quickly.
"""

from dataclasses import dataclass
from typing import Literal

from allocator.core.metric_kinds import MetricType
from allocator.stats.plain import Interval, Time

Phase = Literal["shadow", "live", "holdback"]
VerdictStatus = Literal["collecting", "leading", "winner", "no_difference", "invalid"]
Method = Literal["sequential", "fixed_horizon"]
GuardrailStatus = Literal["collecting", "healthy", "harmed"]
Fault = Literal["missing_values", "mixed_currencies"]


@dataclass(frozen=True)
class Verdict:
    """The decision on the primary metric."""

    status: VerdictStatus
    winners: list[str]
    """The variants that no other beats. The control can be one."""
    beaten: list[str]
    """The variants that another beats. Until the verdict is final, that is on the data so far."""
    unproven: list[str]
    """The guardrails that are neither healthy nor harmed, for the winners or else for any treatment."""
    worse: list[str]
    """The other metrics, guardrails aside, on which one of those variants is clearly behind the control."""
    users: int
    """Those that it rests on. For a final verdict, their windows have closed."""
    final_from: Time | None
    """While it is `leading`: when the first windows close or, if some have, when all that are open now do."""
    method: Method
    summary: str


@dataclass(frozen=True)
class SampleRatio:
    """Whether users arrived in the proportions that were served."""

    p_value: float | None
    alarm: bool


@dataclass(frozen=True)
class Effect:
    """Against the control, measured inside epochs."""

    estimate: float | None
    relative: float | None
    interval: Interval | None
    p_value: float | None
    adjusted_p_value: float | None
    """After Holm's correction for several treatments, and in a segment for the other segments too."""
    sequential_interval: Interval | None
    """Valid however often it is looked at."""
    sequential_p_value: float | None
    verdict_interval: Interval | None
    """On the primary metric, the one that the verdict uses, allowing for its looks and the other variants."""
    verdict_p_value: float | None
    variance_reduction: float
    """The share of the variance that was removed by what units did before enrolment."""


@dataclass(frozen=True)
class Counts:
    users: int
    """Those whom the metric covers."""
    conversions: int
    """For any other type than a conversion, the users whose total is not zero."""
    total: float | None
    per: float | None
    """What `total` is divided by, for a ratio or a mean. Null where that is `users`."""
    mean: float | None
    interval: Interval | None


@dataclass(frozen=True)
class _Keyed:
    key: str


@dataclass(frozen=True)
class VariantCounts(Counts, _Keyed):
    """One variant's users, over all epochs."""


@dataclass(frozen=True)
class VariantResult(VariantCounts):
    """One variant's users, and how they compare with the others."""

    prob_best: float | None
    effect: Effect | None
    """The number to quote. Under a final verdict, the primary metric's is on the users that it rests on. Null
    for the control, and while the metric is `withheld`."""
    capped_effect: Effect | None
    """With each unit's total cut at the metric's `capped_at`."""
    guardrail: GuardrailStatus | None
    removed: bool


@dataclass(frozen=True)
class Holdout(Counts):
    """The users who were kept out of the experiment."""

    effect: Effect | None
    """The holdout less everyone compared, where the two were enrolled alike."""


@dataclass(frozen=True)
class RandomBucket(Counts):
    """The users who were drawn evenly, whatever the weights."""

    variants: list[VariantCounts]


@dataclass(frozen=True)
class Groups:
    """The users who are left out of the comparison of variants."""

    holdout: Holdout
    random: RandomBucket


@dataclass(frozen=True)
class Omnibus:
    """One test of whether any variants differ."""

    test: Literal["chi_square", "anova"]
    statistic: float | None
    p_value: float | None


@dataclass(frozen=True)
class Candidate:
    """A family of distributions, scored by leave-one-out cross-validation."""

    name: str
    elpd: float | None
    difference: float | None
    """Its `elpd` less the best candidate's."""
    standard_error: float | None


@dataclass(frozen=True)
class Modelled:
    """One variant under the chosen model."""

    key: str
    mean: float | None = None
    interval: Interval | None = None
    prob_beat_control: float | None = None


@dataclass(frozen=True)
class RevenueModel:
    """A second opinion on a value metric, which never decides the verdict."""

    chosen: str | None
    ranking: list[Candidate]
    usable: bool
    variants: list[Modelled]
    note: str | None


@dataclass(frozen=True)
class MetricResult:
    """All that is known of one metric."""

    key: str
    type: MetricType
    goal: Literal["higher", "lower"]
    guardrail: GuardrailStatus | None
    """Null unless it is one, and in a segment."""
    withheld: Fault | None
    """Why it has no means or effects: its events carry no value, or name several currencies."""
    other_currency_events: int
    """Events that added no value, for they name another currency than the metric's."""
    capped_at: float | None
    """Null unless one unit holds most of the variance."""
    open_windows: int | None
    """Null in a segment."""
    omnibus: Omnibus
    variants: list[VariantResult]
    groups: Groups
    model: RevenueModel | None


@dataclass(frozen=True)
class Savings:
    """What a bandit added to its primary metric's total, against an even split."""

    saved: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Soundness:
    """The zero bucket's checks. Null means that there is too little data to say."""

    split: bool | None
    events: bool | None


@dataclass(frozen=True)
class Report:
    """What cannot be computed is null."""

    experiment: str
    phase: Phase
    as_of: Time | None
    """Null only in a report on a file."""
    verdict: Verdict
    srm: SampleRatio | None
    alpha: float
    users: int
    epochs: int
    open_windows: int
    """Users who may still convert on the primary metric."""
    interrupted: bool
    """A pause or a step down took a treatment from enrolled users."""
    bandit: Savings | None
    sound: Soundness | None
    notes: list[str]
    metrics: list[MetricResult]
    """The primary first."""


@dataclass(frozen=True)
class Segment:
    """The units that had one value when they enrolled."""

    value: str
    """Rare values are together as `other`, and units without one as `(none)`."""
    users: int
    stands_out: list[str]
    """The metrics whose effect here differs from the rest's, allowing for every segment and metric."""
    metrics: list[MetricResult]


@dataclass(frozen=True)
class SegmentedReport(Report):
    """A report that is also split by a dimension, or by the day of enrolment."""

    by: str
    segments: list[Segment]
    """The largest first, and days in order."""
    heterogeneity: dict[str, float | None]
    """By metric, the p-value of its effects being the same in every segment. It is valid for one look."""
