"""Reading a query string's fields and its `attr.NAME` pairs."""

import re
from urllib.parse import unquote_to_bytes

from allocator.core.dimensions import SharedAttributes
from allocator.core.errors import Invalid

_ATTRIBUTE_RUNS = re.compile(rb"((?:&attr\.[^&]*)+)").split
_REMEMBERED_BYTES = 512 << 10  # of queries: some 8,000 runs of three attributes
_FORGET_AFTER_BYTES = 32 * _REMEMBERED_BYTES


class KnownAttributes(dict[bytes, dict[str, str] | None]):
    """From a run of `&attr.NAME=VALUE` to its attributes, or to None if other fields are among them.

    Once full it takes no more, so a value that is new on every call costs no upkeep. When many have missed it
    starts again, to follow a change in the traffic.
    """

    __slots__ = ("_missed",)

    def __init__(self) -> None:
        self._missed = 0  # bytes

    def __missing__(self, run: bytes) -> dict[str, str] | None:
        attributes = _attributes(run)
        if attributes is None:
            return None
        self._missed += len(run)
        if self._missed <= _REMEMBERED_BYTES:
            attributes = self[run] = SharedAttributes(attributes)
        elif self._missed > _FORGET_AFTER_BYTES:
            self.clear()
            self._missed = 0
        return attributes


known_attributes = KnownAttributes()


def fields_and_attributes(query: bytes) -> tuple[dict[str, str], dict[str, str]]:
    attributes: dict[str, str] = {}
    if query.find(b"attr.") >= 0:
        pieces = _ATTRIBUTE_RUNS(b"&" + query)
        query, attributes = b"".join(pieces[::2]), known_attributes[b"".join(pieces[1::2])] or {}
    fields: dict[str, str] = {}
    escaped_attributes = {}
    for pair in _text(query).split("&"):
        name, _, value = pair.partition("=")
        if "%" in pair:
            name, value = _unescaped(name), _unescaped(value)
        if name in fields and name in ("experiment", "user_id", "peek"):
            raise Invalid(f"{name} is given more than once.")
        if name[:5] == "attr.":
            escaped_attributes[name[5:]] = value
        else:
            fields[name] = value
    return fields, attributes | escaped_attributes if escaped_attributes else attributes


def _attributes(run: bytes) -> dict[str, str] | None:
    text = _text(run)
    pairs = text.split("&attr.")[1:]
    if len(pairs) != text.count("&"):
        return None
    attributes = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if "%" in pair:
            name, value = _unescaped(name), _unescaped(value)
        attributes[name] = value
    return attributes


def _text(query: bytes) -> str:
    return query.decode("utf-8", "surrogateescape").replace("+", " ")


def _unescaped(text: str) -> str:
    if "%" not in text:
        return text
    return unquote_to_bytes(text.encode("utf-8", "surrogateescape")).decode("utf-8", "surrogateescape")
