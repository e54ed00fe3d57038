"""The kinds of metric. Each is a ratio of two totals of a unit's events, and most divide by 1."""

from typing import Literal, NamedTuple

MetricType = Literal["conversion", "count", "value", "ratio", "mean"]

# What a total adds up. A success is any event but a refund, whose value is negative.
Addend = Literal["successes", "events", "values", "valued_events"]


class MetricKind(NamedTuple):
    numerator: Addend
    denominator: Addend | None = None  # of the `per` events, or else of the numerator's own
    cap: float | None = None  # that the kind itself puts on a unit's total

    @property
    def is_binary(self) -> bool:
        return self.cap == 1

    @property
    def is_ratio(self) -> bool:
        return self.denominator is not None

    @property
    def has_outliers(self) -> bool:
        """Whether one unit's total, or own mean, can be many times the others'."""
        return not self.is_binary and self.denominator != "events"

    @property
    def reads_values(self) -> bool:
        return self.numerator == "values"


KINDS: dict[MetricType, MetricKind] = {
    "conversion": MetricKind("successes", cap=1),
    "count": MetricKind("events"),
    "value": MetricKind("values"),
    "ratio": MetricKind("events", "events"),
    "mean": MetricKind("values", "valued_events"),
}
