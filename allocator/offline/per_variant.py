"""Files with a row of counts for each variant, or for each variant and period."""

from collections.abc import Sequence

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline import user_column
from allocator.offline.parsing import Wanted, read_rows
from allocator.offline.request import Request
from allocator.offline.rows import Rows
from allocator.offline.source import Source
from allocator.offline.tables import Table


def read_counts(source: Source, tables: Sequence[Table], request: Request, notes: list[str]) -> Rows:
    assert request.users and request.conversions
    counts = [request.users, request.conversions]
    rows, _ = read_rows(source, tables, request, Wanted(counts, counts=counts), notes)
    keys = np.column_stack([key.codes for key in (rows.variants, rows.epochs, rows.segments) if key])
    is_added_up = len(np.unique(keys, axis=0)) < len(rows)
    if not is_added_up:
        return rows
    may_be_trials = not request.independent_rows and rows.numbers[request.users].max() > 1
    if may_be_trials and user_column.rows_look_like_users(
        tables, request.columns, request.variant, len(rows)
    ):
        raise Invalid(
            f"The rows look like users, so {request.users!r} cannot count users too, and one user's "
            f"{request.conversions} are not independent. Give --ratio {request.conversions}/{request.users} "
            "in place of --users and --conversions, or add --independent-rows if it does count people."
        )
    hint = "" if request.epoch else "; if the split changed between them, name their period with --epoch"
    notes.append(f"Rows of the same variant were added together{hint}.")
    return rows
