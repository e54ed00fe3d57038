"""The counter's database: facts go in, and each phase's sums come out."""

import errno
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal
from weakref import WeakSet

import duckdb
import numpy as np
import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.attribution import ranges_of_units
from allocator.counting.statements import all_sources, as_incoming, connect, number, run
from allocator.counting.units import PhaseReader
from allocator.stats.counts import Counts, as_rows
from allocator.store.archive.tables import SCHEMAS
from allocator.store.batches import Kind

EngineError = duckdb.Error
OutOfMemory = duckdb.OutOfMemoryException

# Of each kind of fact that it loads, the columns that it reads.
COLUMNS: dict[Kind, list[str]] = {
    "assignments": [
        "timestamp", "user_id", "reason", "enrolled", "propensity", "epoch", "assignment_id", "period",
        "generation", "phase_id", "grp", "slot", "unit", "batch",
    ],
    "carried": SCHEMAS["carried"].names,
    "events": [name for name in SCHEMAS["events"].names if name != "event_id"],
    "definitions": ["generation", "state", "batch"],
}  # fmt: skip
_LOADING: dict[Kind, tuple[str, ...]] = {
    "assignments": ("load/answers", "load/enrol"),
    "carried": ("load/carried_enrolments", "load/enrol", "load/carried_totals", "load/deduplicate"),
    "events": ("load/events", "load/deduplicate", "load/tally"),
    "definitions": ("load/definitions",),
}
_MEMORY_PER_ROW = 2_500
_MOSTLY_NEW = 0.25  # from this share of new rows, counting all is no more work than counting them twice


