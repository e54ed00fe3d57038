"""The last step alone, for units whose totals are already known."""

from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa
from numpy.typing import ArrayLike

from allocator.counting.duck.statements import connect, run
from allocator.stats.counts import Counts, as_rows
from allocator.stats.sums import Floats


def count_cells(slots: ArrayLike, epochs: ArrayLike, totals: Sequence[Floats]) -> Counts:
    """Each argument has an item for each unit, and `totals` such an array for each metric."""
    units = pa.table({"slot": slots, "epoch": epochs})
    by_metric = [
        units.append_column("total", pa.array(values)).append_column(
            "metric", pa.repeat(pa.scalar(metric, pa.int32()), len(values))
        )
        for metric, values in enumerate(totals)
    ]
    with closing(connect()) as connection:
        connection.register("units", units).register("unit_totals", pa.concat_tables(by_metric))
        connection.execute("CREATE VIEW enrolments AS SELECT *, 0 AS phase, 0 AS grp FROM units")
        connection.execute("CREATE VIEW totals AS SELECT *, 0 AS phase, 0 AS grp FROM unit_totals")
        found = run(connection, "rules/cells").execute("FROM cells").fetchnumpy()
    return Counts(len(totals), as_rows(found))
