"""The decision on the primary metric: who is beaten, who is left, and whether that is final."""

from dataclasses import dataclass, replace

import numpy as np

from allocator.stats.arrays import Bools, Floats, ratio
from allocator.stats.contest import differ_at_any_time, differ_at_horizon
from allocator.stats.delays import project, unfinished_windows
from allocator.stats.effects import Contrast, all_pairs
from allocator.stats.results import VerdictStatus
from allocator.stats.sums import Evidence, Sample

# The part of its projected rate that every variant must have reached.
_ARRIVED = 0.9


@dataclass(frozen=True)
class Decision:
    status: VerdictStatus
    sequential: bool
    winners: tuple[int, ...] = ()
    beaten: tuple[int, ...] = ()
    sample: Sample | None = None  # what was tested; None if nothing was
    pairs: Contrast | None = None
    settled: bool = False  # late conversions should change nothing


def decide(evidence: Evidence, alarm: bool, harmful: Bools) -> Decision:
    """`harmful` is [variant]: those that harm a guardrail, which can neither win nor beat another."""
    sequential = evidence.timing is not None and evidence.planned_users is None
    if alarm:
        return Decision("invalid", sequential)
    cells = evidence.cells
    if evidence.timing is not None and not sequential:
        if evidence.horizon is None:
            return Decision("collecting", sequential)
        cells = evidence.horizon.cells

    metric = evidence.metrics[0]
    sample = cells.sample(metric)
    eligible = evidence.active & ~harmful
    if harmful.any() and eligible.sum() == 1:
        return Decision("winner", sequential, winners=_indices(eligible))

    # Dropped variants stay in the family of tests: they were dropped because of these same data.
    pairs = all_pairs(sample)
    contested = eligible[pairs.a] & eligible[pairs.b] & ~np.isnan(pairs.estimate)
    if not contested.any():
        return Decision("collecting", sequential)
    if sequential:
        differ = differ_at_any_time(pairs, evidence.alpha) & contested
        radius = pairs.radius(evidence.alpha)
    else:
        differ = differ_at_horizon(sample, pairs, evidence.alpha) & contested
        radius = pairs.half_width(evidence.alpha)

    losers = np.where(metric.sign * pairs.estimate > 0, pairs.a, pairs.b)
    everyone = np.arange(len(evidence.variants))
    beaten = np.isin(everyone, losers[differ])
    standing = np.isin(everyone, [pairs.a[contested], pairs.b[contested]]) & ~beaten
    settled, growth = _maturity(evidence, sequential)
    decision = Decision("collecting", sequential, sample=sample, pairs=pairs, settled=settled)

    if beaten.any() and standing.any():
        to_come = np.nan_to_num(sample.means * (growth - 1))
        projected = pairs.estimate + to_come[pairs.b] - to_come[pairs.a]
        holds = differ & (np.sign(pairs.estimate) * projected > radius) if sequential else differ
        final = settled and np.array_equal(np.isin(everyone, losers[holds]), beaten)
        status: VerdictStatus = "winner" if final else "leading"
        return replace(decision, status=status, winners=_indices(standing), beaten=_indices(beaten))

    treatments = (pairs.a == 0) & eligible[pairs.b]
    if settled and within_margin(evidence, sample, pairs.estimate[treatments], radius[treatments]):
        return replace(decision, status="no_difference")
    return decision


def within_margin(evidence: Evidence, sample: Sample, estimate: Floats, radius: Floats) -> bool:
    margin = evidence.margin / 100 * abs(sample.means[0])
    return bool(estimate.size and np.all(np.abs(estimate) + radius <= margin))


def _maturity(evidence: Evidence, sequential: bool) -> tuple[bool, Floats]:
    """Whether enough conversions have arrived, and the factor by which each variant's should yet grow.

    Counts so far favour whichever variant converts sooner.
    """
    metric, timing = evidence.metrics[0], evidence.timing
    steady = np.ones(len(evidence.variants))
    if timing is None or not unfinished_windows(timing, metric):
        return True, steady
    if not sequential:
        return evidence.horizon is not None and evidence.horizon.age >= metric.window, steady
    projection = project(timing, metric)
    growth = np.nan_to_num(ratio(projection.rate, projection.counted), nan=1.0)
    arrived = bool(np.all(growth[evidence.active] * _ARRIVED <= 1))
    # A ratio's denominator grows as its total does.
    return timing.age >= metric.window and arrived, steady if metric.kind.is_ratio else growth


def _indices(chosen: Bools) -> tuple[int, ...]:
    return tuple(int(at) for at in np.flatnonzero(chosen))