class Engine:
    """Every method blocks. After an `EngineError`, close it and open another."""

    def __init__(self, folder: Path, memory: int) -> None:
        self.rows_at_once = memory // _MEMORY_PER_ROW
        self.tallies: Counter[str] = Counter()  # of events, until the caller clears them
        self._connection = connect(
            str(_database_in(folder)), memory_limit=f"{memory}B", temp_directory=str(folder / "spill")
        )
        self._is_stale = True
        self._readers: WeakSet[PhaseReader] = WeakSet()
        try:
            if not number(self._connection.execute("SELECT count(*) FROM duckdb_tables()")):
                with self._transaction():
                    run(self._connection, "schema")
            self._read_progress()
        except BaseException:
            self.close()
            raise

    def interrupt(self) -> None:
        """From another thread, make the statement that is running fail."""
        self._connection.interrupt()

    def close(self) -> None:
        for reader in list(self._readers):
            reader.close()
        with suppress(EngineError):
            self._connection.close()

    def define(self, metrics: pa.Table) -> None:
        with as_incoming(self._connection, metrics):
            run(self._connection, "count/define")
        self._is_stale = True

    def load(self, facts: Iterable[tuple[Kind, pa.Table]], last: int, tallied: int) -> None:
        """The facts from `loaded` up to the batch `last`. Events up to `tallied` are not tallied again."""
        with self._transaction():
            run(self._connection, tallied=tallied)
            waiting: dict[Kind, list[pa.Table]] = {kind: [] for kind in _LOADING}
            rows = 0
            for kind, table in facts:
                waiting[kind].append(table)
                rows += len(table)
                if rows >= self.rows_at_once:
                    self._load(waiting)
                    rows = 0
            self._load(waiting)
            self._connection.execute("UPDATE progress SET loaded = ?", [last])
        self._read_progress()

    def count(self, now: int) -> set[PhaseId]:
        """Bring the sums up to `loaded` and the definitions. Returns the phases whose sums changed."""
        if not self._is_stale and self.counted == self.loaded:
            return set()
        connection, changed = self._connection, set[PhaseId]()
        with self._transaction():
            run(connection, now=now, counted=self.counted)
            new_rows = self._rows_after(self.counted)
            in_doubt = self._recount(new_rows, changed)
            if number(connection.execute("SELECT count(*) FROM carried_sums")):
                in_doubt += number(run(connection, "count/remainder"))
            if in_doubt:
                self._recount(0, changed)
            connection.execute("UPDATE progress SET counted = loaded WHERE counted <> loaded")
        self._is_stale = False
        self._read_progress()
        return changed

    def give_up_on_events(self, logged_until: int) -> None:
        """Every node has logged its answers up to then, and they have been counted."""
        if self.unmatched_events:
            ((repeats, others),) = run(
                self._connection, "count/give_up", logged_until=logged_until
            ).fetchall()
            self.tallies.update(duplicate=repeats, unmatched=others)
            self.unmatched_events -= repeats + others

    def phases(self) -> set[PhaseId]:
        return set(
            self._connection.execute("SELECT DISTINCT generation, phase_id FROM counted_metrics").fetchall()
        )

    def sums(self, phases: set[PhaseId]) -> dict[PhaseId, Counts]:
        defined = self._connection.execute(
            "SELECT generation, phase_id, phase, max(metric) + 1 FROM counted_metrics GROUP BY ALL"
        ).fetchall()
        wanted = [one for one in defined if one[:2] in phases]
        found = self._connection.execute(
            "FROM sums WHERE phase IN (SELECT unnest(?::UBIGINT[])) ORDER BY phase",
            [[one[2] for one in wanted]],
        ).fetchnumpy()
        rows = as_rows(found)
        keys = np.array([one[2] for one in wanted], np.uint64)
        starts, ends = (np.searchsorted(found["phase"], keys, side) for side in ("left", "right"))
        return {
            (generation, phase): Counts(metrics, rows[start:end])
            for (generation, phase, _, metrics), start, end in zip(wanted, starts, ends, strict=True)
        }

    def reader(self, generation: str, phase: int) -> PhaseReader:
        """For use in another thread, beside the counting."""
        reader = PhaseReader(self._connection.cursor(), self.rows_at_once, (generation, phase))
        self._readers.add(reader)
        return reader

    def _load(self, waiting: dict[Kind, list[pa.Table]]) -> None:
        for kind, tables in waiting.items():
            if any(map(len, tables)):
                with as_incoming(self._connection, pa.concat_tables(tables)):
                    result = run(self._connection, *_LOADING[kind])
                    if kind == "events":
                        self.tallies["duplicate"] += number(result)
            tables.clear()
        pa.default_memory_pool().release_unused()

    def _recount(self, new_rows: int, changed: set[PhaseId]) -> int:
        """Returns more than 0 if some phase must be counted afresh after all."""
        connection = self._connection
        everything = new_rows > _MOSTLY_NEW * self.rows
        ((afresh, others),) = run(connection, "count/redefine", everything=everything).fetchall()
        if afresh:
            self._add_up("phases")
        if others and new_rows:
            self._add_up("touched")
        in_doubt = number(run(connection, "count/merge"))
        names = "SELECT DISTINCT generation, phase_id FROM current_metrics WHERE phase IN (FROM changed)"
        changed.update(connection.execute(names).fetchall())
        return in_doubt

    def _add_up(self, choice: Literal["phases", "touched"]) -> None:
        connection = run(self._connection, upto=self.loaded)
        for _ in ranges_of_units(connection, choice, self.rows_at_once):
            run(connection, "count/totals", "count/cells", "count/sums", upto=self.loaded, sign=1)
            if self.unmatched_events:
                self.tallies["matched"] += number(run(connection, "count/matched"))
            if choice == "touched":
                run(connection, "count/totals", "count/sums", upto=self.counted, sign=-1)

    def _rows_after(self, batch: int) -> int:
        batches = "SELECT batch FROM first_answers UNION ALL SELECT batch FROM distinct_events"
        return number(self._connection.execute(f"SELECT count(*) FROM ({batches}) WHERE batch > ?", [batch]))

    def _read_progress(self) -> None:
        (progress,) = run(self._connection, "progress").fetchall()
        self.cache: str = progress[0]
        self.loaded: int = progress[1]
        self.counted: int = progress[2]
        self.rows: int = progress[3]
        self.unmatched_events: int = progress[4]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.begin()
        try:
            yield
        except BaseException:
            with suppress(EngineError):
                self._connection.rollback()
            raise
        self._connection.commit()


def is_damage(error: Exception) -> bool:
    """DuckDB's exceptions tell neither this nor a full disk by their class."""
    return "Corrupt database file" in str(error)


def is_full_disk(error: Exception) -> bool:
    return os.strerror(errno.ENOSPC) in str(error)


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _database_in(folder: Path) -> Path:
    """One that other statements or another DuckDB made is of no use."""
    version = hashlib.sha256((duckdb.__version__ + all_sources()).encode()).hexdigest()[:16]
    path = folder / f"{version}.duckdb"
    if not path.exists():
        discard(folder)
        folder.mkdir(mode=0o700, exist_ok=True)
    return path
