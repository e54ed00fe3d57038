"""Numbers and times as the pages show them."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from allocator.service import clock
from allocator.stats import wording
from allocator.stats.captions import total
from allocator.stats.wording import figure

MISSING, _MINUS = "\N{EN DASH}", "\N{MINUS SIGN}"
_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


def count(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}".replace("-", _MINUS)


def share(value: float | None) -> str:
    """A share of traffic, which is set in steps of 0.01%."""
    if value is None:
        return MISSING
    return "<0.01%" if 1e-12 < value < 0.00005 else f"{round(100 * value, 2) + 0:g}%"


def chance(value: float | None) -> str:
    if value is None:
        return MISSING
    return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"


def level(value: float | None, rate: bool) -> str:
    if value is None:
        return MISSING
    return f"{figure(100 * value)}%" if rate else figure(value).replace("-", _MINUS)


def amount(value: float | None) -> str:
    return MISSING if value is None else total(value).replace("-", _MINUS)


def difference(value: float | None, rate: bool) -> str:
    """For a rate, in percentage points."""
    return MISSING if value is None else wording.difference(value, rate).replace("-", _MINUS)


def lift(value: float | None) -> str:
    return MISSING if value is None else f"{_sign(value)}{abs(value):,.1%}"


def tick(value: float) -> str:
    return f"{_sign(value)}{abs(value):,.10g}"


def p_value(p: float | None) -> str:
    return MISSING if p is None else "< 0.001" if p < 0.001 else f"= {p:.3f}"


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in _UNITS if seconds >= 2 * pair[1]), _UNITS[-1])
    number = max(int(seconds // size), 0)
    return f"{number:,} {unit}{'s' * (number != 1)}"


def milliseconds(time: int | str) -> int:
    return time if isinstance(time, int) else round(1000 * datetime.fromisoformat(time).timestamp())


def moment(time: int | str) -> str:
    when = datetime.fromtimestamp(milliseconds(time) / 1000, UTC)
    return f"{when.day} {when:%b %Y, %H:%M:%S} UTC"


def ago(time: int | str) -> str:
    return f"{duration((clock.now() - milliseconds(time)) / 1000)} ago"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, str, str]]:
    """Each part that differs, by its path, so that one changed weight is not lost among fifty variants."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{path}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and any(isinstance(item, dict) for item in old):
        for at, (before, after) in enumerate(zip_longest(old, new)):
            yield from differences(before, after, f"{path}[{at}]")
    elif as_json(old) != as_json(new):
        yield path, as_json(old), as_json(new)


def _sign(value: float) -> str:
    return "+" if value > 0 else _MINUS if value < 0 else ""


_SHOWN = (
    count,
    amount,
    share,
    chance,
    level,
    difference,
    lift,
    tick,
    p_value,
    duration,
    moment,
    ago,
    as_json,
)
FILTERS: dict[str, Callable[..., str]] = {show.__name__: show for show in _SHOWN}
