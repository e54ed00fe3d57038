"""A phase's units one by one, for an export."""

from collections.abc import Iterator

import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.spark.intake import upload
from allocator.counting.spark.session import Session
from allocator.counting.spark.workspace import Workspace
from allocator.counting.units import KEPT_FROM, Totals, Units, totals_by_metric, unit_ranges


class SparkReader:
    """A `PhaseReader` on a copy of the last pass's workspace."""

    def __init__(self, session: Session, work: Workspace, rows_at_once: int, phase: PhaseId) -> None:
        self.since = 0
        self._work = work
        self._ranges = self._each_range(session, rows_at_once, phase)

    def read(self) -> Units | None:
        for _ in self._ranges:
            enrolments = self._work.run("rules/units")
            if len(enrolments):
                return Units(enrolments, self._totals(enrolments))
        return None

    def close(self) -> None:
        """Its frames are freed with it."""

    def _each_range(self, session: Session, rows_at_once: int, phase: PhaseId) -> Iterator[None]:
        work, (generation, phase_id) = self._work, phase
        work.put("incoming", upload(session, pa.table({"generation": [generation], "phase_id": [phase_id]})))
        work.run("spark/choose_phase", "rules/filters", "rules/gather", now=0)
        self.since = work.query(KEPT_FROM)["kept_from"][0].as_py() or 0
        for lowest, highest in unit_ranges(work.rows["chosen_answers"], rows_at_once):
            work.run("spark/facts", lowest=lowest, highest=highest, since=self.since)
            yield

    def _totals(self, enrolments: pa.Table) -> list[Totals]:
        self._work.run("rules/matches", "rules/totals")
        return totals_by_metric(enrolments, self._work.query)
