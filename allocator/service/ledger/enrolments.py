"""Each unit's first enrolment, out of the log's tables."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.experiment import Experiment
from allocator.store.batches import Kind
from allocator.store.redis.ledger import Enrolments, packed_cells

_CELL = ["generation", "phase_id", "period", "unit", "timestamp", "grp", "slot", "batch"]
COLUMNS: dict[Kind, list[str]] = {"assignments": [*_CELL, "epoch"], "carried": [*_CELL, "key", "part"]}

_ROW = np.dtype([("owner", "i4"), ("period", "i8"), ("unit", "i8"), ("time", "i8"), ("cell", "V5")])


class FirstEnrolments:
    """Of some experiments' live phases. The ledger settles the repeats that lie in different takings."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self.rows = 0
        self._experiments = experiments
        self._generations = pa.array([one.generation for one in experiments], pa.string())
        self._phases = pa.array([one.phases["live"].id for one in experiments], pa.int32())
        self._parts = [np.empty(0, _ROW)]

    def add(self, kind: Kind, table: pa.Table) -> None:
        if kind == "carried":
            table = table.filter(pc.equal(table["part"], "enrolment")).rename_columns({"key": "epoch"})
        owners = pc.index_in(table["generation"], self._generations)
        # The rows of other experiments, and of answers that enrolled nobody, compare as null and are dropped.
        is_live = pc.equal(table["phase_id"], self._phases.take(owners))
        table, owners = table.filter(is_live), owners.filter(is_live)
        rows = np.empty(len(table), _ROW)
        rows["owner"], rows["period"], rows["unit"] = owners, table["period"], table["unit"]
        rows["time"] = table["timestamp"].cast(pa.int64())
        rows["cell"] = packed_cells(table["grp"], table["slot"], table["epoch"])
        self._parts.append(rows)
        self.rows += len(rows)

    def take(self, now: int) -> list[Enrolments]:
        rows, self._parts, self.rows = np.concatenate(self._parts), self._parts[:1], 0
        rows = rows[np.lexsort((rows["time"], rows["unit"], rows["period"], rows["owner"]))]
        books = np.flatnonzero((np.diff(rows["owner"]) != 0) | (np.diff(rows["period"]) != 0)) + 1
        return [one for some in np.split(rows, books) if len(some) for one in self._of_book(some, now)]

    def _of_book(self, rows: np.ndarray, now: int) -> Iterator[Enrolments]:
        book = self._experiments[rows["owner"][0]].periods("live").book(int(rows["period"][0]))
        if not 0 < book.expires_at <= now:
            firsts = rows[np.concatenate(([True], rows["unit"][1:] != rows["unit"][:-1]))]
            yield Enrolments(book, firsts["unit"].astype(np.uint64), firsts["time"], firsts["cell"])
