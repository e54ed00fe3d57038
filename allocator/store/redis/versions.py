"""Which versions of Redis will do. Valkey's began at 7.2, so the one rule holds for both."""

import re

NEEDED = "allocator needs Redis 7.0 or later, or Valkey"
_OLDEST_MAJOR = 7


def is_too_old(version: str) -> bool:
    major = re.match(r"\d+", version)
    return major is not None and int(major[0]) < _OLDEST_MAJOR
