"""Counting on Spark. Each pass is like DuckDB's first: the whole log goes into empty tables."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.by_phase import counts_by_phase
from allocator.counting.engine import EngineError, FilesMoved, Portion
from allocator.counting.spark.address import Address
from allocator.counting.spark.intake import Intake, upload
from allocator.counting.spark.reader import SparkReader
from allocator.counting.spark.session import Session
from allocator.counting.spark.workspace import Workspace
from allocator.counting.units import HIGHEST_UNIT, LOWEST_UNIT, MEMORY_PER_ROW
from allocator.stats.counts import Counts

_ENROL = ("spark/known_answers", "rules/enrol", "spark/enrol")
# The tables that outlast a pass.
_HANDED_ON = ("counted_metrics", "unmatched", "remainder")
_DEFINITIONS = ("defined_metrics", "used_events")
_FOR_EXPORTS = ("first_answers", "distinct_events", "repeated_tokens")


class SparkEngine:
    """An `Engine`. What was carried over from format 1 depends on the moment at which it is loaded, and its
    files go through the node. So a pass that meets any becomes the base, from which later ones begin."""

    is_quick = False

    def __init__(self, address: Address, archive_uri: str, memory: int, cache: str) -> None:
        self.cache = cache
        self.loaded = self.counted = self.unmatched_events = 0
        self.rows_at_once = memory // MEMORY_PER_ROW
        self.tallies: Counter[str] = Counter()
        self._archive_uri = archive_uri
        self._session = Session(address)
        self._intake = Intake(self._session, archive_uri)
        self._base, self._base_batch = Workspace(self._session), 0
        self._base.run("rules/schema")
        self._latest = self._base
        self._metrics: pa.Table | None = None
        self._is_stale = True
        self._tallied = 0
        self._given_up_until = 0
        self._sums: dict[PhaseId, Counts] = {}

    def is_current(self, last: int) -> bool:
        self._session.check()
        return not self._is_stale and self.counted == last

    def define(self, metrics: pa.Table) -> None:
        if self._metrics is None or not metrics.equals(self._metrics):
            self._metrics, self._is_stale = metrics, True
            defined = {(row["generation"], row["phase_id"]) for row in metrics.to_pylist()}
            self._sums = {phase: counts for phase, counts in self._sums.items() if phase in defined}

    def load(self, portions: Sequence[Portion], tallied: int) -> None:
        self._intake.add(portions)
        self.loaded, self._tallied = portions[-1].last, max(tallied, self.counted)

    def count(self, now: int) -> set[PhaseId]:
        try:
            return self._count(now)
        except EngineError:
            self._session.check()
            if self._intake.has_moved():
                raise FilesMoved from None
            raise
        finally:
            self._intake, self.loaded = Intake(self._session, self._archive_uri), self._base_batch

    def give_up_on_events(self, logged_until: int) -> None:
        if self.unmatched_events and logged_until != self._given_up_until:
            work = self._latest.copy()
            (found,) = work.run("rules/give_up", logged_until=logged_until).to_pylist()
            if work.rows["given_up"]:
                work.keep("unmatched")
                self._latest.take(work, "unmatched")
                self.unmatched_events = work.rows["unmatched"]
                self.tallies.update(duplicate=found["repeats"], unmatched=found["others"])
            self._given_up_until = logged_until

    def phases(self) -> set[PhaseId]:
        return set(self._sums)

    def sums(self, phases: set[PhaseId]) -> dict[PhaseId, Counts]:
        return {phase: self._sums[phase] for phase in phases & self._sums.keys()}

    def reader(self, generation: str, phase: int) -> SparkReader:
        self._session.check()
        return SparkReader(self._session, self._latest.copy(), self.rows_at_once, (generation, phase))

    def interrupt(self) -> None:
        self._session.close()

    def close(self) -> None:
        self._session.close()

    def _count(self, now: int) -> set[PhaseId]:
        """Nothing of the engine changes until all has gone well."""
        work = self._begin(now)
        self._load_answers(work)
        has_carried = self._intake.has("carried") and self._load_carried(work)
        copies = self._load_events(work)
        waiting = work.rows["unmatched"]
        sums = self._add_up(work, has_carried)
        if has_carried or self._intake.has_format_1:
            work.keep(*self._base.names())
            self._base, self._base_batch = work.only(*self._base.names()), self.loaded

        self._latest = work.only(*_DEFINITIONS, *_HANDED_ON, *_FOR_EXPORTS)
        self.counted, self._is_stale, self._given_up_until = self.loaded, False, 0
        self.unmatched_events = work.rows["unmatched"]
        self.tallies.update(duplicate=copies, matched=waiting - self.unmatched_events)
        self._sums |= sums
        return set(sums)

    def _begin(self, now: int) -> Workspace:
        work = self._base.copy()
        work.take(self._latest, *_HANDED_ON)
        work.run(now=now, counted=self.counted, tallied=self._tallied)
        if self._is_stale:
            work.put("incoming", upload(self._session, self._metrics))
            work.run("rules/define")
        else:
            work.take(self._latest, *_DEFINITIONS)
        return work

    def _load_answers(self, work: Workspace) -> None:
        work.put("incoming", self._intake.frame("assignments", self.loaded))
        work.run("rules/answers", *_ENROL)

    def _load_carried(self, work: Workspace) -> bool:
        """Whether there was anything: the volume with the base's last batches may go on beyond it."""
        work.put("incoming", self._intake.frame("carried", self.loaded))
        work.keep("incoming")
        if not work.rows["incoming"]:
            return False
        work.run("rules/carried_enrolments", *_ENROL, "rules/carried_totals", "rules/deduplicate")
        return True

    def _load_events(self, work: Workspace) -> int:
        """Returns how many of the new ones were copies."""
        work.put("incoming", self._intake.frame("events", self.loaded))
        (tally,) = work.run("rules/events", "rules/deduplicate", "rules/tally").to_pylist()
        work.keep("distinct_events", "repeated_tokens", "unmatched")
        return int(tally["copies"])

    def _add_up(self, work: Workspace, has_carried: bool) -> dict[PhaseId, Counts]:
        phases = work.run("rules/sizes", "rules/redefine", "spark/choose_changed", everything=has_carried)
        if not len(phases):
            return {}
        work.run("rules/filters", "rules/gather", "spark/facts", lowest=LOWEST_UNIT, highest=HIGHEST_UNIT)
        work.run("rules/matches", "rules/totals", "rules/segments", "rules/cells", "rules/sums", sign=1)
        if any(phases["users_repeat"].to_pylist()):
            work.run("rules/draws", "rules/user_totals", "rules/add_users")
            work.run("rules/keep_users", "rules/user_cells", "spark/add_user_cells")
        work.run("spark/parts", "rules/merge")
        if has_carried:
            work.run("spark/sums", "rules/remainder", "spark/parts", "rules/merge")
            work.keep("remainder")
        if work.rows["unmatched"]:
            work.run("rules/matched")
            work.keep("unmatched")
        return counts_by_phase(phases, work.run("spark/choose_published", "rules/fold"))
