"""The counter's database: facts go in, and each phase's sums come out."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Literal
from weakref import WeakSet

import duckdb
import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.by_phase import counts_by_phase
from allocator.counting.duck.attribution import gather, ranges_of_units
from allocator.counting.duck.errors import as_engine_errors
from allocator.counting.duck.reader import DuckReader
from allocator.counting.duck.statements import connect, lending, number, query, run
from allocator.counting.engine import Portion
from allocator.counting.sources import as_incoming
from allocator.counting.sql_files import all_sources
from allocator.counting.units import MEMORY_PER_ROW
from allocator.stats.counts import Counts
from allocator.store.batches import Kind

_ENROL = ("rules/enrol", "duckdb/enrol")
_LOADING: dict[Kind, tuple[str, ...]] = {
    "assignments": ("rules/answers", *_ENROL),
    "carried": (
        "rules/carried_enrolments",
        *_ENROL,
        "rules/carried_totals",
        "rules/sizes",
        "rules/deduplicate",
    ),
    "events": ("rules/events", "rules/deduplicate", "rules/tally"),
    "definitions": ("duckdb/definitions",),
}
_QUICK_ROWS = 2_000_000
_MOSTLY_NEW = 0.25  # from this share of new rows, counting all is no more work than counting them twice


class DuckEngine:
    """An `Engine` whose file is in `folder`."""

    @as_engine_errors()
    def __init__(self, folder: Path, memory: int) -> None:
        self.rows_at_once = memory // MEMORY_PER_ROW
        self.tallies: Counter[str] = Counter()
        self._connection = connect(
            str(_database_in(folder)), memory_limit=f"{memory}B", temp_directory=str(folder / "spill")
        )
        self._is_stale = True
        self._readers: WeakSet[DuckReader] = WeakSet()
        try:
            if not number(self._connection.execute("SELECT count(*) FROM duckdb_tables()")):
                with self._transaction():
                    run(self._connection, "rules/schema", "rules/macros", "duckdb/schema", "duckdb/macros")
            self._read_progress()
        except BaseException:
            self.close()
            raise

    @property
    def is_quick(self) -> bool:
        return self._rows < _QUICK_ROWS

    def is_current(self, last: int) -> bool:
        return not self._is_stale and self.counted == last

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        for reader in list(self._readers):
            reader.close()
        with suppress(duckdb.Error):
            self._connection.close()

    @as_engine_errors()
    def define(self, metrics: pa.Table) -> None:
        with lending(self._connection, metrics):
            run(self._connection, "rules/define")
        self._is_stale = True

    @as_engine_errors()
    def load(self, portions: Sequence[Portion], tallied: int) -> None:
        with self._transaction():
            run(self._connection, tallied=tallied)
            waiting: dict[Kind, list[pa.Table]] = {kind: [] for kind in _LOADING}
            rows = 0
            for kind, table in chain.from_iterable(portion.facts for portion in portions):
                waiting[kind].append(table)
                rows += len(table)
                if rows >= self.rows_at_once:
                    self._load(waiting)
                    rows = 0
            self._load(waiting)
            self._connection.execute("UPDATE progress SET loaded = ?", [portions[-1].last])
        self._read_progress()

    @as_engine_errors()
    def count(self, now: int) -> set[PhaseId]:
        if self.is_current(self.loaded):
            return set()
        connection, changed = self._connection, set[PhaseId]()
        with self._transaction():
            run(connection, now=now, counted=self.counted)
            new_rows = self._rows_after(self.counted)
            in_doubt = self._recount(new_rows, changed)
            if number(connection.execute("SELECT count(*) FROM carried_sums")):
                in_doubt += number(run(connection, "rules/remainder", "duckdb/remainder"))
            if in_doubt:
                self._recount(0, changed)
            connection.execute("UPDATE progress SET counted = loaded WHERE counted <> loaded")
        self._is_stale = False
        self._read_progress()
        return changed

    @as_engine_errors()
    def give_up_on_events(self, logged_until: int) -> None:
        if self.unmatched_events:
            ((repeats, others),) = run(
                self._connection, "rules/give_up", logged_until=logged_until
            ).fetchall()
            self.tallies.update(duplicate=repeats, unmatched=others)
            self.unmatched_events -= repeats + others

    @as_engine_errors()
    def phases(self) -> set[PhaseId]:
        return set(
            self._connection.execute("SELECT DISTINCT generation, phase_id FROM counted_metrics").fetchall()
        )

    @as_engine_errors()
    def sums(self, phases: set[PhaseId]) -> dict[PhaseId, Counts]:
        defined = self._connection.sql(
            "SELECT generation, phase_id, phase, max(metric) + 1 AS metrics FROM counted_metrics GROUP BY ALL"
        ).to_arrow_table()
        is_wanted = [(one["generation"], one["phase_id"]) in phases for one in defined.to_pylist()]
        wanted = defined.filter(pa.array(is_wanted, pa.bool_()))
        with lending(self._connection, wanted):
            found = query(run(self._connection, "duckdb/choose_published"), "rules/fold")
        return counts_by_phase(wanted, found)

    @as_engine_errors()
    def reader(self, generation: str, phase: int) -> DuckReader:
        reader = DuckReader(self._connection.cursor(), self.rows_at_once, (generation, phase))
        self._readers.add(reader)
        return reader

    def _load(self, waiting: dict[Kind, list[pa.Table]]) -> None:
        for kind, tables in waiting.items():
            if any(map(len, tables)):
                with lending(self._connection, as_incoming(pa.concat_tables(tables))):
                    result = run(self._connection, *_LOADING[kind])
                    if kind == "events":
                        self.tallies["duplicate"] += number(result)
            tables.clear()
        pa.default_memory_pool().release_unused()

    def _recount(self, new_rows: int, changed: set[PhaseId]) -> int:
        """Returns more than 0 if some phase must be counted afresh after all."""
        connection = self._connection
        everything = new_rows > _MOSTLY_NEW * self._rows
        ((afresh, others),) = run(
            connection, "rules/redefine", "duckdb/afresh", everything=everything
        ).fetchall()
        if afresh:
            self._add_up("phases")
        if others and new_rows:
            self._add_up("touched")
        if number(connection.execute("SELECT count(*) FROM user_changes")):
            run(connection, "rules/keep_users", "rules/user_cells", "duckdb/keep_users")
        in_doubt = number(run(connection, "duckdb/parts", "rules/merge", "duckdb/keep_sums"))
        names = "SELECT DISTINCT generation, phase_id FROM current_metrics WHERE phase IN (FROM changed)"
        changed.update(connection.execute(names).fetchall())
        return in_doubt

    def _add_up(self, choice: Literal["phases", "touched"]) -> None:
        connection = run(self._connection, upto=self.loaded)
        gather(connection, choice)
        adding = ["rules/totals", "rules/segments", "rules/cells", "rules/sums"]
        if number(connection.execute("SELECT count(*) FROM chosen_answers WHERE weight IS NOT NULL")):
            adding += ["rules/draws", "rules/user_totals", "rules/add_users"]
        for _ in ranges_of_units(connection, self.rows_at_once):
            run(connection, *adding, upto=self.loaded, sign=1)
            if self.unmatched_events:
                self.tallies["matched"] += number(run(connection, "rules/matched"))
            if choice == "touched":
                run(connection, *adding, upto=self.counted, sign=-1)

    def _rows_after(self, batch: int) -> int:
        batches = "SELECT batch FROM first_answers UNION ALL SELECT batch FROM distinct_events"
        return number(self._connection.execute(f"SELECT count(*) FROM ({batches}) WHERE batch > ?", [batch]))

    def _read_progress(self) -> None:
        (progress,) = run(self._connection, "duckdb/progress").fetchall()
        self.cache: str = progress[0]
        self.loaded: int = progress[1]
        self.counted: int = progress[2]
        self._rows: int = progress[3]
        self.unmatched_events: int = progress[4]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.begin()
        try:
            yield
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.rollback()
            raise
        self._connection.commit()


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
