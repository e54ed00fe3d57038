"""From the long table of sums to each phase's."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.cells import PhaseId
from allocator.stats.counts import ROW, Counts, Rows, as_rows

_EVERYONE = ""


def counts_by_phase(phases: pa.Table, sums: pa.Table) -> dict[PhaseId, Counts]:
    """`phases` has each one's names, its key, and how many metrics it has."""
    parts = _parts(sums)
    return {
        (phase["generation"], phase["phase_id"]): _counts(phase["metrics"], parts[phase["phase"]])
        for phase in phases.to_pylist()
    }


def counts_of_one(metrics: int, sums: pa.Table) -> Counts:
    return _counts(metrics, next(iter(_parts(sums).values()), {}))


def _counts(metrics: int, dimensions: dict[str, dict[str, Rows]]) -> Counts:
    everyone = dimensions.pop(_EVERYONE, {}).get(_EVERYONE, np.empty(0, ROW))
    return Counts(metrics, everyone, dimensions)


def _parts(sums: pa.Table) -> defaultdict[int, dict[str, dict[str, Rows]]]:
    """By phase, dimension and segment, in whose order rules/fold.sql gives them."""
    parts = defaultdict[int, dict[str, dict[str, Rows]]](dict)
    if not len(sums):
        return parts
    rows = as_rows({name: sums[name].to_numpy() for name in ROW.names or ()})
    names = sums.select(["phase", "dimension", "segment"])
    changes = [pc.not_equal(column[1:], column[:-1]).to_numpy() for column in names.columns]
    starts = np.flatnonzero(np.logical_or.reduce(changes)) + 1
    for name, some in zip(names.take([0, *starts]).to_pylist(), np.split(rows, starts), strict=True):
        parts[name["phase"]].setdefault(name["dimension"], {})[name["segment"]] = some
    return parts
