"""Models of a value metric, ranked by leave-one-out cross-validation. They never decide the verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from allocator.stats import families
from allocator.stats.arrays import Floats
from allocator.stats.effects import against_control
from allocator.stats.families import DRAWS, Fit
from allocator.stats.plain import number, span
from allocator.stats.results import Candidate, Modelled, RevenueModel
from allocator.stats.sums import Evidence, Metric, Sample

MIN_PAYERS = 10

_FAMILIES: dict[str, Callable[[Floats], Fit]] = {
    "normal": families.normal,
    "lognormal": families.lognormal,
    "weibull": families.weibull,
    "pareto": families.pareto,
}
# Times 1/√n, a Kolmogorov distance that the true family, once fitted, seldom reaches.
_DISTANCE = 1.25
_TOLERATED_DISTANCE = 0.02
_TOLERATED_BIAS = 0.5  # standard errors
_UNLIKELY = 0.001
_LAST_DIGITS = 1e-9
# Among fewer payers, there may be none of a kind that spends this many times the rest's mean.
_ENOUGH_PAYERS, _UNSEEN_BUYER = 500, 150


@dataclass(frozen=True)
class _Variant:
    users: float
    payers: float
    values: Floats  # sorted: all the payers' totals, or a uniform sample

    @property
    def zeros(self) -> float:
        return self.users - self.payers


@dataclass(frozen=True)
class _Fitted:
    name: str
    fits: list[Fit]  # by variant
    mixed: bool
    scores: Floats  # by variant: one for each value, then one for a zero


def revenue_model(evidence: Evidence, metric: Metric) -> RevenueModel:
    sample = evidence.cells.sample(metric)
    pooled = sample.pooled()
    variants = {
        key: _Variant(users, payers, np.sort(values))
        for key, users, payers, values in zip(
            evidence.variants,
            pooled.users[0],
            pooled.nonzero[0],
            evidence.payers.get(metric.key, ()),
            strict=False,
        )
        if min(payers, len(values)) >= MIN_PAYERS and np.ptp(values) > 1e-9 * np.abs(values).max()
    }
    rows = {key: Modelled(key) for key in evidence.variants}
    if evidence.variants[0] not in variants:
        too_few = f"A model needs {MIN_PAYERS} non-zero users a variant, not all of one value."
        return RevenueModel(chosen=None, ranking=[], usable=False, variants=list(rows.values()), note=too_few)

    fitted = list(variants.values())
    counts = np.concatenate(
        [np.append(np.full(len(v.values), v.payers / len(v.values)), v.zeros) for v in fitted]
    )
    ranked = sorted(_candidates(fitted), key=lambda candidate: -(counts @ candidate.scores))
    best = ranked[0]
    ranking = [_rank(candidate, best, counts) for candidate in ranked]

    rng = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        means = [_mean_draws(rng, v, fit, best.mixed) for v, fit in zip(fitted, best.fits, strict=True)]
    if fault := _fault(best, fitted, means) or _confounding(sample):
        unfit = f"The best candidate, {best.name}, {fault}, so it gives no probability."
        return RevenueModel(best.name, ranking, usable=False, variants=list(rows.values()), note=unfit)
    for at, (key, draws) in enumerate(zip(variants, means, strict=True)):
        tails = [evidence.alpha / 2, 0.5, 1 - evidence.alpha / 2]
        low, middle, high = np.quantile(draws, tails, method="nearest")
        wins = metric.sign * draws > metric.sign * means[0]
        rows[key] = Modelled(
            key,
            mean=number(middle),
            interval=span(low, high + abs(middle) * _unseen(fitted[at].payers)),
            prob_beat_control=float(wins.mean()) if at else None,
        )
    return RevenueModel(best.name, ranking, usable=True, variants=list(rows.values()), note=None)


def _unseen(payers: float) -> float:
    """What buyers too rare to be among so few could add, as a share of the mean. No fit can show them."""
    return max(_UNSEEN_BUYER * (1 / payers - 1 / _ENOUGH_PAYERS), 0.0)


def _candidates(variants: list[_Variant]) -> list[_Fitted]:
    """Only those that can have produced the data: three families have no zeros and no refunds."""
    positive = all(variant.values[0] > 0 for variant in variants)
    zeros = any(variant.zeros for variant in variants)
    candidates = []
    for name, family in _FAMILIES.items():
        if not positive and name != "normal":
            continue
        fits = [family(variant.values) for variant in variants]
        mixed = [_mixed_scores(variant, fit) for variant, fit in zip(variants, fits, strict=True)]
        candidates.append(_Fitted(f"zero_{name}", fits, True, np.concatenate(mixed)))
        if not zeros:
            plain = np.concatenate([np.append(fit.scores, 0.0) for fit in fits])
            candidates.append(_Fitted(name, fits, False, plain))
    if zeros:
        candidates.append(_normal_over_zeros(variants))
    return candidates


def _mixed_scores(variant: _Variant, fit: Fit) -> Floats:
    """Under a uniform prior on the share of payers, with the user left out."""
    pays, does_not = np.log(np.maximum([variant.payers, variant.zeros], 1) / (variant.users + 1))
    return np.append(fit.scores + pays, does_not)


def _normal_over_zeros(variants: list[_Variant]) -> _Fitted:
    """A density cannot be set against a mixture's mass at zero, so it is taken over one step of the data."""
    values = np.unique(np.concatenate([[0.0], *(variant.values for variant in variants)]))
    steps = np.diff(values)
    # Equal totals that were added up in another order differ in their last digits, which is no step.
    step = steps[steps > _LAST_DIGITS * np.abs(values[1:])].min()
    fits = [_fit_with_zeros(variant, float(step)) for variant in variants]
    return _Fitted("normal", fits, False, np.concatenate([fit.scores for fit in fits]))


