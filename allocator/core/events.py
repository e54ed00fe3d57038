"""An event as a pipeline sends it, checked and reduced to what the log keeps."""

from datetime import datetime
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from allocator.core import limits
from allocator.core.errors import Invalid
from allocator.core.ids import PLACEHOLDERS, id_bytes, id_text, json_kind, quoted

AHEAD = 5 * 60_000
# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11


class Event(msgspec.Struct, array_like=True, gc=False):
    """Stored: add fields only at the end, with defaults. A digest is the xxh3-64 of an id."""

    event: str
    timestamp: int
    value: float | None
    user_id: str | None
    anonymous_id: str | None
    event_id: str | None
    user_digest: int | None  # from the assignment id, where there is no user_id
    anonymous_digest: int | None
    event_digest: int | None
    assignment_id: str | None = None
    draw_digest: int | None = None  # of an assignment id that names a per-request draw
    generation: str | None = None  # of the one experiment that it may count in
    properties: str | None = None  # JSON, from name to a list of texts: only those that a metric tests
    currency: str | None = None


def event_name(event: Any) -> str:
    if type(event) is not dict:
        if isinstance(event, Invalid):
            raise event
        raise Invalid(f"An event must be an object, not {json_kind(event)}.")
    name = event.get("event")
    if type(name) is not str or not name:
        raise Invalid(
            "event is required, as text." if not name else f"event must be text, not {json_kind(name)}."
        )
    return name


def check_unknown_name(name: str) -> None:
    if len(name) > limits.EVENT_NAME_CHARACTERS or not name.isprintable():
        raise Invalid(f"event must be printable text of at most {limits.EVENT_NAME_CHARACTERS} characters.")


def check(name: str, event: dict[str, Any], now: int) -> Event:
    get = event.get
    user, anonymous, event_id = get("user_id"), get("anonymous_id"), get("event_id")
    user_digest = anonymous_digest = event_digest = None
    if user is not None:
        user, user_digest = _id(user, "user_id")
    if anonymous is not None:
        anonymous, anonymous_digest = _id(anonymous, "anonymous_id")
    if not (user or anonymous or get("assignment_id")):
        for field in ("user_id", "anonymous_id"):
            if get(field) is not None:
                id_bytes(event[field], field)
        raise Invalid("user_id, anonymous_id or assignment_id is required.")
    timestamp, value = get("timestamp"), get("value")
    timestamp = now if timestamp is None else _time(timestamp, now)
    if value is not None:
        _check_value(value)
    if event_id is not None:
        event_id, event_digest = _id(event_id, "event_id")
    return Event(
        name, timestamp, value, user, anonymous, event_id, user_digest, anonymous_digest, event_digest
    )


def instant(timestamp: object, field: str = "timestamp") -> int:
    """Unix milliseconds, from ISO 8601 with an offset or from Unix seconds or milliseconds."""
    if isinstance(timestamp, str):
        if timestamp.isascii() and timestamp.replace(".", "", 1).isdigit():
            return instant(float(timestamp), field)
        try:
            moment = datetime.fromisoformat(timestamp)
        except ValueError:
            raise Invalid(f"{field} {quoted(timestamp)} is neither ISO 8601 nor a Unix time.") from None
        if moment.tzinfo is None:
            raise Invalid(f"{field} {quoted(timestamp)} needs an offset, such as Z or +09:00.")
        return round(moment.timestamp() * 1000)
    if isinstance(timestamp, bool) or not isinstance(timestamp, int | float):
        raise Invalid(f"{field} must be ISO 8601 text or a Unix time, not {json_kind(timestamp)}.")
    if not 0 <= timestamp < 1e14:
        raise Invalid(f"{field} is not a Unix time in seconds or milliseconds.")
    return round(timestamp if timestamp >= _MILLISECONDS_FROM else timestamp * 1000)


def _time(timestamp: object, now: int) -> int:
    time = instant(timestamp)
    if time > now + AHEAD:
        raise Invalid("timestamp is more than 5 minutes ahead.")
    return time


def _check_value(value: object) -> None:
    if type(value) is not float and type(value) is not int:
        raise Invalid(f"value must be a number, not {json_kind(value)}.")
    if not -limits.VALUE <= value <= limits.VALUE:
        raise Invalid("value must be finite and within ±1e9.")


def _id(value: object, field: str) -> tuple[str, int] | tuple[None, None]:
    """An id and its digest. A blank or a placeholder is no id: programs send one where they have none."""
    text = value if type(value) is str else id_text(value, field)
    if text in PLACEHOLDERS:
        return None, None
    return text, xxh3_64_intdigest(id_bytes(text, field))
