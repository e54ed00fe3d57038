"""Unit ids, attribute values and assignment ids, spelt one way in every interface."""

import base64
import hashlib
import hmac
import re
import struct
from typing import NamedTuple

from allocator.core.errors import Invalid
from allocator.core.limits import ID_BYTES

# What programs print for a missing id. Accepted, they would merge many people into one user.
PLACEHOLDERS = frozenset({"", "null", "undefined", "None", "NaN", "[object Object]"})
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def id_text(value: object, field: str = "user_id") -> str:
    """The id that a JSON value means: an integer stands for its digits."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if value is None:
        raise Invalid(f"{field} is required.")
    raise Invalid(f"{field} must be text or an integer, not {json_kind(value)}.")


def id_bytes(text: str, field: str = "user_id") -> bytes:
    if text in PLACEHOLDERS or text.isspace():
        raise Invalid(f"{field} is {text[:20]!r}, a blank or a placeholder that names nobody.")
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise Invalid(f"{field} is not valid UTF-8 text.") from None
    if len(encoded) > ID_BYTES:
        raise Invalid(f"{field} is {len(encoded)} bytes long; the limit is {ID_BYTES}.")
    return encoded


def attribute_text(value: object) -> str | None:
    """An attribute as a query string would spell it, or None where it has no such spelling."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    return None


def storable(text: str) -> str:
    """With U+FFFD for what is not UTF-8, and for NUL, which many databases refuse."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def json_kind(value: object) -> str:
    kinds = {bool: "a boolean", float: "a float", int: "a number", str: "text", list: "an array"}
    return "null" if value is None else kinds.get(type(value), "an object")


def quoted(text: str) -> str:
    """A caller's text, short and safe to put in a message."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


class AssignmentId(NamedTuple):
    """What an ordinary assignment id says: it is `writer-serial-digest-generation`."""

    digest: int  # of the user's id
    generation: str | None  # an id in format 1 ends with the digest


_ASSIGNMENT_ID = re.compile(r"[!-,.-~]{0,32}-[!-,.-~]{0,32}-([0-9a-f]{16})(?:-([0-9a-f]{16}))?")


def assignment_in(assignment_id: str) -> AssignmentId | None:
    match = _ASSIGNMENT_ID.fullmatch(assignment_id)
    return AssignmentId(int(match[1], 16), match[2]) if match else None


class Ticket(NamedTuple):
    """The assignment id of a per-request draw. It is signed, so that a forged one can be refused."""

    generation: bytes
    phase: int
    cell: bytes
    time: int
    nonce: int

    def signed(self, secret: bytes) -> str:
        body = _TICKET.pack(*self)
        return "r" + base64.urlsafe_b64encode(body + _signature(body, secret)).decode()

    def is_signed(self, text: str, secret: bytes) -> bool:
        return hmac.compare_digest(self.signed(secret).encode(), text.encode())


_TICKET = struct.Struct(">8sH5sQQ")
_TICKET_CHARACTERS = 53


def _signature(body: bytes, secret: bytes) -> bytes:
    return hashlib.blake2s(body, key=secret, digest_size=8).digest()


def ticket_in(assignment_id: str) -> Ticket | None:
    """What the id claims, before its signature is checked."""
    if len(assignment_id) != _TICKET_CHARACTERS or assignment_id[0] != "r":
        return None
    try:
        return Ticket(*_TICKET.unpack_from(base64.urlsafe_b64decode(assignment_id[1:])))
    except (ValueError, struct.error):
        return None
