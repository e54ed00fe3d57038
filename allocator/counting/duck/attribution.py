"""From the chosen facts to each unit's totals, a range of units at a time."""

from collections.abc import Iterator
from typing import Literal

from allocator.counting.duck.statements import Connection, number, run
from allocator.counting.units import unit_ranges

_CHOSEN_ROWS = "SELECT (SELECT count(*) FROM chosen_answers) + (SELECT count(*) FROM chosen_events)"


def gather(connection: Connection, choice: Literal["phases", "touched"], with_ids: bool = False) -> None:
    run(connection, f"duckdb/choose_{choice}", with_ids=with_ids)
    has_filters = number(connection.execute("SELECT count(filter) FROM metrics"))
    run(connection, "rules/filters" if has_filters else "duckdb/no_filters", "rules/gather")


def ranges_of_units(connection: Connection, rows_at_once: int) -> Iterator[None]:
    """Set the views on each range of the gathered facts in turn."""
    rows = number(connection.execute(_CHOSEN_ROWS))
    if rows:
        run(connection, "duckdb/facts", "rules/matches")
    for lowest, highest in unit_ranges(rows, rows_at_once):
        run(connection, lowest=lowest, highest=highest)
        yield
