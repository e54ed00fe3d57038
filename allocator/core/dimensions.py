"""What the log keeps of a call's attributes: the experiment's dimensions, and nothing else."""

from collections.abc import Mapping

import msgspec

from allocator.core.ids import storable
from allocator.core.limits import ID_BYTES

Dimensions = tuple[str, ...]

_SURELY_SHORT = ID_BYTES // 4  # characters
_encode = msgspec.json.Encoder().encode


class SharedAttributes(dict[str, str]):
    """Those that many calls give, so nobody may change them. They keep what was last logged of them."""

    __slots__ = ("dimensions", "logged")

    def __init__(self, attributes: Mapping[str, str]) -> None:
        super().__init__(attributes)
        self.dimensions: Dimensions = ()
        self.logged = b""


def logged_attributes(dimensions: Dimensions, attributes: Mapping[str, str | None]) -> bytes:
    """A JSON object from name to text, or b"" if the call gave no dimension. No value makes it fail."""
    if type(attributes) is not SharedAttributes:
        return _encoded(dimensions, attributes)
    if attributes.dimensions != dimensions:
        attributes.dimensions, attributes.logged = dimensions, _encoded(dimensions, attributes)
    return attributes.logged


def _encoded(dimensions: Dimensions, attributes: Mapping[str, str | None]) -> bytes:
    given = {}
    for name in dimensions:
        value = attributes.get(name)
        if value and not value.isspace():
            given[name] = value if len(value) <= _SURELY_SHORT and value.isprintable() else _fitted(value)
    return _encode(given) if given else b""


def _fitted(value: str) -> str:
    """Cut between characters."""
    return storable(value[:ID_BYTES]).encode()[:ID_BYTES].decode(errors="ignore")
