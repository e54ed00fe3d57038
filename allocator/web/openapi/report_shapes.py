"""The report's shape."""

from typing import Annotated, Literal

from pydantic import Field

from allocator.core.experiment import PhaseName
from allocator.stats import guardrails, verdict
from allocator.web.openapi.shapes import Shape, Time

Interval = Annotated[list[float], Field(min_length=2, max_length=2)] | None


class Verdict(Shape):
    status: verdict.Status
    winners: list[str]
    """The variants that no other beats. The control can be one."""
    method: Literal["sequential", "fixed_horizon"]
    summary: str


class SampleRatio(Shape):
    p_value: float | None
    alarm: bool


class Effect(Shape):
    """Against the control, measured inside epochs."""

    estimate: float | None
    relative: float | None
    interval: Interval
    p_value: float | None
    adjusted_p_value: float | None
    """After Holm's correction for several treatments."""
    sequential_interval: Interval
    """Valid however often it is looked at."""
    sequential_p_value: float | None


class Counts(Shape):
    users: int
    conversions: int
    total: float | None
    mean: float | None
    interval: Interval


class VariantCounts(Counts):
    key: str


class VariantResult(VariantCounts):
    prob_best: float | None
    effect: Effect | None
    """The number to quote. Null for the control."""
    guardrail: guardrails.Status | None
    removed: bool


class Holdout(Counts):
    effect: Effect | None
    """The holdout less everyone compared, where the two were enrolled alike."""


class RandomBucket(Counts):
    variants: list[VariantCounts]


class Groups(Shape):
    holdout: Holdout
    random: RandomBucket


class Omnibus(Shape):
    test: Literal["chi_square", "anova"]
    statistic: float | None
    p_value: float | None


class Candidate(Shape):
    name: str
    elpd: float | None
    difference: float | None
    standard_error: float | None


class Modelled(Shape):
    key: str
    mean: float | None
    interval: Interval
    prob_beat_control: float | None


class RevenueModel(Shape):
    chosen: str | None
    ranking: list[Candidate]
    usable: bool
    variants: list[Modelled]
    note: str | None


class MetricResult(Shape):
    key: str
    type: Literal["conversion", "value"]
    goal: Literal["higher", "lower"]
    guardrail: guardrails.Status | None
    open_windows: int | None
    omnibus: Omnibus
    variants: list[VariantResult]
    groups: Groups
    model: RevenueModel | None


class Savings(Shape):
    """Conversions that a bandit gained against an even split."""

    saved: float | None
    interval: Interval


class Soundness(Shape):
    """The zero bucket's checks."""

    split: bool | None
    events: bool | None


class Report(Shape):
    """What cannot be computed is null."""

    experiment: str
    phase: PhaseName
    as_of: Time
    verdict: Verdict
    srm: SampleRatio | None
    alpha: float
    users: int
    epochs: int
    open_windows: int | None
    """Users who may still convert on the primary metric."""
    interrupted: bool
    """A pause or a step down took a treatment from enrolled users."""
    bandit: Savings | None
    sound: Soundness | None
    notes: list[str]
    metrics: list[MetricResult]
