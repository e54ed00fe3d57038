"""A phase's units one by one, for an export or the ledger."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from allocator.counting.attribution import ranges_of_units
from allocator.counting.statements import Connection, number, query, run


class Units(NamedTuple):
    enrolments: pa.Table  # as in count/units.sql
    totals: list[pa.Array]  # by metric; null for a unit that it does not cover


class PhaseReader:
    """It sees the log up to one batch, whatever is loaded meanwhile. Every method blocks."""

    def __init__(self, connection: Connection, rows_at_once: int, generation: str, phase: int) -> None:
        self._connection = connection
        self._rows_at_once = rows_at_once
        connection.execute("CREATE TEMP TABLE afresh AS SELECT phase_key(?, ?) AS phase", [generation, phase])
        kept_from = "SELECT max(kept_from) FROM remainder WHERE phase IN (FROM afresh)"
        self.since = number(connection.execute(kept_from))  # earlier units are known only as sums
        run(connection, upto=number(connection.execute("SELECT counted FROM progress")), since=self.since)

    def units(self, with_totals: bool) -> Iterator[Units]:
        for _ in ranges_of_units(self._connection, "phases", self._rows_at_once, with_ids=True):
            enrolments = query(self._connection, "count/units")
            if len(enrolments):
                yield Units(enrolments, self._totals(enrolments) if with_totals else [])

    def close(self) -> None:
        self._connection.close()

    def _totals(self, enrolments: pa.Table) -> list[pa.Array]:
        connection = run(self._connection, "count/totals")
        metrics = connection.execute(
            "SELECT DISTINCT metric, covers_from FROM metrics ORDER BY metric"
        ).fetchall()
        found = connection.execute("SELECT enrolment, metric, total FROM totals").fetchnumpy()
        mine, times = enrolments["enrolment"].to_numpy(), enrolments["enrolled_at"].to_numpy()
        # The enrolments of a range are numbered in a row, though some may be left out here.
        first, last = mine.min(), mine.max()
        wanted = (found["enrolment"] >= first) & (found["enrolment"] <= last)
        totals = np.zeros((len(metrics), last - first + 1))
        totals[found["metric"][wanted], found["enrolment"][wanted] - first] = found["total"][wanted]
        return [pa.array(totals[metric, mine - first], mask=times < covered) for metric, covered in metrics]
