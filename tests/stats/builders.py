"""Evidence from a few numbers."""

from dataclasses import replace

import numpy as np

from allocator.stats.delays import EDGES
from allocator.stats.sums import DELAY_BUCKETS, Cells, Cohorts, Evidence, Metric, Sample, Sums, Timing

HOUR = 3600.0
PURCHASE = Metric("purchase", window=HOUR)
CRASH = Metric("crash", goal="lower", guardrail=True, window=HOUR)
REVENUE = Metric("revenue", "value", window=HOUR)


def grid(numbers):
    return np.atleast_2d(np.array(numbers, dtype=float))


def counts(users, conversions):
    return Sample.of_counts(grid(users), grid(conversions))


def cells(users, **conversions):
    return Cells(grid(users), {key: Sums(*[grid(c)] * 3) for key, c in conversions.items()})


def names(count):
    return tuple("abcdefghij"[:count]) if count <= 10 else tuple(f"v{at}" for at in range(count))


def finished(users, purchases, crashes=None, **changes):
    metrics = (PURCHASE,) if crashes is None else (PURCHASE, CRASH)
    sums = cells(users, purchase=purchases, **({} if crashes is None else {"crash": crashes}))
    return Evidence(**{"variants": names(sums.users.shape[1]), "metrics": metrics, "cells": sums, **changes})


def delayed(conversions, seconds):
    """[variant, bucket], each variant's conversions having taken the same time."""
    buckets = np.searchsorted(EDGES, np.broadcast_to(seconds, len(conversions)), side="right") - 1
    return np.eye(DELAY_BUCKETS)[buckets] * np.array(conversions)[:, None]


def live(users, purchases, crashes=None, *, age=2 * HOUR, closed=False, **changes):
    """Everyone enrolled `age` seconds ago on even weights, and converted at once."""
    sums = finished(users, purchases, crashes).cells
    delays = {key: delayed(metric.total.sum(axis=0), 0) for key, metric in sums.metrics.items()}
    timing = Timing(np.array([age]), sums.users.sum(axis=0, keepdims=True), delays, age, closed)
    weights = np.full(sums.users.shape, 1 / sums.users.shape[1])
    epochs = np.arange(len(sums.users))
    cohorts = Cohorts(sums, np.full(len(epochs), age), epochs, np.ones(len(epochs), dtype=bool))
    defaults = {"timing": timing, "weights": weights, "cohorts": cohorts}
    return finished(users, purchases, crashes, **defaults | changes)


def in_cohorts(ages, users, purchases, crashes=None, *, planned=None, **changes):
    """One epoch. Users and events are [cohort, variant], and the first `planned` cohorts are in a plan."""
    by_cohort = finished(users, purchases, crashes).cells
    ages, count = np.array(ages, dtype=float), len(ages)
    whole = (one if one is None else np.sum(one, axis=0) for one in (users, purchases, crashes))
    evidence = live(*whole, age=ages.max(), **changes)
    cohorts = Cohorts(by_cohort, ages, np.zeros(count, int), np.arange(count) < (planned or count))
    return replace(
        evidence, cohorts=cohorts, timing=replace(evidence.timing, ages=ages, users=by_cohort.users)
    )


def spending(*variants, **changes):
    """A finished test of revenue, from each variant's per-user totals."""
    variants = [np.asarray(values, dtype=float) for values in variants]
    sums = Sums(*(grid([f(v).sum() for v in variants]) for f in (lambda v: v != 0, np.positive, np.square)))
    users = grid([len(values) for values in variants])
    payers = {"revenue": tuple(values[values != 0] for values in variants)}
    evidence = {"metrics": (REVENUE,), "cells": Cells(users, {"revenue": sums}), "payers": payers}
    return Evidence(names(len(variants)), **evidence | changes)