def _fit_with_zeros(variant: _Variant, step: float) -> Fit:
    values, n = variant.values, variant.users
    mean = float(values.mean() * variant.payers / n)
    scatter = float(np.mean((values - mean) ** 2) * variant.payers + variant.zeros * mean**2)
    scores = families.normal_scores(np.append(values, 0.0), n, mean, scatter)
    scores[-1] = min(scores[-1] + np.log(step), 0.0)
    tail = families.normal_tail(values, n, mean, scatter)
    return Fit(scores, tail, lambda rng: families.normal_posterior(rng, n, mean, scatter)[0])


def _rank(candidate: _Fitted, best: _Fitted, counts: Floats) -> Candidate:
    gaps = candidate.scores - best.scores
    behind = counts @ gaps
    return Candidate(
        name=candidate.name,
        elpd=number(counts @ candidate.scores),
        difference=number(behind),
        standard_error=number(np.sqrt(counts @ (gaps - behind / counts.sum()) ** 2)),
    )


def _mean_draws(rng: np.random.Generator, variant: _Variant, fit: Fit, mixed: bool) -> Floats:
    return fit.means(rng) * (rng.beta(variant.payers + 1, variant.zeros + 1, DRAWS) if mixed else 1.0)


def _fault(best: _Fitted, variants: list[_Variant], means: list[Floats]) -> str | None:
    """The best of a poor field is still poor, and a poor model finds false winners."""
    for variant, fit in zip(variants, best.fits, strict=True):
        n = len(variant.values)
        distance = np.abs(1 - fit.tail - (np.arange(n) + 0.5) / n).max() + 0.5 / n
        if distance > max(_DISTANCE / np.sqrt(n), _TOLERATED_DISTANCE):
            return "fits badly"
        if n * fit.tail[-1] < _UNLIKELY:
            return "fits the largest values badly"
    if any(np.isinf(draws).mean() > _UNLIKELY for draws in means):
        return "may have an infinite mean"
    return None


def _confounding(sample: Sample) -> str | None:
    """A model pools the epochs, and would take a trend under changing weights for an effect."""
    sample = sample.without_covariate()
    inside, pooled = against_control(sample), against_control(sample.pooled())
    is_biased = np.abs(pooled.estimate - inside.estimate) > _TOLERATED_BIAS * np.sqrt(pooled.own_variance)
    return "pools epochs that differ too much" if is_biased.any() else None
