"""One unit that holds most of a metric's variance, and the metric as it would be with a cap."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Floats, Ints, ratio
from allocator.stats.capping import capped_per
from allocator.stats.moments import Moments
from allocator.stats.sums import Amounts, Sample

# Among fewer, one nearly always does.
_LEAST_NONZERO = 10
_CUT_SHARE = 0.01


class Outlier(NamedTuple):
    variant: int
    total: float
    share: float  # of the variance
    cap: float | None  # None if no cap would help: a ratio's unit may stand out by its denominator
    capped: Sample | None


def largest_amounts(variants: Ints, totals: Floats, pers: Floats | None = None) -> Amounts:
    """Of units that are known one by one, all that `outlier_in` needs: nothing, unless one is huge. Then the
    largest have a bucket each, and the rest one for each variant."""
    mean = totals.mean() if len(totals) else 0.0
    reach = max(totals.max(initial=mean) - mean, mean - totals.min(initial=mean))
    sum_of_squares = np.einsum("i,i", totals, totals, dtype=float)  # narrow integers would overflow
    if 4 * reach**2 <= sum_of_squares - len(totals) * mean**2 or not reach:
        return Amounts(np.zeros(0, np.intp), *np.zeros((5, 0)))
    count = min(_units_cut(int(np.count_nonzero(totals))) + 1, len(totals))
    largest = np.argpartition(np.abs(totals), -count)[-count:]
    buckets, first_own = variants.astype(np.intp), int(variants.max()) + 1
    buckets[largest] = first_own + np.arange(count)
    totals, pers = totals.astype(float), np.ones(len(totals)) if pers is None else pers.astype(float)
    sums = [np.bincount(buckets, one) for one in (totals != 0, totals, totals**2, pers, totals * pers)]
    used = sums[0] > 0
    units, total, squares, per, total_x_per = (one[used].astype(float) for one in sums)
    return Amounts(
        np.append(np.arange(first_own), variants[largest])[used], units, total, squares, per, total_x_per
    )


def outlier_in(sample: Sample, amounts: Amounts) -> Outlier | None:
    if sample.nonzero.sum() < _LEAST_NONZERO or len(amounts.units) < 2:
        return None
    sample = sample.without_covariate()
    sizes = np.abs(amounts.total / amounts.units)
    order = np.argsort(-sizes, kind="stable")
    top, scatter = order[0], _scatter(sample)
    per = amounts.per[top] if sample.is_ratio else 1.0
    share = ratio((amounts.total[top] - sample.as_one().means[0] * per) ** 2, scatter)
    if amounts.units[top] > 1 or not share > 0.5:
        return None
    found = Outlier(int(amounts.variant[top]), float(amounts.total[top]), min(float(share), 1.0), None, None)

    reached = np.cumsum(amounts.units[order])
    cut = min(int(np.searchsorted(reached, _units_cut(sample.nonzero.sum()), side="right")), len(order) - 1)
    cap = float(f"{sizes[order[cut]]:.3g}")
    capped = _capped(sample, amounts, order[sizes[order] > cap], cap)
    return found._replace(cap=cap, capped=capped) if _scatter(capped) < scatter else found


def _units_cut(nonzero: float) -> int:
    return max(int(_CUT_SHARE * nonzero), 1)


def _scatter(sample: Sample) -> float:
    """Of every unit's total about what the common mean would give it."""
    whole = sample.as_one()
    return float(whole.residual_scatter[0, 0] * (whole.per[0, 0] / whole.users[0, 0]) ** 2)


def _capped(sample: Sample, amounts: Amounts, above: Ints, cap: float) -> Sample:
    """Amounts have no epochs. From the largest down, each is taken from that with the most squares left."""
    moments = sample.moments
    total, squares = sample.total.copy(), sample.squares.copy()
    per, per_squares, product = (
        (moments.sums[1].copy(), moments.products[1, 1].copy(), moments.products[0, 1].copy())
        if moments
        else np.ones((3, *total.shape))
    )
    capped_squares = amounts.squares.copy()
    capped_squares[above] = amounts.units[above] * cap**2
    for at in above:
        variant, units, cut_to = amounts.variant[at], amounts.units[at], np.sign(amounts.total[at]) * cap
        own_per = amounts.per[at] / units
        cut_per = float(capped_per(amounts.total[at] / units, own_per, cap))
        cell = squares[:, variant].argmax(), variant
        total[cell] -= amounts.total[at] - units * cut_to
        squares[cell] -= amounts.squares[at] - capped_squares[at]
        per[cell] -= units * (own_per - cut_per)
        per_squares[cell] -= units * (own_per**2 - cut_per**2)
        product[cell] -= amounts.total_x_per[at] - units * cut_to * cut_per
    # The largest square can leave more rounding behind than all the others come to.
    variant = amounts.variant[above[0]] if len(above) else 0
    epoch = sample.squares[:, variant].argmax()
    squares[epoch, variant] = 0
    squares[epoch, variant] = capped_squares[amounts.variant == variant].sum() - squares[:, variant].sum()
    if moments:
        products = np.array([[squares, product], [product, per_squares]])
        moments = Moments(True, moments.nonzero, np.array([total, per]), products)
    return replace(sample, total=total, squares=squares, moments=moments)
