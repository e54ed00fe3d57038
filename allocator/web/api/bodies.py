"""Reading a request's body as JSON, within the limits."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from fastapi import Request

from allocator.core import limits
from allocator.core.errors import Invalid, TooLarge, Unavailable

# The standard library's parser takes NaN, 1e999 and lone surrogates, so that they spoil only their own item.
_decode = json.JSONDecoder().decode
# Python refuses to read an integer of thousands of digits. As infinity, it too spoils only its own item.
_decode_huge_integers = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 640 else inf
).decode
_OPENS_ARRAY, _HAS_OBJECT_LINE = re.compile(r"\s*\[").match, re.compile(r"^[ \t]*\{", re.MULTILINE).search


class _Budget:
    reading = 0


async def read_body(request: Request, limit: int = limits.BODY_BYTES) -> bytes:
    too_large = TooLarge(f"The body is larger than the limit here of {limit} bytes, counted after gzip.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise Invalid("Content-Encoding must be gzip, or absent.")
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            _Budget.reading += len(chunk)
            if size > limit:
                raise too_large
            if _Budget.reading > limits.BODIES_BYTES:
                raise Unavailable("Too many large bodies are arriving at once: retry.", "busy")
    finally:
        _Budget.reading -= size
    body = b"".join(chunks)
    if encoding == "gzip":
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except (OSError, EOFError, zlib.error):
            raise Invalid("Content-Encoding is gzip, but the body is not whole, valid gzip.") from None
    if len(body) > limit:
        raise too_large
    return body


def parse_json(body: bytes) -> Any:
    return _parsed(_text(body), "The body")


def parse_items(body: bytes) -> Sequence[Any]:
    """One object, an array or NDJSON."""
    text = _text(body)
    try:
        whole = _parsed(text, "The body")
    except Invalid:
        lines = _Lines(list(filter(str.strip, text.split("\n", limits.BODY_CONTAINERS))))
        broken_array = _OPENS_ARRAY(text) and isinstance(lines[0], Invalid)
        if broken_array or not _HAS_OBJECT_LINE(text):
            raise
        return lines
    return whole if isinstance(whole, list) else [whole]


class _Lines(Sequence[Any]):
    """A line is parsed only when read, so the reader can pause. One that is not JSON is an `Invalid`."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        try:
            return _parsed(self._lines[index], "The line")
        except Invalid as invalid:
            return Invalid(invalid.detail)


def _text(body: bytes) -> str:
    if len(body) > limits.BODY_CONTAINERS and body.count(b"{") + body.count(b"[") > limits.BODY_CONTAINERS:
        raise TooLarge(f"The body has more than {limits.BODY_CONTAINERS} objects and arrays.")
    return body.decode("utf-8", "surrogateescape").removeprefix("\ufeff")


def _parsed(text: str, what: str, decode: Callable[[str], Any] = _decode) -> Any:
    try:
        return decode(text)
    except json.JSONDecodeError as error:
        raise Invalid(
            f"{what} is not JSON: {error.msg.lower()} at character {error.pos}.", "invalid_json"
        ) from None
    except ValueError:
        return _parsed(text, what, _decode_huge_integers)
    except RecursionError:
        raise Invalid(f"{what} is nested too deeply.", "invalid_json") from None
