"""From the chosen facts to each unit's totals, a range of units at a time."""

from collections.abc import Iterator
from typing import Literal

from allocator.counting.statements import Connection, number, run

_LOWEST_UNIT, _UNITS = -(1 << 63), 1 << 64


def ranges_of_units(
    connection: Connection, choice: Literal["phases", "touched"], rows_at_once: int, with_ids: bool = False
) -> Iterator[None]:
    """Gather the facts, and then set the views on each range in turn. Digests are spread evenly."""
    rows = number(run(connection, f"count/choose_{choice}", "count/gather", with_ids=with_ids))
    ranges = -(-rows // rows_at_once)
    if ranges:
        run(connection, "count/facts", "count/matches")
    for index in range(ranges):
        lowest, beyond = (_LOWEST_UNIT + _UNITS * edge // ranges for edge in (index, index + 1))
        run(connection, lowest=lowest, highest=beyond - 1)
        yield
