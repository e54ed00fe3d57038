"""Guardrails: harm is an always-valid, one-sided test, and health needs data that could have shown harm."""

from dataclasses import dataclass

import numpy as np

from allocator.stats.arrays import Bools, Floats
from allocator.stats.effects import Contrast, against_control
from allocator.stats.results import GuardrailStatus
from allocator.stats.sums import Evidence, Metric, Sample

HEALTHY_EVENTS = 150

# Harm must be caught early, so this boundary is tightest on fewer events than the verdict's.
_SCALE = 20.0


@dataclass(frozen=True)
class Guard:
    """One guardrail. Arrays are [..., treatment], which leaves out the control."""

    metric: Metric
    effects: Contrast
    harmed: Bools
    healthy: Bools

    def status(self, which: Bools | int) -> GuardrailStatus:
        if self.harmed[which].any():
            return "harmed"
        healthy = self.healthy[which]
        return "healthy" if healthy.size and healthy.all() else "collecting"


def guards(evidence: Evidence) -> list[Guard]:
    """Any of them can pause the experiment, so they share `alpha`."""
    metrics = [metric for metric in evidence.metrics if metric.guardrail]
    watched = evidence.active[1:]
    return [guard(m, evidence.cells.sample(m), evidence.alpha / len(metrics), watched) for m in metrics]


def guard(metric: Metric, sample: Sample, alpha: float, watched: Bools) -> Guard:
    """The watched treatments share `alpha`, which is spent on one side only."""
    alpha /= max(int(watched.sum()), 1)
    effects = against_control(sample)
    loss = -metric.sign * effects.estimate
    accepted = np.nan_to_num(metric.tolerance / 100 * np.abs(sample.means[..., :1]))
    radius = effects.radius(min(2 * alpha, 1.0), _SCALE)
    harmed = (loss - accepted > radius) & watched
    seen_enough = (effects.events >= HEALTHY_EVENTS) | (loss + radius < _gross_loss(metric, sample))
    return Guard(metric, effects, harmed, seen_enough & ~harmed & ~np.isnan(effects.null_variance))


def _gross_loss(metric: Metric, sample: Sample) -> Floats:
    """The loss that doubles what is bad or halves what is good, whichever is less."""
    control = sample.means[..., :1]
    if not sample.binary:
        return np.abs(control) / (1 if metric.goal == "lower" else 2)
    bad = control if metric.goal == "lower" else 1 - control
    return np.minimum(bad, (1 - bad) / 2)
