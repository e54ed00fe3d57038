"""Printing what users wrote, so that a terminal shows it and does not obey it."""

import json
import re
from typing import Any

# Control characters, those that reorder a line, and halves of surrogate pairs, which cannot be encoded.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str = "") -> None:
    print(inert(line))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
