"""From the long table of sums to each phase's."""

import numpy as np
import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.stats.counts import Counts, as_rows


def counts_by_phase(phases: pa.Table, sums: pa.Table) -> dict[PhaseId, Counts]:
    """`phases` has each one's names, its key, and how many metrics it has. `sums` is in order of that key."""
    columns = {name: sums[name].to_numpy() for name in sums.column_names}
    rows, keys = as_rows(columns), phases["phase"].to_numpy()
    starts, ends = (np.searchsorted(columns["phase"], keys, side) for side in ("left", "right"))
    return {
        (phase["generation"], phase["phase_id"]): Counts(phase["metrics"], rows[start:end])
        for phase, start, end in zip(phases.to_pylist(), starts, ends, strict=True)
    }
