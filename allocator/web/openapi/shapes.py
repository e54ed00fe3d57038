"""What apps and pipelines send and get. These models only describe: no request is parsed with them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from allocator.core import limits
from allocator.core.fields import KEY
from allocator.core.ids import PLACEHOLDERS

Key = Annotated[str, Field(pattern=f"^{KEY.pattern}$")]
ID_RULES = (
    f"Up to {limits.ID_BYTES} bytes of UTF-8. Blanks are refused, as are "
    f"{', '.join(f'`{text}`' for text in sorted(PLACEHOLDERS) if text)}."
)
IdText = Annotated[str, Field(min_length=1, max_length=limits.ID_BYTES)]
Id = Annotated[IdText | int, Field(description=f"{ID_RULES} An integer means its digits.")]
Instant = Annotated[
    str | float, Field(description="ISO 8601 with an offset, or Unix seconds or milliseconds.")
]
Property = str | float | bool | None
Currency = Annotated[
    str,
    Field(max_length=limits.CURRENCY_CHARACTERS, description="The value's, such as `USD`, in either case."),
]
Reason = Literal[
    "override", "draft", "paused", "stopped", "not_targeted", "shadow", "holdout", "holdback", "shipped",
    "outside_traffic", "random", "fallback", "split", "ramp", "bandit",
]  # fmt: skip


def _no_default(schema: dict[str, Any]) -> None:
    del schema["default"]


def absent(description: str | None = None) -> Any:
    """A field that may be left out, and is never null."""
    return Field(default=None, description=description, json_schema_extra=_no_default)


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Error(Shape):
    error: str
    """A code for programs."""
    detail: str
    """One sentence that names the cause and the field."""


class Probe(Shape):
    status: Literal["ok", "ready"]


class Ask(Shape):
    experiment: Key
    user_id: Id
    attributes: dict[str, Any] | None = None
    """For `targeting` and `dimensions`: text, numbers and booleans. Only dimensions are logged."""
    peek: bool | None = None
    """Answer without enrolling or logging."""


class Answer(Shape):
    experiment: str
    user_id: str
    variant: str
    payload: Any
    """The variant's payload, or null."""
    reason: Reason
    enrolled: bool
    """Whether the user counts in the report; for a peek, whether they would."""
    propensity: float | None
    """The chance of this variant at the user's enrolment."""
    epoch: int | None
    """The stretch of fixed weights in which the user was enrolled."""
    shadow_variant: str = absent("In the zero bucket, the variant that was drawn but not served.")
    assignment_id: str | None
    """Unique to this answer, and null for a peek. Events for `unit: request` must carry it."""


class Event(Shape):
    """It needs `user_id`, `anonymous_id` or `assignment_id`. Other fields are ignored."""

    event: Annotated[str, Field(min_length=1, max_length=limits.EVENT_NAME_CHARACTERS)]
    user_id: Id | None = None
    anonymous_id: Id | None = None
    """Credited by each experiment that did not enrol `user_id`."""
    assignment_id: str | None = None
    value: Annotated[float, Field(ge=-limits.VALUE, le=limits.VALUE)] | None = 0
    event_id: Id | None = None
    """Counts once per user and event name, which makes retries safe."""
    timestamp: Instant | None = None
    """By default, arrival. At most 5 minutes ahead."""
    properties: dict[str, Property | list[Property]] | None = None
    """Only those that the `where` of a metric on this event names are kept."""
    currency: Currency | None = None


class Rejection(Shape):
    index: int
    """The item's place in the request, from 0."""
    detail: str


class Receipt(Shape):
    accepted: int
    """Events that are stored, to be matched to enrolments."""
    ignored: dict[str, int]
    """By name, events that no metric uses."""
    rejected: list[Rejection]


class AllRejected(Receipt, Error):
    pass


class SegmentProperties(Shape):
    """They are also the event's `properties`."""

    model_config = ConfigDict(extra="allow")
    revenue: float | str | None = None
    """The event's value: a number, or text such as `19.99` or `$1,299.00`."""
    value: float | str | None = None
    """Used if `revenue` is no amount."""
    total: float | str | None = None
    """Used for Order Completed, if neither of those is an amount."""
    currency: Currency | None = None
    assignment_id: str | None = None


class SegmentCall(Shape):
    type: str = "track"
    """`identify`, `page`, `screen`, `group` and `alias` are skipped."""
    event: str = absent("Needed for `track`.")
    userId: Id | None = None
    anonymousId: Id | None = None
    messageId: Id | None = None
    timestamp: Instant | None = None
    properties: SegmentProperties | None = None


class SegmentEnvelope(Shape):
    writeKey: str = absent("The events token, if there is no Authorization header.")
    sentAt: Instant | None = None
    """The sender's clock at sending, by which its timestamps are corrected."""


class SegmentTrack(SegmentEnvelope, SegmentCall):
    pass


class SegmentBatch(SegmentEnvelope):
    batch: Annotated[list[SegmentCall], Field(max_length=limits.EVENTS)]


class SegmentReceipt(Receipt):
    success: Literal[True]
    skipped: int
    """Calls that were not `track`."""


class FlagContext(Shape):
    """Every other field is an attribute, for `targeting` and `dimensions`."""

    model_config = ConfigDict(extra="allow")
    targetingKey: Id


class FlagRequest(Shape):
    context: FlagContext


class FlagMetadata(Shape):
    """As in an answer from `/assign`, with nulls left out."""

    reason: Reason
    enrolled: bool
    propensity: float = absent()
    epoch: int = absent()
    shadow_variant: str = absent()
    assignment_id: str = absent()


class Flag(Shape):
    key: str
    value: Any
    """The payload, or else the variant's key."""
    variant: str
    reason: Literal["SPLIT", "TARGETING_MATCH", "STATIC"]
    metadata: FlagMetadata


class Flags(Shape):
    flags: list[Flag]


class FlagError(Shape):
    key: str = absent("Left out by bulk evaluation.")
    errorCode: Literal["PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"]
    errorDetails: str
