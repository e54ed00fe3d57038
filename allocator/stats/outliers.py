"""One unit that holds most of a metric's variance, and the metric as it would be with a cap."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocator.stats.arrays import Ints, ratio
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


def largest_amounts(
    variants: NDArray[Any], totals: NDArray[Any], pers: NDArray[Any] | None = None
) -> Amounts:
    """Of units that are known one by one, all that `outlier_in` needs. That is none, unless one is huge."""
    chosen = np.zeros(0, dtype=np.intp)
    if len(totals):
        mean = totals.mean(dtype=float)
        reach = max(totals.max() - mean, mean - totals.min())
        if 4 * reach**2 > np.einsum("i,i", totals, totals, dtype=float) - len(totals) * mean**2:
            count = min(_units_cut(int(np.count_nonzero(totals))) + 1, len(totals))
            chosen = np.argpartition(np.abs(totals), -count)[-count:]
    total, per = totals[chosen].astype(float), np.ones(len(chosen)) if pers is None else pers[chosen]
    return Amounts(variants[chosen], np.ones(len(chosen)), total, total**2, per, total * per)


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
    total, squares = sample.total.copy(), sample.squares.copy()
    product = sample.moments.products[0, 1].copy() if sample.moments else np.zeros_like(total)
    for at in above:
        variant, cut_to = amounts.variant[at], np.sign(amounts.total[at]) * cap
        cell = squares[:, variant].argmax(), variant
        total[cell] -= amounts.total[at] - amounts.units[at] * cut_to
        squares[cell] -= amounts.squares[at] - amounts.units[at] * cap**2
        product[cell] -= amounts.total_x_per[at] - amounts.per[at] * cut_to
    moments = sample.moments
    if moments:
        products = np.array([[squares, product], [product, moments.products[1, 1]]])
        moments = Moments(True, moments.nonzero, np.array([total, moments.sums[1]]), products)
    return replace(sample, total=total, squares=squares, moments=moments)
