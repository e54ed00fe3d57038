"""How many users a test needs, and what a split and a bandit would each cost."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from allocator.core.errors import Invalid
from allocator.stats.effects import boundary
from allocator.stats.simulate import MAX_VARIANTS, Scenario, check_alpha, simulate

_MOST_USERS = 1e12


@dataclass(frozen=True)
class Question:
    baseline: float
    target: float  # the better rate, whether higher or lower
    power: float = 0.8
    alpha: float = 0.05
    one_sided: bool = False
    variants: int = 2
    daily_users: float | None = None
    need: Literal["size", "winner"] = "size"

    def __post_init__(self) -> None:
        for name in ("baseline", "target"):
            if not 0 < getattr(self, name) < 1:
                raise Invalid(f"{name} must be a rate above 0 and below 1: write 4% as 0.04.")
        if self.baseline == self.target:
            raise Invalid("target must differ from baseline: it is the rate that the test should detect.")
        check_alpha(self.alpha)
        if self.one_sided and self.alpha > 0.25:
            raise Invalid("alpha must be at most 0.25 for a one-sided test.")
        if not self.alpha < self.power < 1:
            raise Invalid("power must be above alpha and below 1: write 80% as 0.8.")
        if not 2 <= self.variants <= MAX_VARIANTS:
            raise Invalid(f"variants counts the control, and must be 2 to {MAX_VARIANTS}.")
        if self.daily_users is not None and not 1e-6 < self.daily_users < math.inf:
            raise Invalid("daily-users must be above 0.")

    @property
    def two_sided_alpha(self) -> float:
        """The report's tests are two-sided; at twice the level they reject wherever a one-sided one would."""
        return self.alpha * (2 if self.one_sided else 1)

    @property
    def pair_alpha(self) -> float:
        """The report corrects for every pair, so the first difference must pass at this level."""
        return self.two_sided_alpha / math.comb(self.variants, 2)


def fixed_size(question: Question) -> int:
    """Users a variant for the z-test, with each hypothesis's own variance (Fleiss's formula, uncorrected)."""
    return math.ceil(_size(question, float(special.ndtri(1 - question.pair_alpha / 2))))


def sequential_size(question: Question) -> int:
    """Users a variant at which the always-valid verdict has that power; earlier looks only add to it."""
    rate = (question.baseline + question.target) / 2
    users = float(fixed_size(question))
    for _ in range(100):
        events = np.array(2 * users * min(rate, 1 - rate))
        users = math.sqrt(users * _size(question, float(boundary(events, question.pair_alpha))))
    return math.ceil(users)


def _size(question: Question, critical: float) -> float:
    a, b = question.baseline, question.target
    null = math.sqrt((a + b) * (1 - (a + b) / 2))
    alternative = math.sqrt(a * (1 - a) + b * (1 - b))
    root = (critical * null + float(special.ndtri(question.power)) * alternative) / abs(b - a)
    if root > math.sqrt(_MOST_USERS):
        raise Invalid("target is too close to baseline: the test would need over a trillion users a variant.")
    return max(root**2, 1.0)


def plan(question: Question) -> dict[str, Any]:
    users, sequential = fixed_size(question), sequential_size(question)
    split, bandit = _costs(question, users * question.variants)
    alpha = "" if question.two_sided_alpha == 0.05 else f", alpha: {question.two_sided_alpha:g}"
    notes = [
        f"Without planned_users the verdict may be read at any time, but its power at this size is "
        f"{split['sequential_power']:.0%} for a split and {bandit['sequential_power']:.0%} for a bandit."
    ]
    if question.one_sided:
        notes.append("The report tests both directions, so the line to paste doubles alpha.")
    if question.variants > 2:
        notes.append("The size allows for testing every pair, with one variant at the target rate.")
    if split["power"] < question.power - 4 * math.sqrt(0.25 / split["runs"]):
        notes.append("On counts this small the test is exact, and falls short of that power: plan for more.")
    days = _days(question, users)
    if days is not None and days < 7:
        notes.append("Run for a whole week even so: weekday and weekend users often differ.")
    return {
        "users_per_variant": users,
        "users": users * question.variants,
        "days": days,
        "planned_users": users,
        "paste": f"analysis: {{planned_users: {users}{alpha}}}",
        "sequential": {"users_per_variant": sequential, "days": _days(question, sequential)},
        "split": split,
        "bandit": bandit,
        **_advice(question, split, bandit),
        "notes": notes,
    }


def _days(question: Question, users: int) -> int | None:
    return math.ceil(users * question.variants / question.daily_users) if question.daily_users else None


def _costs(question: Question, users: int) -> list[dict[str, Any]]:
    """Simulated, since no formula gives a bandit's. Many variants get fewer runs, to answer in seconds."""
    variants = question.variants
    scenario = Scenario(
        rates=(question.baseline,) * (variants - 1) + (question.target,),
        users=users,
        batch=math.ceil(users / max(400 // variants, 20)),
        goal="higher" if question.target > question.baseline else "lower",
        alpha=question.two_sided_alpha,
    )
    runs = max(4000 // variants, 100)
    summaries = [simulate(replace(scenario, strategy=s), runs, seed=0).summary() for s in ("split", "bandit")]
    return [
        {
            "regret": summary["regret"],
            "power": summary["reported"]["power"],
            "sequential_power": summary["sequential"]["power"],
            "estimate_sd": summary["reported"]["estimate_sd"],
            "best_ahead_rate": summary["best_ahead_rate"],
            "runs": runs,
        }
        for summary in summaries
    ]


def _advice(question: Question, split: dict[str, Any], bandit: dict[str, Any]) -> dict[str, str]:
    saved = round(split["regret"] - bandit["regret"])
    if saved < 1:
        return {"recommended": "split", "summary": "Run a split: the test is too short for a bandit to gain."}
    if question.need == "winner":
        summary = (
            f"Run a bandit, since you need only the winner: it saves about {saved:,} conversions, and the "
            f"best variant ends ahead in {bandit['best_ahead_rate']:.1%} of runs, though significantly so in "
            f"only {bandit['power']:.0%}."
        )
        return {"recommended": "bandit", "summary": summary}
    summary = (
        f"Run a split if you need the size of the effect: its power is {split['power']:.0%} against a "
        f"bandit's {bandit['power']:.0%}; if you need only the winner, a bandit saves about {saved:,} "
        "conversions."
    )
    return {"recommended": "split", "summary": summary}
