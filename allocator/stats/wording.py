"""Numbers and names as they read in a sentence."""

import math
from collections.abc import Iterable, Sequence

from allocator.core.metric_kinds import KINDS, MetricType

_MOST_NAMES = 4


def figure(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, and no exponent."""
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(places, 0), 12)}f}"


def is_rate(type: MetricType, means: Iterable[float | None]) -> bool:
    """Whether it reads best in percent: clicks per view do, and items per order do not."""
    if type != "ratio":
        return type == "conversion"
    return not any(mean is not None and (mean < 0 or mean > 1) for mean in means)


def amount(difference: float, type: MetricType, means: Iterable[float]) -> str:
    if is_rate(type, means):
        return f"{figure(100 * difference)} points"
    return figure(difference) if KINDS[type].is_ratio else f"{figure(difference)} a user"


def difference(value: float, rate: bool) -> str:
    """With its sign, and for a rate in percentage points."""
    return "+" * (value > 0) + (figure(100 * value) if rate else figure(value, 4))


def interval(low: float, high: float, type: MetricType, means: Iterable[float]) -> str:
    """Of a difference, with the digits that the report's tables show."""
    rate = is_rate(type, means)
    return f"{difference(float(low), rate)} to {difference(float(high), rate)}{' points' * rate}"


def duration(seconds: float) -> str:
    """Rounded up."""
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"{math.ceil(seconds / length - 0.05):,} {unit}s"
    return "1 second" if seconds <= 1 else f"{math.ceil(seconds)} seconds"


def names(keys: Sequence[str]) -> str:
    if len(keys) > _MOST_NAMES:
        keys = [*keys[: _MOST_NAMES - 1], f"{len(keys) - _MOST_NAMES + 1} others"]
    return f"{', '.join(keys[:-1])} and {keys[-1]}" if len(keys) > 1 else keys[0]
