"""How many users a test needs, and what a split and a bandit would each cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from allocator.core.errors import Invalid
from allocator.stats.arrays import ROUNDING
from allocator.stats.effects import boundary
from allocator.stats.looks import LEFT_FOR_THE_END
from allocator.stats.simulate import MAX_VARIANTS, Scenario, check_alpha, simulate

_MOST_USERS = 1e12


@dataclass(frozen=True)
class Question:
    baseline: float
    target: float  # the better level, whether higher or lower
    power: float = 0.8
    alpha: float = 0.05
    one_sided: bool = False
    variants: int = 2
    daily_users: float | None = None
    need: Literal["size", "winner"] = "size"
    sd: float | None = None  # of one user's total; None for a conversion
    correlation: float = 0.0  # of a user's total with their own before enrolment
    nonzero_share: float = 1.0  # of users, where there is an sd
    spread_grows: bool = False  # with the level, as that of amounts and counts does

    def __post_init__(self) -> None:
        self._check_metric()
        check_alpha(self.alpha)
        if self.one_sided and self.alpha > 0.25:
            raise Invalid("alpha must be at most 0.25 for a one-sided test.")
        if not self.alpha < self.power < 1:
            raise Invalid("power must be above alpha and below 1: write 80% as 0.8.")
        if not 2 <= self.variants <= MAX_VARIANTS:
            raise Invalid(f"variants counts the control, and must be 2 to {MAX_VARIANTS}.")
        if self.daily_users is not None and not 1e-6 < self.daily_users < math.inf:
            raise Invalid("daily-users must be above 0.")

    def _check_metric(self) -> None:
        for name, level in (("baseline", self.baseline), ("target", self.target)):
            if not math.isfinite(level):
                raise Invalid(f"{name} must be a finite number.")
            if self.sd is None and not 0 < level < 1:
                raise Invalid(
                    f"{name} must be a rate above 0 and below 1: write 4% as 0.04. For a value or a count, "
                    "give --sd too."
                )
        if self.baseline == self.target:
            raise Invalid("target must differ from baseline: it is the level that the test should detect.")
        if self.sd is not None and not 0 < self.sd < math.inf:
            raise Invalid("sd must be above 0: it is the standard deviation of one user's total.")
        if not abs(self.correlation) < 1 - ROUNDING:
            raise Invalid("correlation must be above -1 and below 1: the time before cannot foretell it all.")

    @property
    def two_sided_alpha(self) -> float:
        """The report's tests are two-sided; at twice the level they reject wherever a one-sided one would."""
        return self.alpha * (2 if self.one_sided else 1)

    @property
    def pair_alpha(self) -> float:
        """The report corrects for every treatment, so the first difference must pass at this level."""
        return self.two_sided_alpha / (self.variants - 1)


@dataclass(frozen=True)
class Size:
    users_per_variant: int
    days: int | None


@dataclass(frozen=True)
class Cost:
    """Of one strategy, over simulated runs of the fixed size."""

    regret: float
    power: float
    sequential_power: float
    estimate_sd: float | None
    best_ahead_rate: float
    runs: int


class Advice(NamedTuple):
    recommended: Literal["split", "bandit"]
    summary: str


@dataclass(frozen=True)
class Plan:
    """Its fields are the JSON's keys."""

    users_per_variant: int
    users: int
    days: int | None
    planned_users: int
    planned_days: int | None
    paste: str
    sequential: Size
    split: Cost | None  # None unless the metric is a conversion with no correlation
    bandit: Cost | None
    recommended: Literal["split", "bandit"]
    summary: str
    notes: list[str]
    baseline: float
    target: float
    sd: float | None
    correlation: float


def fixed_size(question: Question, alpha_left: float = 1.0) -> int:
    """Users a variant: for Welch's test, or for the z-test with each hypothesis's own variance (Fleiss's
    formula, uncorrected)."""
    critical = float(special.ndtri(1 - alpha_left * question.pair_alpha / 2))
    # Guenther's (1981) allowance for a variance that is itself estimated.
    allowance = 0.0 if question.sd is None else critical**2 / 4
    return math.ceil(_size(question, critical) + allowance)


def sequential_size(question: Question) -> int:
    """Users a variant at which the always-valid verdict has that power; earlier looks only add to it."""
    rate = (question.baseline + question.target) / 2
    event_share = min(rate, 1 - rate) if question.sd is None else question.nonzero_share
    users = float(fixed_size(question))
    for _ in range(100):
        events = np.array(2 * users * event_share)
        users = math.sqrt(users * _size(question, float(boundary(events, question.pair_alpha))))
    return math.ceil(users)


