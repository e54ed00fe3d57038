"""JSON as the standard library reads it, but a piece at a time, with a turn of the event loop after each.

That parser takes NaN, 1e999 and lone surrogates, so that they spoil only their own item.
"""

import asyncio
import re
from json import JSONDecodeError, JSONDecoder
from math import inf
from typing import Any, NamedTuple

PIECE = 32 << 10  # characters: a quarter of a millisecond

_decode = JSONDecoder().raw_decode
# Python refuses to read an integer of thousands of digits. As infinity, it too spoils only its own item.
_decode_huge_integers = JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 640 else inf
).raw_decode
_CLOSERS = {"[": "]", "{": "}"}
_SPACE = re.compile(r"[ \t\n\r]*").match
# Up to the last comma between two objects, or else the last of all. The parser finds out a wrong guess.
_LIKELY_MEMBERS = re.compile(r".*\}(?=\s*,\s*\{)|.*(?=,)", re.DOTALL).match


class _Found(NamedTuple):
    value: Any
    end: int


def at_once(text: str) -> Any:
    value, end = _value_at_once(text, _after_space(text, 0))
    _check_end(text, end)
    return value


async def in_pieces(text: str) -> Any:
    value, end = await _value(text, _after_space(text, 0))
    _check_end(text, end)
    return value


def _value_at_once(text: str, start: int) -> tuple[Any, int]:
    try:
        return _decode(text, start)
    except JSONDecodeError:
        raise
    except ValueError:
        return _decode_huge_integers(text, start)


async def _value(text: str, start: int) -> _Found:
    if not text.startswith(("[", "{"), start):
        return _Found(*_value_at_once(text, start))
    try:
        value, length = _value_at_once(text[start : start + PIECE], 0)
        return _Found(value, start + length)
    except JSONDecodeError:
        pass  # longer than a piece, or broken somewhere within
    return await _container(text, start)


async def _container(text: str, start: int) -> _Found:
    opener, closer = text[start], _CLOSERS[text[start]]
    whole: Any = [] if opener == "[" else {}
    add = whole.extend if opener == "[" else whole.update
    at = singly_until = _after_space(text, start + 1)
    if text.startswith(closer, at):
        return _Found(whole, at + 1)
    while True:
        members = None
        if at >= singly_until:
            await asyncio.sleep(0)
            members = _many_members(text, at, opener)
            singly_until = at if members else at + PIECE
        members = members or await _one_member(text, at, opener)
        add(members.value)
        at = _after_space(text, members.end)
        if text.startswith(closer, at):
            return _Found(whole, at + 1)
        at = _after_delimiter(text, at, ",")


def _many_members(text: str, start: int, opener: str) -> _Found | None:
    likely = _LIKELY_MEMBERS(text, start, start + PIECE)
    if not likely or not likely[0]:
        return None
    try:
        return _Found(at_once(opener + likely[0] + _CLOSERS[opener]), likely.end())
    except JSONDecodeError:
        return None


async def _one_member(text: str, start: int, opener: str) -> _Found:
    if opener == "[":
        item, end = await _value(text, start)
        return _Found([item], end)
    if not text.startswith('"', start):
        raise JSONDecodeError("Expecting property name enclosed in double quotes", text, start)
    name, end = _value_at_once(text, start)
    value, end = await _value(text, _after_delimiter(text, _after_space(text, end), ":"))
    return _Found({name: value}, end)


def _after_space(text: str, at: int) -> int:
    space = _SPACE(text, at)
    assert space
    return space.end()


def _after_delimiter(text: str, at: int, delimiter: str) -> int:
    if not text.startswith(delimiter, at):
        raise JSONDecodeError(f"Expecting '{delimiter}' delimiter", text, at)
    return _after_space(text, at + 1)


def _check_end(text: str, end: int) -> None:
    if end < len(text) and (extra := _after_space(text, end)) < len(text):
        raise JSONDecodeError("Extra data", text, extra)
