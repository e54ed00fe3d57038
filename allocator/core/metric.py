"""A metric as its owner writes it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from allocator.core import limits
from allocator.core.conditions import Condition
from allocator.core.errors import Invalid
from allocator.core.fields import Duration, EventName, Name, Part, seconds
from allocator.core.ids import quoted
from allocator.core.metric_kinds import KINDS, MetricKind, MetricType

VALUE = "value"  # in `where`, the event's own value and not a property


def _currency(code: str) -> str:
    if not (len(code) == 3 and code.isascii() and code.isalpha()):
        raise ValueError("must be a three-letter code, such as USD")
    return code.upper()


class Metric(Part):
    key: Name
    event: EventName | None = Field(default=None, description="By default, the key.")
    type: MetricType = "conversion"
    per: EventName | None = Field(default=None, description="The event that a ratio divides by.")
    where: dict[Name, Condition] | None = Field(
        default=None, max_length=limits.CONDITIONS, description="Count only the events that meet all these."
    )
    after: Duration | None = Field(default=None, description="Count from this long after enrolment.")
    window: Duration = "7d"
    cap: float | None = Field(default=None, gt=0, le=1e15, description="A unit's total is cut at this.")
    currency: Annotated[str, AfterValidator(_currency)] | None = Field(
        default=None, description="Events that name another add no value."
    )
    goal: Literal["higher", "lower"] = "higher"
    guardrail: bool = False
    tolerance: float = Field(default=0.0, ge=0, le=1000, description="The percent of harm that is accepted.")

    @property
    def kind(self) -> MetricKind:
        return KINDS[self.type]

    @property
    def event_name(self) -> str:
        return self.event or self.key

    @property
    def event_names(self) -> set[str]:
        return {self.event_name, self.per or self.event_name}

    @property
    def properties(self) -> set[str]:
        """Those that its events must keep."""
        return set(self.where or ()) - {VALUE}

    @property
    def window_ms(self) -> int:
        return 1000 * seconds(self.window)

    @property
    def after_ms(self) -> int:
        return 1000 * seconds(self.after) if self.after else 0

    def check_together(self, field: str) -> None:
        """`field` is how a message names this metric."""
        self._check_per(field)
        if self.after_ms >= self.window_ms:
            raise Invalid(
                f"{field}.after, {self.after}, must be shorter than its window, {self.window}: "
                "events count from the one until the other."
            )
        if self.cap and self.kind.is_binary:
            raise Invalid(f"{field}.cap has no meaning for a conversion, which counts once: use type: count.")
        if self.currency and not self.kind.reads_values:
            raise Invalid(f"{field}.currency applies only to a value or a mean, and not to a {self.type}.")
        if self.tolerance and not self.guardrail:
            raise Invalid(f"{field}.tolerance applies only to a guardrail: add guardrail: true.")
        if self.where and VALUE in self.where:
            _check_numeric(self.where[VALUE], f"{field}.where.{VALUE}")

    def _check_per(self, field: str) -> None:
        if self.type == "ratio" and not self.per:
            raise Invalid(f"{field}.per is required for a ratio: name the event to divide by.")
        if self.per and self.type != "ratio":
            raise Invalid(f"{field}.per applies only to a ratio: add type: ratio.")
        if self.per == self.event_name and not self.where:
            raise Invalid(
                f"{field}.per is the metric's own event, {quoted(self.event_name)}, so the ratio is always "
                "1: name another, or choose some of them with where."
            )


def _check_numeric(condition: Condition, field: str) -> None:
    listed = condition if isinstance(condition, list) else condition.get("not", [])
    for text in listed:
        try:
            float(text)
        except ValueError:
            raise Invalid(f"{field} lists {quoted(text)}, but an event's value is a number.") from None
    for test in ("version", "starts_with", "ends_with"):
        if isinstance(condition, dict) and test in condition:
            raise Invalid(f"{field}.{test} is for text, but an event's value is a number.")
