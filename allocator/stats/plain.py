"""Values as strict JSON holds them: what cannot be computed is None."""

import math
from collections.abc import Callable
from typing import Annotated, Any, SupportsFloat


class _DateTimeFormat:
    """Marks text as a time in a JSON schema, without importing pydantic."""

    def __get_pydantic_json_schema__(self, schema: Any, describe: Callable[[Any], Any]) -> Any:
        return describe(schema) | {"format": "date-time"}


Time = Annotated[str, _DateTimeFormat()]
Interval = tuple[float, float]


def number(value: SupportsFloat) -> float | None:
    plain = float(value)
    return plain + 0.0 if math.isfinite(plain) else None


def span(low: SupportsFloat, high: SupportsFloat) -> Interval | None:
    ends = float(low), float(high)
    return ends if all(map(math.isfinite, ends)) else None


def around(centre: SupportsFloat, half_width: SupportsFloat) -> Interval | None:
    return span(float(centre) - float(half_width), float(centre) + float(half_width))
