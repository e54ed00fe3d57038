"""Figures and tables for the terminal. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from allocator.stats.wording import figure

Json = dict[str, Any]

_PIPED_WIDTH = 120


def plain_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        grid.add_column(Text(heading), justify="right" if at else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    return grid


def print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"- {note}", soft_wrap=True)


def decimal(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else figure(value, digits)


def percent(share: float | None, places: int | None = None) -> str:
    if share is None:
        return "-"
    return f"{figure(100 * share, 4)}%" if places is None else f"{share:.{places}%}"


def p_value(p: float | None) -> str:
    return "-" if p is None else f"{p:.4f}" if p >= 0.0001 else f"{p:.2e}" if p else "<1e-300"


def between(ends: Sequence[float] | None, show: Callable[[float], str]) -> str:
    return "-" if ends is None else f"{show(ends[0])} to {show(ends[1])}"
