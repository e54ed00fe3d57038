"""Figures beside their targets, as Markdown."""

from collections.abc import Sequence
from typing import NamedTuple, Self


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target

    @classmethod
    def at_least(cls, what: str, value: float, target: float, unit: str) -> Self:
        return cls(what, figure(value, unit), f"≥ {figure(target, unit)}", value >= target)

    @classmethod
    def at_most(cls, what: str, value: float, target: float, unit: str) -> Self:
        return cls(what, figure(value, unit), f"≤ {figure(target, unit)}", value <= target)


def figure(value: float, unit: str) -> str:
    return (f"{value:,.0f}" if value >= 1000 else f"{value:.3g}") + unit


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for cells in (headings, ["-" * width for width in widths], *rows):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|")
    print(flush=True)


def print_rows(rows: Sequence[Row]) -> int:
    """Returns an exit status: 1 if a target was missed."""
    verdicts = {True: "met", False: "MISSED", None: ""}
    print_table(("What", "Measured", "Target", ""), [(*row[:3], verdicts[row[3]]) for row in rows])
    return int(any(row[3] is False for row in rows))
