"""An event's `properties` and `currency`.

Senders put all sorts under those names, so an odd one never spoils its event for the metrics that do
not need it: a property that cannot be read is missing, and a currency that cannot is another one.
"""

from collections.abc import Iterable
from math import isnan
from typing import Any

import msgspec

from allocator.core import limits
from allocator.core.events import Event
from allocator.core.ids import attribute_text, storable
from allocator.core.metric import Metric

_UNREADABLE = "?"
_encode = msgspec.json.Encoder().encode


def wanted_properties(metrics: Iterable[Metric]) -> tuple[str, ...]:
    """Those that the metrics on one event name test."""
    return tuple(sorted({name for metric in metrics for name in metric.properties}))


def add_details(event: Event, sent: dict[str, Any], wanted: tuple[str, ...]) -> None:
    event.currency = _currency(sent.get("currency"))
    if wanted:
        event.properties = _properties(event, sent.get("properties"), wanted)


def _currency(given: object) -> str | None:
    if _is_null(given):
        return None
    code = (
        str(given).strip().upper() if type(given) in (str, int) else _UNREADABLE
    )  # ISO 4217 has numbers too
    is_readable = len(code) <= limits.CURRENCY_CHARACTERS and code.isprintable()
    return (code or None) if is_readable else _UNREADABLE


def _properties(event: Event, sent: object, names: Iterable[str]) -> str | None:
    given = sent if type(sent) is dict else {}
    own = {"user_id": event.user_id, "currency": event.currency}
    kept = {name: texts for name in names if (texts := _texts(given.get(name)) or _texts(own.get(name)))}
    while len(encoded := _encode(kept)) > limits.PROPERTIES_BYTES:
        del kept[max(kept, key=lambda name: sum(map(len, kept[name])))]
    return encoded.decode() if kept else None


def _texts(value: object) -> list[str]:
    values = value if type(value) is list else [value]
    if len(values) > limits.PROPERTY_VALUES:
        return []
    texts = (attribute_text(one) for one in values if not _is_null(one))
    return [storable(text) for text in texts if text is not None]


def _is_null(value: object) -> bool:
    """NaN is how pandas writes a missing value."""
    return value is None or (type(value) is float and isnan(value))
