"""An event's `properties` and `currency`.

Senders put all sorts under those names, so an odd one spoils its event only if a metric depends on it.
"""

from collections.abc import Iterable
from math import isnan
from typing import Any, NamedTuple, Self

import msgspec

from allocator.core import limits
from allocator.core.errors import Invalid
from allocator.core.events import Event
from allocator.core.ids import attribute_text, json_kind, storable
from allocator.core.metric import Metric

_NO_PROPERTIES: tuple[object, ...] = (None, "", [])  # PHP writes an empty object as []
_encode = msgspec.json.Encoder().encode


class Wanted(NamedTuple):
    """What the metrics on one event name depend on."""

    properties: tuple[str, ...] = ()
    currency: bool = False

    @classmethod
    def by(cls, metrics: Iterable[Metric]) -> Self:
        listed = list(metrics)
        names = {name for metric in listed for name in metric.properties}
        return cls(tuple(sorted(names)), any(metric.currency for metric in listed))


NOTHING_WANTED = Wanted()


def add_details(event: Event, sent: dict[str, Any], wanted: Wanted) -> None:
    try:
        event.currency = _currency(sent.get("currency"))
    except Invalid:
        if wanted.currency and event.value is not None:
            raise
    if wanted.properties:
        event.properties = _properties(event, sent, wanted.properties)


def _currency(given: object) -> str | None:
    if type(given) is not str:
        if _is_null(given):
            return None
        if type(given) is not int:  # ISO 4217 has numbers too
            raise Invalid(f"currency must be text, such as USD, not {json_kind(given)}.")
    code = str(given).strip().upper()
    if len(code) > limits.CURRENCY_CHARACTERS or not code.isprintable():
        raise Invalid(f"currency must be printable text of at most {limits.CURRENCY_CHARACTERS} characters.")
    return code or None


def _properties(event: Event, sent: dict[str, Any], names: Iterable[str]) -> str | None:
    kept = {}
    for name in names:
        texts = _texts(name, _property(sent, name))
        if not texts and name == "user_id":
            texts = _texts(name, event.user_id)
        elif not texts and name == "currency":
            texts = _texts(name, _currency(sent.get("currency")))
        if texts:
            kept[name] = texts
    if not kept:
        return None
    encoded = _encode(kept)
    if len(encoded) > limits.PROPERTIES_BYTES:
        longest = max(kept, key=lambda name: sum(map(len, kept[name])))
        raise Invalid(
            f"properties.{longest} is too long: those that metrics test come to {len(encoded)} bytes, "
            f"and the limit is {limits.PROPERTIES_BYTES}."
        )
    return encoded.decode()


def _property(sent: dict[str, Any], name: str) -> object:
    properties = sent.get("properties")
    if type(properties) is dict:
        return properties.get(name)
    if properties in _NO_PROPERTIES or name in ("user_id", "currency"):
        return None
    raise Invalid(f"properties must be an object, not {json_kind(properties)}: a metric tests its {name}.")


def _texts(name: str, value: object) -> list[str]:
    if type(value) is str:
        return [storable(value)]
    values = value if type(value) is list else [value]
    if len(values) > limits.PROPERTY_VALUES:
        raise Invalid(f"properties.{name} has {len(values)} values; the limit is {limits.PROPERTY_VALUES}.")
    return [_text(name, one) for one in values if not _is_null(one)]


def _text(name: str, value: object) -> str:
    text = attribute_text(value)
    if text is None:
        raise Invalid(
            f"properties.{name} holds {json_kind(value)}, but a metric tests it: "
            "it must be text, a number, a boolean or a list of those."
        )
    return storable(text)


def _is_null(value: object) -> bool:
    """NaN is how pandas writes a missing value."""
    return value is None or (type(value) is float and isnan(value))
