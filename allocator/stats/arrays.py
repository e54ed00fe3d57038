"""The arrays that the statistics work on."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# Relative differences below this are left over from adding floats, and are no evidence.
ROUNDING = 1e-12


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """The quotient, and NaN where the divisor is zero."""
    quotient: Floats = np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))
    return quotient
