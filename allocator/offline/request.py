"""What `analyze` is asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from allocator.core.defaults import DEFAULT_MARGIN
from allocator.core.errors import Invalid
from allocator.stats.simulate import check_alpha

MetricOption = Literal["metric", "count", "ratio"]


class Asked(NamedTuple):
    option: MetricOption
    key: str  # a column, or for a ratio two with a slash between them


@dataclass(frozen=True)
class Request:
    variant: str | None = None  # a column; without one, each file is a variant
    metrics: Sequence[Asked] = ()  # the primary first
    guardrails: Sequence[str] = ()
    lower: Sequence[str] = ()  # metrics whose goal is lower
    covariates: Mapping[str, str] = field(default_factory=dict)
    caps: Mapping[str, float] = field(default_factory=dict)
    users: str | None = None
    conversions: str | None = None
    control: str | None = None
    user: str | None = None
    epoch: str | None = None
    by: str | None = None
    weights: str | None = None
    duplicates: Literal["keep", "drop"] | None = None
    mixed_users: Literal["refuse", "drop"] = "refuse"
    independent_rows: bool = False
    alpha: float = 0.05
    margin: float = DEFAULT_MARGIN
    tolerance: float = 0.0  # of every guardrail

    def __post_init__(self) -> None:
        self._check_shape()
        self._check_metrics()
        if self.variant and self.variant in (*self.keys, self.users, self.user, self.epoch, self.by):
            raise Invalid(f"Column {self.variant!r} cannot be the variant and something else too.")
        if not 0 <= self.tolerance < math.inf:
            raise Invalid("tolerance is a percent of the control's mean, and cannot be negative.")
        if not 0 < self.margin < math.inf:
            raise Invalid("margin is a percent of the control's mean, and must be above 0.")
        check_alpha(self.alpha)

    @property
    def keys(self) -> list[str]:
        """Of all the metrics, the primary first."""
        given = [self.conversions] if self.conversions else [asked.key for asked in self.metrics]
        return list(dict.fromkeys([*given, *self.guardrails]))

    @property
    def columns(self) -> list[str]:
        """The names that the header should have."""
        sides = [side for key in self.keys for side in key.split("/")]
        named = [self.variant, *self.keys, *sides, self.users, self.user, self.epoch, self.by]
        return [name for name in named if name]

    def _check_shape(self) -> None:
        if self.users or self.conversions:
            is_per_user = self.metrics or self.guardrails or self.user or self.covariates or self.caps
            if is_per_user or not (self.users and self.conversions):
                raise Invalid(
                    "--users and --conversions go together, and without --metric, --count, --ratio, "
                    "--guardrail, --covariate, --cap or --user."
                )
        elif not self.metrics:
            raise Invalid(
                "Give --metric, --count or --ratio for a row per user, or --users and --conversions for a "
                "row per variant."
            )
        if not self.user and (self.duplicates or self.mixed_users == "drop"):
            raise Invalid("--duplicates and --mixed-users need --user, to tell whose rows they are.")
        if self.user and self.independent_rows:
            raise Invalid("--user merges each user's rows, and --independent-rows does not: give one.")

    def _check_metrics(self) -> None:
        options: dict[str, str] = {}
        for option, key in self.metrics:
            if options.setdefault(key, option) != option:
                raise Invalid(f"{key!r} is given to both --{options[key]} and --{option}: keep one.")
        naming = {"--lower": self.lower, "--covariate": list(self.covariates), "--cap": list(self.caps)}
        for name, keys in naming.items():
            if unknown := [key for key in keys if key not in self.keys]:
                known = ", ".join(self.keys)
                raise Invalid(f"{name} names {unknown[0]!r}, which is not among the metrics: {known}.")
        for key, cap in self.caps.items():
            if not 0 < cap < math.inf:
                raise Invalid(f"--cap for {key!r} must be a number above 0.")
