"""Cutting the largest totals, so that no single unit decides."""

import numpy as np
from numpy.typing import ArrayLike

from allocator.stats.arrays import Floats
from allocator.stats.counts import Axis, Rows

_SIZE_OF_ONE = 100  # see `size_of` in rules/macros.sql
_CUT_SHARE = 0.01
_FEWEST_CUT = 3  # however few the units, but for a tenth of them


def capped_per(total: ArrayLike, per: ArrayLike, cap: float) -> Floats:
    """A denominator is cut with its total, down to one event, so a unit that only has many keeps its own
    ratio. rules/macros.sql does the same to a live metric."""
    shrunk = np.multiply(per, cap / np.maximum(np.abs(total), cap))
    cut: Floats = np.maximum(shrunk, np.minimum(per, 1.0))
    return cut


def capped_rows(totals: Rows, pers: Rows, products: Rows) -> dict[Axis, Rows]:
    """A guardrail's rows that change. The cap is the lowest power of two that cuts at most 1% of
    the totals that are not zero. For a mean it cuts each unit's own mean."""
    sizes = np.abs(totals["size"])
    at_least = np.cumsum(np.bincount(sizes, totals["units"], sizes.max() + 2)[::-1])[::-1]
    most_cut = max(_CUT_SHARE * at_least[0], min(_FEWEST_CUT, at_least[0] / 10))
    first_cut = max(int(np.argmax(at_least <= most_cut)), 1)
    cap = 2.0 ** (first_cut - _SIZE_OF_ONE)

    if len(pers):
        cut = pers[np.abs(pers["size"]) >= first_cut]
        count, squares = cut["total"], cut["squares"]
    else:
        cut = totals[sizes >= first_cut]
        count = squares = cut["units"]
    signed_cap = np.sign(cut["size"]) * cap
    cut_totals, cut_products = cut.copy(), cut.copy()
    cut_totals["total"], cut_totals["squares"] = signed_cap * count, cap**2 * squares
    cut_products["total"] = signed_cap * squares
    return {
        Axis.TOTALS: np.concatenate([totals[sizes < first_cut], cut_totals]),
        Axis.TOTAL_X_PER: np.concatenate([products[np.abs(products["size"]) < first_cut], cut_products]),
        Axis.BEFORE: totals[:0],
    }
