"""A phase's units one by one, for an export or the ledger."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.attribution import ranges_of_units
from allocator.counting.statements import Connection, number, query, run


class Units(NamedTuple):
    enrolments: pa.Table  # as in count/units.sql
    totals: list[pa.Array]  # by metric; null for a unit that it does not cover


class PhaseReader:
    """It sees the log up to one batch, whatever is loaded meanwhile. Every method blocks."""

    def __init__(self, connection: Connection, rows_at_once: int, phase: PhaseId) -> None:
        self.since = 0  # once it has begun: earlier units are known only as sums
        self._connection = connection
        self._phase = phase
        self._ranges = self._each_range(rows_at_once)
        self._reading = threading.Lock()  # so that it is never closed under a query

    def read(self, with_totals: bool) -> Units | None:
        """The next range of units, if any is left."""
        with self._reading:
            for _ in self._ranges:
                enrolments = query(self._connection, "count/units")
                if len(enrolments):
                    return Units(enrolments, self._totals(enrolments) if with_totals else [])
        return None

    def close(self) -> None:
        with suppress(duckdb.Error):
            self._connection.interrupt()
        with self._reading:
            self._connection.close()

    def _each_range(self, rows_at_once: int) -> Iterator[None]:
        connection = self._connection
        connection.execute("CREATE TEMP TABLE afresh AS SELECT phase_key(?, ?) AS phase", self._phase)
        kept_from = "SELECT max(kept_from) FROM remainder WHERE phase IN (FROM afresh)"
        self.since = number(connection.execute(kept_from))
        run(connection, upto=number(connection.execute("SELECT counted FROM progress")), since=self.since)
        yield from ranges_of_units(connection, "phases", rows_at_once, with_ids=True)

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
