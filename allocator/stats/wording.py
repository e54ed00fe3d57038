"""Numbers and names as they read in a sentence."""

import math
from collections.abc import Sequence

from allocator.core.metric_kinds import MetricKind

_MOST_NAMES = 4


def figure(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, and no exponent."""
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(places, 0), 12)}f}"


def amount(difference: float, kind: MetricKind) -> str:
    if kind.is_binary:
        return f"{figure(100 * difference)} points"
    return figure(difference) if kind.is_ratio else f"{figure(difference)} a user"


def names(keys: Sequence[str]) -> str:
    if len(keys) > _MOST_NAMES:
        keys = [*keys[: _MOST_NAMES - 1], f"{len(keys) - _MOST_NAMES + 1} others"]
    return f"{', '.join(keys[:-1])} and {keys[-1]}" if len(keys) > 1 else keys[0]
