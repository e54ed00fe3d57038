"""A body as JSON or NDJSON, within the limits."""

import asyncio
import re
from collections.abc import Iterator
from json import JSONDecodeError
from typing import Any

from allocator.core import limits
from allocator.core.errors import Invalid, TooLarge
from allocator.web.api import pieces

_AT_ONCE = 256 << 10  # characters: two milliseconds
_OPENS_ARRAY, _OPENS_OBJECT = re.compile(r"\s*\[").match, re.compile(r"\s*\{").match
_HAS_OBJECT_LINE = re.compile(r"\n[ \t]*\{").search


def parse_json(body: bytes) -> Any:
    """For a small body, since it holds the event loop."""
    return _unless_invalid(_parsed_at_once(_text(body), "The body"))


async def parse_large_json(body: bytes) -> Any:
    return _unless_invalid(await _parsed(_text(body), "The body"))


async def parse_items(body: bytes) -> list[Any]:
    """One object, an array or NDJSON. A line that is not JSON is an `Invalid`."""
    text = _text(body)
    whole = await _parsed(text, "The body")
    if not isinstance(whole, Invalid):
        return whole if isinstance(whole, list) else [whole]
    if _OPENS_OBJECT(text) or _HAS_OBJECT_LINE(text):
        lines = await _parsed_lines(text)
        broken_array = _OPENS_ARRAY(text) and isinstance(lines[0], Invalid)
        if not broken_array:
            return lines
    raise whole


async def _parsed_lines(text: str) -> list[Any]:
    items: list[Any] = []
    for lines in _runs_of_lines(text):
        await asyncio.sleep(0)
        items += [await _parsed(line, "The line") for line in lines]
        if len(items) > limits.EVENTS:
            raise TooLarge(f"The body has more than the limit of {limits.EVENTS} lines.")
    return items


def _runs_of_lines(text: str) -> Iterator[list[str]]:
    start = 0
    while start < len(text):
        newline = text.find("\n", start + pieces.PIECE)
        end = newline if newline >= 0 else len(text)
        yield list(filter(str.strip, text[start:end].split("\n")))
        start = end


def _text(body: bytes) -> str:
    if len(body) > limits.BODY_CONTAINERS and body.count(b"{") + body.count(b"[") > limits.BODY_CONTAINERS:
        raise TooLarge(f"The body has more than {limits.BODY_CONTAINERS} objects and arrays.")
    return body.decode("utf-8", "surrogateescape").removeprefix("\ufeff")


async def _parsed(text: str, what: str) -> Any:
    if len(text) <= _AT_ONCE:
        return _parsed_at_once(text, what)
    try:
        return await pieces.in_pieces(text)
    except (JSONDecodeError, RecursionError) as error:
        return _invalid(error, what)


def _parsed_at_once(text: str, what: str) -> Any:
    try:
        return pieces.at_once(text)
    except (JSONDecodeError, RecursionError) as error:
        return _invalid(error, what)


def _invalid(error: JSONDecodeError | RecursionError, what: str) -> Invalid:
    if isinstance(error, RecursionError):
        return Invalid(f"{what} is nested too deeply.", "invalid_json")
    return Invalid(f"{what} is not JSON: {error.msg.lower()} at character {error.pos}.", "invalid_json")


def _unless_invalid(parsed: Any) -> Any:
    if isinstance(parsed, Invalid):
        raise parsed
    return parsed
