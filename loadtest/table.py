"""Figures beside their targets, as Markdown."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target
    release: str = ""  # the first release's figure

    @classmethod
    def at_least(cls, what: str, value: float, target: float, unit: str) -> Self:
        return cls(what, figure(value, unit), f"≥ {figure(target, unit)}", value >= target)

    @classmethod
    def at_most(cls, what: str, value: float, target: float, unit: str) -> Self:
        return cls(what, figure(value, unit), f"≤ {figure(target, unit)}", value <= target)


class Profile(NamedTuple):
    what: str  # ends with the unit
    cpu: Counter[str]  # by role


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
    headings = ("What", "Measured", "Target", "", "The release")
    lines = [(*row[:3], verdicts[row.met], row.release) for row in rows]
    columns = 5 if any(row.release for row in rows) else 4
    print_table(headings[:columns], [line[:columns] for line in lines])
    return int(any(row.met is False for row in rows))


def print_profiles(profiles: Sequence[Profile], roles: Sequence[str]) -> None:
    print_table(
        ("CPU", *roles, "In all"),
        [
            (what, *(figure(value, "") for value in (*(cpu[role] for role in roles), cpu.total())))
            for what, cpu in profiles
        ],
    )
