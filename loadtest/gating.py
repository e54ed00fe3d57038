"""A figure that a simulation measured, beside the bounds that it must keep."""

from typing import NamedTuple

SEED = 1


class Gate(NamedTuple):
    what: str
    measured: str
    target: str
    met: bool


def within(
    what: str, value: float, low: float | None = None, high: float | None = None, form: str = ".1%"
) -> Gate:
    bounds = [
        f"{word} {bound:{form}}"
        for word, bound in (("at least", low), ("at most", high))
        if bound is not None
    ]
    met = (low is None or value >= low) and (high is None or value <= high)
    return Gate(what, f"{value:{form}}", ", ".join(bounds) or "-", bool(met))
