"""Numbers as strict JSON holds them: what cannot be computed is None."""

import math
from typing import SupportsFloat


def number(value: SupportsFloat) -> float | None:
    plain = float(value)
    return plain + 0.0 if math.isfinite(plain) else None


def span(low: SupportsFloat, high: SupportsFloat) -> list[float] | None:
    ends = [float(low), float(high)]
    return ends if all(map(math.isfinite, ends)) else None


def around(centre: SupportsFloat, half_width: SupportsFloat) -> list[float] | None:
    return span(float(centre) - float(half_width), float(centre) + float(half_width))
