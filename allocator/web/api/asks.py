"""Reading a request for an assignment. The fast lane and the routes both read it here."""

import re
from typing import Any
from urllib.parse import unquote_to_bytes

from allocator.core.errors import Invalid
from allocator.core.ids import attribute_text, id_text, json_kind, quoted
from allocator.service.assign.assigner import Ask

BODY_BYTES = 256 << 10
# Most queries are just this, with nothing escaped, and one match reads them in a third of the time.
_USUAL = re.compile(rb"experiment=([\w.-]+)&user_id=([\w.~@:-]+)((?:&attr\.[\w.-]+=[\w.-]*)*)").fullmatch
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def from_query(query: bytes) -> Ask:
    if usual := _USUAL(query):
        key, user, rest = usual.groups()
        attributes = {}
        for pair in rest.decode().split("&attr.")[1:] if rest else ():
            name, _, value = pair.partition("=")
            attributes[name] = value
        return key.decode(), user.decode(), attributes, False
    fields, attributes = _fields(query)
    try:
        return fields["experiment"], fields["user_id"], attributes, "peek" in fields and _flag(fields["peek"])
    except KeyError as missing:
        raise Invalid(f"{missing.args[0]} is required.") from None


def peek_in(query: bytes) -> bool:
    return bool(query) and _flag(_fields(query)[0].get("peek", "false"))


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
    return {name: attribute_text(value) for name, value in values.items()} if values else values


def _fields(query: bytes) -> tuple[dict[str, str], dict[str, str]]:
    fields: dict[str, str] = {}
    attributes: dict[str, str] = {}
    text = query.decode("utf-8", "surrogateescape")
    for pair in text.replace("+", " ").split("&"):
        name, _, value = pair.partition("=")
        if "%" in pair:
            name, value = _unescaped(name), _unescaped(value)
        if name in fields and name in ("experiment", "user_id", "peek"):
            raise Invalid(f"{name} is given more than once.")
        if name[:5] == "attr.":
            attributes[name[5:]] = value
        else:
            fields[name] = value
    return fields, attributes


def _unescaped(text: str) -> str:
    if "%" not in text:
        return text
    return unquote_to_bytes(text.encode("utf-8", "surrogateescape")).decode("utf-8", "surrogateescape")


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise Invalid(f"peek must be true or false, not {quoted(text)}.")
    return _FLAGS[text.lower()]
