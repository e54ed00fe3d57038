"""Reading a request for an assignment. The fast lane and the routes both read it here."""

import re
from typing import Any

from allocator.core.errors import Invalid
from allocator.core.ids import attribute_text, id_text, json_kind, quoted
from allocator.service.assign.assigner import Ask
from allocator.web.api.query import fields_and_attributes, known_attributes

BODY_BYTES = 256 << 10
# Most queries are just this, and one match reads them in a third of the time. `\w` would be slower.
_USUAL = re.compile(
    rb"experiment=([A-Za-z0-9_.-]+)&user_id=([A-Za-z0-9_.~@:-]+)(&attr\..*|)", re.DOTALL
).fullmatch
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def from_query(query: bytes) -> Ask:
    if usual := _USUAL(query):
        key, user, rest = usual.groups()
        attributes = known_attributes[rest] if rest else {}
        if attributes is not None:
            return key.decode(), user.decode(), attributes, False
    fields, attributes = fields_and_attributes(query)
    try:
        return fields["experiment"], fields["user_id"], attributes, "peek" in fields and _flag(fields["peek"])
    except KeyError as missing:
        raise Invalid(f"{missing.args[0]} is required.") from None


def peek_in(query: bytes) -> bool:
    return bool(query) and _flag(fields_and_attributes(query)[0].get("peek", "false"))


def from_json(item: Any, peek: bool) -> Ask:
    if type(item) is not dict:
        raise Invalid(f"A request must be an object with experiment and user_id, not {json_kind(item)}.")
    key, attributes, own_peek = item.get("experiment"), item.get("attributes"), item.get("peek")
    if type(key) is not str:
        raise Invalid("experiment is required, as text.")
    if attributes is not None and type(attributes) is not dict:
        raise Invalid(f"attributes must be an object, not {json_kind(attributes)}.")
    if own_peek is not None and type(own_peek) is not bool:
        raise Invalid("peek must be true or false.")
    return key, id_text(item.get("user_id")), as_attributes(attributes or {}), peek or bool(own_peek)


def as_attributes(values: dict[str, Any]) -> dict[str, str | None]:
    """In place: that is cheaper than a copy."""
    for name, value in values.items():
        if type(value) is not str:
            values[name] = attribute_text(value)
    return values


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise Invalid(f"peek must be true or false, not {quoted(text)}.")
    return _FLAGS[text.lower()]
