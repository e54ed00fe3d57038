"""The decision on the primary metric: who is beaten, who is left, and whether that is final.

A final verdict rests on the users whose windows have closed. Counts so far favour whichever variant converts
sooner, so they give only a lead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from allocator.stats.arrays import Bools, Floats, Ints
from allocator.stats.contest import levels, p_values_of
from allocator.stats.effects import Contrast, all_pairs
from allocator.stats.guardrails import Guard
from allocator.stats.looks import LEFT_FOR_THE_END, AnyTime, AtTheEnd, Look, OnTheWay
from allocator.stats.results import VerdictStatus
from allocator.stats.sums import Evidence, Sample


@dataclass(frozen=True)
class Standing:
    """One test of the variants, on some of the users. Arrays are [variant] or [pair]."""

    evidence: Evidence
    sample: Sample
    look: Look
    eligible: Bools  # the rest can neither win nor beat another

    @cached_property
    def pairs(self) -> Contrast:
        # Dropped variants stay in the families of tests: they were dropped because of these same data.
        return all_pairs(self.sample)

    @cached_property
    def p_values(self) -> Floats:
        return p_values_of(self.look, self.sample, self.pairs)

    @cached_property
    def radius(self) -> Floats:
        p, alpha = self.look.p_values(self.sample, self.pairs), np.empty(len(self.pairs.a))
        for family in (self.pairs.a == 0, self.pairs.a > 0):
            alpha[family] = levels(p[family], self.evidence.alpha)
        radius = self.look.radius(self.sample, self.pairs, alpha)
        if self.evidence.timing or self.sample.binary:
            return radius
        # Every user of a file has the same total. Live, that is how a pipeline that sends nothing looks.
        return np.where(self.pairs.null_variance == 0, 0.0, radius)

    @cached_property
    def contested(self) -> Bools:
        pairs = self.pairs
        return self.eligible[pairs.a] & self.eligible[pairs.b] & ~np.isnan(pairs.estimate)

    @cached_property
    def beaten(self) -> Bools:
        pairs = self.pairs
        losers = np.where(self.evidence.metrics[0].sign * pairs.estimate > 0, pairs.a, pairs.b)
        return self._among(losers[(self.p_values < self.evidence.alpha) & self.contested])

    @cached_property
    def left(self) -> Bools:
        """Those that were tested, or had no rival left to be tested against, and are not beaten."""
        if self.eligible.sum() == 1 and not np.array_equal(self.eligible, self.evidence.active):
            return self.eligible
        tested = self._among(np.append(self.pairs.a[self.contested], self.pairs.b[self.contested]))
        return tested & ~self.beaten

    @property
    def is_last(self) -> bool:
        """No more users will be tested."""
        return isinstance(self.look, AtTheEnd)

    @property
    def has_winners(self) -> bool:
        """One is left; or several, which no more data will part, and have beaten another."""
        untested = self.eligible & self.evidence.drawn & ~self.left & ~self.beaten
        if untested.any() and not self.is_last:
            return False  # one has just been added
        if self.left.sum() == 1:
            return True
        if not (self.beaten.any() and self.left.any()):
            return False
        return self.is_last or (not self.left[0] and self.are_alike)

    @property
    def are_alike(self) -> bool:
        """Those that are left, within the margin. Where the control is one, each is held against it alone."""
        pairs = self.pairs
        compared = self.left[pairs.a] & self.left[pairs.b] & ((pairs.a == 0) | ~self.left[0])
        reach = (np.abs(pairs.estimate) + self.radius)[compared]
        is_everyone = np.array_equal(self.left | self.beaten, self.eligible)
        return bool(is_everyone and reach.size and np.all(reach <= margin_of(self.evidence, self.sample)))

    def _among(self, variants: Ints) -> Bools:
        return np.isin(np.arange(len(self.eligible)), variants)


@dataclass(frozen=True)
class Decision:
    status: VerdictStatus
    standing: Standing  # what the status rests on
    is_final: bool  # no more data are needed, or none will be tested
    is_partial: bool = False  # the standing leaves some users out

    @property
    def winners(self) -> list[int]:
        return np.flatnonzero(self.standing.left).tolist() if self.status in ("winner", "leading") else []

    @property
    def beaten(self) -> list[int]:
        return [] if self.status == "invalid" else np.flatnonzero(self.standing.beaten).tolist()


def decide(evidence: Evidence, alarm: bool, guards: Sequence[Guard]) -> Decision:
    """The evidence has been examined."""
    eligible = _unharmed(evidence, [guard.harmed for guard in guards])
    so_far = _standing(evidence, eligible, closed_only=False)
    if alarm:
        return Decision("invalid", so_far, is_final=False)
    if not any(metric.coverage.is_stale for metric in evidence.metrics):
        # Harm among open windows keeps a variant from winning, but hands no other the win for good.
        for_good = _unharmed(evidence, [guard.harmed_for_good for guard in guards])
        if final := _final(evidence, so_far, for_good):
            return final
    return Decision("leading" if so_far.has_winners else "collecting", so_far, is_final=False)


def margin_of(evidence: Evidence, sample: Sample) -> float:
    control = abs(float(sample.means[0]))
    return evidence.margin / 100 * (min(control, 1 - control) if sample.binary else control)


def _final(evidence: Evidence, so_far: Standing, eligible: Bools) -> Decision | None:
    cohorts = evidence.cohorts
    are_all_closed = cohorts is None or cohorts.closed(evidence.metrics[0]).all()
    is_the_same = are_all_closed and np.array_equal(eligible, so_far.eligible)
    closed = so_far if is_the_same else _standing(evidence, eligible, closed_only=True)
    if np.any(closed.left & ~so_far.eligible):
        return None
    is_partial = bool(closed.sample.users.sum() < evidence.cells.sample(evidence.metrics[0]).users.sum())
    if closed.has_winners:
        return Decision("winner", closed, True, is_partial)
    if closed.are_alike and not np.any(so_far.beaten & closed.left):
        return Decision("no_difference", closed, True, is_partial)
    return Decision("collecting", closed, True, is_partial) if closed.is_last else None


def _unharmed(evidence: Evidence, harms: list[Bools]) -> Bools:
    harmed = np.any(harms, axis=0) if harms else np.zeros(len(evidence.variants) - 1, dtype=bool)
    unharmed: Bools = evidence.active & ~np.append(False, harmed)
    return unharmed


def _standing(evidence: Evidence, eligible: Bools, closed_only: bool) -> Standing:
    metric, cohorts, plan = evidence.metrics[0], evidence.cohorts, evidence.plan
    if cohorts is None:
        return Standing(evidence, evidence.cells.sample(metric), AtTheEnd(), eligible)
    planned = cohorts.is_planned if plan else np.ones_like(cohorts.is_planned)
    chosen = planned & cohorts.closed(metric) if closed_only else planned
    sample = (
        evidence.cells.sample(metric) if chosen.all() else cohorts.of(cohorts.cells.sample(metric), chosen)
    )
    if plan is None:
        return Standing(evidence, sample, AnyTime(), eligible)
    users = cohorts.cells.users.sum(axis=-1)
    share = plan.share_met * users[chosen].sum() / max(users[planned].sum(), 1)
    # Open windows are an early look, however many users they have.
    is_the_end = share == 1 and cohorts.closed(metric)[chosen].all()
    return Standing(evidence, sample, AtTheEnd(LEFT_FOR_THE_END) if is_the_end else OnTheWay(share), eligible)