def _size(question: Question, critical: float) -> float:
    a, b = question.baseline, question.target
    if question.sd is None:
        null, alternative = math.sqrt((a + b) * (1 - (a + b) / 2)), math.sqrt(a * (1 - a) + b * (1 - b))
    else:
        # A rise that multiplies every total is the one that widens them most. A fall need not narrow them.
        growth = max(b / a, 1.0) if question.spread_grows else 1.0
        null = alternative = question.sd * math.hypot(1, growth)
    kept = math.sqrt(1 - question.correlation**2)
    root = kept * (critical * null + float(special.ndtri(question.power)) * alternative) / abs(b - a)
    if not root <= math.sqrt(_MOST_USERS):
        raise Invalid("target is too close to baseline: the test would need over a trillion users a variant.")
    return max(root**2, 1.0)


def plan(question: Question, notes: Sequence[str] = ()) -> Plan:
    """The caller's notes go first."""
    users, sequential = fixed_size(question), sequential_size(question)
    planned = fixed_size(question, LEFT_FOR_THE_END)
    split = bandit = None
    if question.sd is None and not question.correlation:
        split, bandit = _cost(question, users, "split"), _cost(question, users, "bandit")
    advice = _advice(question, split, bandit) if split and bandit else _advice_by_need(question)
    alpha = "" if question.two_sided_alpha == 0.05 else f", alpha: {question.two_sided_alpha:g}"
    return Plan(
        users_per_variant=users,
        users=users * question.variants,
        days=_days(question, users),
        planned_users=planned,
        planned_days=_days(question, planned),
        paste=f"analysis: {{planned_users: {planned}{alpha}}}",
        sequential=Size(sequential, _days(question, sequential)),
        split=split,
        bandit=bandit,
        recommended=advice.recommended,
        summary=advice.summary,
        notes=[*notes, *_notes(question, users, split, bandit)],
        baseline=question.baseline,
        target=question.target,
        sd=question.sd,
        correlation=question.correlation,
    )


def _notes(question: Question, users: int, split: Cost | None, bandit: Cost | None) -> Iterator[str]:
    if split and bandit:
        yield (
            f"Without planned_users the test may run for as long as you like, but its power at this size is "
            f"{split.sequential_power:.0%} for a split and {bandit.sequential_power:.0%} for a bandit."
        )
    if question.correlation:
        yield (
            f"What users did before enrolment saves {question.correlation**2:.0%} of the users, if one "
            "window of their events has been posted before the start."
        )
    if question.one_sided:
        yield "The report tests both directions, so the line to paste doubles alpha."
    if question.variants > 2:
        yield "The size allows for testing every pair, with one variant at the target."
    if split and split.power < question.power - 4 * math.sqrt(0.25 / split.runs):
        yield "On counts this small the test is exact, and falls short of that power: plan for more."
    days = _days(question, users)
    if days is not None and days < 7:
        yield "Run for a whole week even so: weekday and weekend users often differ."


def _days(question: Question, users: int) -> int | None:
    return math.ceil(users * question.variants / question.daily_users) if question.daily_users else None


def _cost(question: Question, users_per_variant: int, strategy: Literal["split", "bandit"]) -> Cost:
    """Simulated, since no formula gives a bandit's. Many variants get fewer runs, to answer in seconds."""
    variants = question.variants
    users = users_per_variant * variants
    scenario = Scenario(
        rates=(question.baseline,) * (variants - 1) + (question.target,),
        users=users,
        batch=math.ceil(users / max(400 // variants, 20)),
        strategy=strategy,
        goal="higher" if question.target > question.baseline else "lower",
        alpha=question.two_sided_alpha,
    )
    runs = max(4000 // variants, 100)
    summary = simulate(scenario, runs, seed=0).summary()
    return Cost(
        regret=summary["regret"],
        power=summary["reported"]["power"],
        sequential_power=summary["sequential"]["power"],
        estimate_sd=summary["reported"]["estimate_sd"],
        best_ahead_rate=summary["best_ahead_rate"],
        runs=runs,
    )


def _advice(question: Question, split: Cost, bandit: Cost) -> Advice:
    saved = round(split.regret - bandit.regret)
    if saved < 1:
        return Advice("split", "Run a split: the test is too short for a bandit to gain.")
    if question.need == "winner":
        return Advice(
            "bandit",
            f"Run a bandit, since you need only the winner: it saves about {saved:,} conversions, and the "
            f"best variant ends ahead in {bandit.best_ahead_rate:.1%} of runs, though significantly so in "
            f"only {bandit.power:.0%}.",
        )
    return Advice(
        "split",
        f"Run a split if you need the size of the effect: its power is {split.power:.0%} against a "
        f"bandit's {bandit.power:.0%}; if you need only the winner, a bandit saves about {saved:,} "
        "conversions.",
    )


def _advice_by_need(question: Question) -> Advice:
    trade = "A bandit sends fewer users to worse variants, but needs more than these sizes for a verdict."
    if question.need == "winner":
        return Advice("bandit", f"Run a bandit, since you need only the winner. {trade}")
    return Advice("split", f"Run a split if you need the size of the effect. {trade}")
