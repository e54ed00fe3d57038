"""Guardrails. Harm is sought among all users and among the latest, and health is harm that is ruled out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Bools, Floats
from allocator.stats.coverage import as_covered, span_of
from allocator.stats.delays import project
from allocator.stats.harm import RECENT_EVENTS, RECENT_GROWTH, Loss
from allocator.stats.results import GuardrailStatus
from allocator.stats.sums import Evidence, Metric, Sample

# How a guardrail's alpha is shared. The first two overlap, and neither spends all that it is given: looked at
# after every event, they spend about 0.8 of it. Uncapped totals show harm that lies in the largest.
FOR_ALL_USERS, _FOR_THE_LATEST, _FOR_UNCAPPED = 0.4, 0.9, 0.2
_LEAST_AGE_TO_PROJECT = 60.0  # seconds


class Finding(NamedTuple):
    """Harm that is shown."""

    difference: float  # the treatment less the control
    events: int
    is_of_everyone: bool  # or else those figures are the latest users'
    age: float  # seconds since the fewest users who show it began to enrol; infinite for all of them


@dataclass(frozen=True)
class Guard:
    """One guardrail. Arrays are [treatment], which leaves out the control."""

    evidence: Evidence
    metric: Metric

    @cached_property
    def findings(self) -> dict[int, Finding]:
        """By treatment."""
        return self._findings(None)

    @cached_property
    def harmed(self) -> Bools:
        return self._among_treatments(self.findings)

    @cached_property
    def harmed_for_good(self) -> Bools:
        """Among closed windows. In open ones, events that come later look like fewer."""
        cohorts = self.evidence.cohorts
        if cohorts is None or not self.harmed.any() or cohorts.closed(self.metric).all():
            return self.harmed
        return self.harmed & self._among_treatments(self._findings(cohorts.closed(self.metric)))

    @cached_property
    def healthy(self) -> Bools:
        return self.loss.is_ruled_out(self.evidence.alpha) & ~self.harmed

    @cached_property
    def loss(self) -> Loss:
        return self.loss_among(None)

    def status(self, which: Bools | int) -> GuardrailStatus:
        if self.harmed[which].any():
            return "harmed"
        healthy = self.healthy[which]
        return "healthy" if healthy.size and healthy.all() else "collecting"

    def loss_among(self, chosen: Bools | None, uncapped: bool = False) -> Loss:
        """Of those cohorts, or else of everyone."""
        plain, capped = self._by_epoch if chosen is None else self._by_cohort
        sample = plain if uncapped or capped is None else capped
        if chosen is not None and self.evidence.cohorts:
            sample = self.evidence.cohorts.of(sample, chosen)
        return Loss.of(self.metric, sample, self._full_rate)

    @cached_property
    def _by_epoch(self) -> tuple[Sample, Sample | None]:
        return self.evidence.cells.sample(self.metric), self.evidence.cells.capped(self.metric)

    @cached_property
    def _by_cohort(self) -> tuple[Sample, Sample | None]:
        assert self.evidence.cohorts
        cells = self.evidence.cohorts.cells
        return cells.sample(self.metric), cells.capped(self.metric)

    @property
    def _watched(self) -> Bools:
        return self.evidence.active[1:]

    def _among_treatments(self, findings: dict[int, Finding]) -> Bools:
        return np.isin(np.arange(len(self._watched)), list(findings))

    def _findings(self, chosen: Bools | None) -> dict[int, Finding]:
        # Any guardrail and treatment can pause the experiment, so they all share alpha.
        guardrails = sum(metric.guardrail for metric in self.evidence.metrics)
        alpha = self.evidence.alpha / guardrails / max(int(self._watched.sum()), 1)
        whole = self.loss if chosen is None else self.loss_among(chosen)
        tests = []
        if self._by_epoch[1] is not None:
            uncapped = self.loss_among(chosen, uncapped=True)
            tests.append((uncapped, uncapped.is_shown(_FOR_UNCAPPED * alpha), np.inf))
            alpha *= 1 - _FOR_UNCAPPED
        tests.append((whole, whole.is_shown(FOR_ALL_USERS * alpha), np.inf))
        for window, (latest, age) in enumerate(self._windows(chosen, whole)):
            loss = self.loss_among(latest)
            tests.append(
                (loss, loss.is_shown_in_window(_FOR_THE_LATEST * alpha, window, whole.pairs.events), age)
            )
        cohorts, harm_age = self.evidence.cohorts, self.evidence.harm_age
        if cohorts and harm_age is not None:
            since = cohorts.ages <= harm_age
            loss = self.loss_among(since if chosen is None else since & chosen)
            tests.append((loss, loss.is_shown(FOR_ALL_USERS * alpha), harm_age))
        findings: dict[int, Finding] = {}
        for loss, is_shown, age in tests:
            for at in np.flatnonzero(is_shown & self._watched).tolist():
                found = Finding(loss.pairs.estimate[at], int(loss.pairs.events[at]), age == np.inf, age)
                first = findings.get(at, found)
                findings[at] = first._replace(age=min(first.age, age))
        return findings

    def _windows(self, chosen: Bools | None, whole: Loss) -> Iterator[tuple[Bools, float]]:
        """The latest cohorts with so many events, then three times as many, and so on; and their age."""
        cohorts = self.evidence.cohorts
        if cohorts is None:
            return
        sample = self._by_cohort[0]
        chosen = np.ones(len(cohorts.ages), dtype=bool) if chosen is None else chosen
        order = np.flatnonzero(chosen)[np.argsort(cohorts.ages[chosen], kind="stable")]
        events, users = (np.cumsum(cells.sum(axis=-1)[order]) for cells in (sample.nonzero, sample.users))
        if sample.binary:
            events = np.maximum.accumulate(np.minimum(events, users - events))
        # A pair has its share of them.
        wanted = RECENT_EVENTS * max((1 + self._watched.sum()) / 2, 1)
        while len(events) and wanted * RECENT_GROWTH <= events[-1]:
            age = cohorts.ages[order[np.searchsorted(events, wanted)]]
            latest = chosen & (cohorts.ages <= age)
            if np.array_equal(latest, chosen):
                return
            yield latest, float(age + span_of(age))
            wanted *= RECENT_GROWTH

    @cached_property
    def _full_rate(self) -> float:
        """The highest rate that the control's earliest users, or its latest, surely have. Others may not have
        sent their events yet, or enrolled before anything did."""
        cohorts = self.evidence.cohorts
        if cohorts is None or not self.metric.kind.is_binary:
            return 0.0
        sample, order = self._by_cohort[0], np.argsort(cohorts.ages)
        lowest: list[Floats] = []
        for direction in (order, order[::-1]):
            users, converted = (np.cumsum(cells[direction, 0]) for cells in (sample.users, sample.nonzero))
            rate = (converted + 2) / (users + 4)  # Agresti and Coull's
            lowest.append(rate - 2 * np.sqrt(rate * (1 - rate) / (users + 4)))
        return max(float(np.concatenate(lowest).max(initial=0.0)), self._rate_in_the_end())

    def _rate_in_the_end(self) -> float:
        """The control's, were successes to go on coming as they do now. Until they slow down, a rate of
        20% may be on its way to 95%, where a loss of 5 points would double the failures."""
        timing, metric = self.evidence.timing, self.metric
        if timing is None or metric.goal == "lower" or timing.ages.max(initial=0) < _LEAST_AGE_TO_PROJECT:
            return 0.0
        return float(project(as_covered(timing, metric.coverage.lag), metric, reach=np.inf).rate[0])


def guards(evidence: Evidence) -> list[Guard]:
    return [Guard(evidence, metric) for metric in evidence.metrics if metric.guardrail]
