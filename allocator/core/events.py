"""An event as a pipeline sends it, checked and reduced to what counting needs."""

from datetime import datetime
from typing import Any

from xxhash import xxh3_64_intdigest

from allocator.core import limits
from allocator.core.errors import Invalid
from allocator.core.ids import PLACEHOLDERS, id_bytes, id_text, json_kind, quoted

AHEAD = 5 * 60_000
# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11

# Time in milliseconds, value, and the digests of user_id, anonymous_id and event_id, each 0 if absent.
Checked = tuple[int, float, int, int, int]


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


def check(event: dict[str, Any], now: int) -> Checked:
    get = event.get
    user, anonymous = _digest(get("user_id"), "user_id"), _digest(get("anonymous_id"), "anonymous_id")
    if not (user or anonymous or get("assignment_id")):
        for field in ("user_id", "anonymous_id"):
            if get(field) is not None:
                id_bytes(event[field], field)
        raise Invalid("user_id, anonymous_id or assignment_id is required.")
    timestamp, value = get("timestamp"), get("value")
    return (
        now if timestamp is None else _time(timestamp, now),
        0.0 if value is None else _value(value),
        user,
        anonymous,
        _digest(get("event_id"), "event_id"),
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


def _value(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise Invalid(f"value must be a number, not {json_kind(value)}.")
    if not -limits.VALUE <= value <= limits.VALUE:
        raise Invalid("value must be finite and within ±1e9.")
    return value


def _digest(value: object, field: str) -> int:
    """0 for a blank or a placeholder too: many programs send one where they have no value."""
    if value is None or (text := id_text(value, field)) in PLACEHOLDERS:
        return 0
    return xxh3_64_intdigest(id_bytes(text, field))
