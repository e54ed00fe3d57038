"""The tables that the `.sql` files take in."""

import numpy as np
import pyarrow as pa

from allocator.store.archive.tables import SCHEMAS
from allocator.store.batches import Kind

# Of each kind of fact that is counted, the columns that the statements read.
COLUMNS: dict[Kind, list[str]] = {
    "assignments": [
        "timestamp", "user_id", "reason", "enrolled", "propensity", "epoch", "assignment_id", "period",
        "generation", "phase_id", "grp", "slot", "unit", "attributes", "batch",
    ],
    "carried": SCHEMAS["carried"].names,
    "events": [name for name in SCHEMAS["events"].names if name != "event_id"],
    "definitions": ["generation", "state", "batch"],
}  # fmt: skip


def as_incoming(facts: pa.Table) -> pa.Table:
    """With times in milliseconds, and a `position` that orders the rows of a batch."""
    columns = {
        name: column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        for name, column in zip(facts.column_names, facts.columns, strict=True)
    }
    columns.setdefault("position", np.arange(len(facts), dtype=np.int32))
    return pa.table(columns)
