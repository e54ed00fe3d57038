"""A phase's units one by one."""

import threading
from collections.abc import Iterator
from contextlib import suppress

import duckdb
import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.duck.attribution import gather, ranges_of_units
from allocator.counting.duck.errors import as_engine_errors
from allocator.counting.duck.statements import Connection, number, run
from allocator.counting.sql_files import source
from allocator.counting.units import KEPT_FROM, Totals, Units, totals_by_metric


class DuckReader:
    """A `PhaseReader` on a connection of its own."""

    def __init__(self, connection: Connection, rows_at_once: int, phase: PhaseId) -> None:
        self.since = 0
        self._connection = connection
        self._phase = phase
        self._ranges = self._each_range(rows_at_once)
        self._reading = threading.Lock()  # so that it is never closed under a query

    def read(self) -> Units | None:
        with self._reading, as_engine_errors():
            for _ in self._ranges:
                enrolments = self._query(source("rules/units"))
                if len(enrolments):
                    return Units(enrolments, self._totals(enrolments))
        return None

    def close(self) -> None:
        with suppress(duckdb.Error):
            self._connection.interrupt()
        with self._reading:
            self._connection.close()

    def _each_range(self, rows_at_once: int) -> Iterator[None]:
        connection = self._connection
        connection.execute("CREATE TEMP TABLE afresh AS SELECT phase_key(?, ?) AS phase", self._phase)
        run(connection, upto=number(connection.execute("SELECT counted FROM progress")))
        run(connection, now=0)  # cohorts are not exported
        gather(connection, "phases", with_ids=True)
        self.since = number(connection.execute(KEPT_FROM))
        run(connection, since=self.since)
        yield from ranges_of_units(connection, rows_at_once)

    def _totals(self, enrolments: pa.Table) -> list[Totals]:
        run(self._connection, "rules/totals")
        return totals_by_metric(enrolments, self._query)

    def _query(self, sql: str) -> pa.Table:
        return self._connection.sql(sql).to_arrow_table()
