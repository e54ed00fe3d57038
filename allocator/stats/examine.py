"""What each metric's data allow: whether it is withheld, how far its events have come, and its covariate."""

from dataclasses import replace

import numpy as np

from allocator.stats.coverage import coverage_of
from allocator.stats.effects import against_control
from allocator.stats.sums import Evidence, Metric, Sample
from allocator.stats.values import fault_in

# In standard errors. Chance passes it once in 16,000 looks.
_UNBALANCED = 4.0


def examined(evidence: Evidence) -> Evidence:
    """Whatever decides or reports takes this first."""
    return replace(evidence, metrics=tuple(_examined(evidence, metric) for metric in evidence.metrics))


def _examined(evidence: Evidence, metric: Metric) -> Metric:
    if evidence.timing and metric.key in evidence.timing.deliveries:
        metric = replace(metric, coverage=coverage_of(evidence.timing, metric))
    values = evidence.values.get(metric.key)
    if values and (fault := fault_in(metric, values)):
        return replace(metric, withheld=fault)
    return replace(metric, unbalanced=_differed_before(evidence.cells.sample(metric)))


def _differed_before(sample: Sample) -> bool:
    """If so, the past was itself treated, as by an earlier test on the same salt. To adjust for it would take
    that test's effect from this one's."""
    covariate = sample.covariate()
    if covariate is None:
        return False
    pairs = against_control(covariate)
    return bool(np.any(pairs.estimate**2 > _UNBALANCED**2 * pairs.safe_variance))
