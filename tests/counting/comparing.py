"""Sums, cell by cell."""

from collections import defaultdict

import numpy as np


def by_cell(counts, merged=(), finely=True):
    """Unless `finely`, cohorts and sizes are added together."""
    found = defaultdict(lambda: np.zeros(3))
    for dimension, segments in {"": {"": counts.rows}, **counts.segments}.items():
        for value, rows in segments.items():
            for axis, metric, group, slot, key, cohort, size, *amounts in rows.tolist():
                place = axis, metric, group, slot, 0 if axis in merged else key
                found[dimension, value, *place, *[cohort, size] * finely] += amounts
    return found


def assert_equal(found, expected, tolerance=1e-5):
    """Values of a billion that cancel within a user leave errors of 1e-7."""
    nothing = [0, 0, 0]
    for cell in found.keys() | expected.keys():
        (units, *amounts), (true_units, *true_amounts) = (one.get(cell, nothing) for one in (found, expected))
        assert units == true_units, cell
        assert np.allclose(amounts, true_amounts, rtol=tolerance, atol=tolerance), (
            cell,
            amounts,
            true_amounts,
        )
