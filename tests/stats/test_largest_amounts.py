import numpy as np
import pytest

from allocator.stats.outliers import largest_amounts


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.int64, float])
def test_amounts_are_kept_only_when_one_is_huge(kind):
    totals, variants = (np.arange(100_000) % 4).astype(kind), np.arange(100_000) % 2
    assert len(largest_amounts(variants, totals).units) == 0
    totals[0] = 250
    assert largest_amounts(variants, totals).total.tolist().count(250) == 1
