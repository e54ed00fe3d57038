from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from allocator.stats import families
from allocator.stats.report import report
from allocator.stats.revenue import revenue_model
from tests.stats.builders import REVENUE, spending
from tests.stats.units import evidence_on

TRUTHS = {
    "normal": stats.norm(50, 8),
    "lognormal": stats.lognorm(1, scale=20),
    "weibull": stats.weibull_min(0.8, scale=30),
    "pareto": stats.pareto(2.5, scale=10),
}
FEW = np.array([3.1, 4.7, 5.2, 6.9, 8.4, 9.9, 12.5, 14.0, 21.3, 30.2, 7.7, 11.1])


def customers(truth, payers=1500, zeros=8500, seed=0):
    return np.append(truth.rvs(size=payers, random_state=seed), np.zeros(zeros))


def model(*variants, metric=REVENUE, **changes):
    return revenue_model(spending(*variants, **changes), metric)


@pytest.mark.parametrize("name", TRUTHS)
def test_the_true_family_is_chosen_and_its_mean_found(name):
    found = model(customers(TRUTHS[name]), 1.3 * customers(TRUTHS[name], seed=1))
    assert (found.chosen, found.usable) == (f"zero_{name}", True)
    assert [row.elpd for row in found.ranking] == sorted((row.elpd for row in found.ranking), reverse=True)
    control, treated = found.variants
    assert control.interval[0] < 0.15 * TRUTHS[name].mean() < control.interval[1]
    assert control.prob_beat_control is None
    assert treated.prob_beat_control > 0.99


@pytest.mark.parametrize("name", TRUTHS)
def test_without_zeros_all_eight_candidates_are_ranked(name):
    found = model(customers(TRUTHS[name], zeros=0), customers(TRUTHS[name], zeros=0, seed=1))
    assert (found.chosen, len(found.ranking)) == (name, 8)


def test_normal_scores_equal_refitting_without_each_value():
    rests = [np.delete(FEW, at) for at in range(len(FEW))]
    refitted = [
        stats.t.logpdf(value, len(rest) - 1, rest.mean(), rest.std(ddof=1) * np.sqrt(1 + 1 / len(rest)))
        for value, rest in zip(FEW, rests, strict=True)
    ]
    assert families.normal(FEW).scores == pytest.approx(refitted)


def weibull_evidence(values):
    shapes, scales = np.geomspace(0.1, 10, 150), np.geomspace(1, 100, 150)
    return (
        stats.weibull_min.pdf(values[:, None, None], shapes[:, None], scale=scales)
        .prod(axis=0)
        .dot(np.ones(150))
        @ shapes
    )


def pareto_evidence(values):
    log_shapes, log_scales = np.linspace(-4, 3, 200), np.log(values.min()) - np.linspace(1e-12, 3, 1500)
    likelihood = stats.pareto.pdf(
        values[:, None, None], np.exp(log_shapes)[:, None], scale=np.exp(log_scales)
    )
    return integrate.trapezoid(likelihood.prod(axis=0)).sum()


@pytest.mark.parametrize(("family", "evidence"), [("weibull", weibull_evidence), ("pareto", pareto_evidence)])
def test_scores_equal_integrating_over_the_parameters(family, evidence):
    left_out = [0, 4, 9]
    expected = [np.log(evidence(FEW) / evidence(np.delete(FEW, at))) for at in left_out]
    assert getattr(families, family)(FEW).scores[left_out] == pytest.approx(expected, abs=2e-3)


def test_price_points_get_no_probability():
    prices = stats.rv_discrete(values=([5, 10, 20, 1000], [0.5, 0.3, 0.19, 0.01]))
    found = model(customers(prices), customers(prices, seed=1))
    assert "fits badly" in found.note
    assert [row.prob_beat_control for row in found.variants] == [None, None]


def test_a_few_large_buyers_get_no_probability():
    found = model(np.append(customers(TRUTHS["lognormal"]), 90_000), customers(TRUTHS["lognormal"], seed=1))
    assert not found.usable
    assert "largest values" in found.note


def test_an_infinite_mean_gets_no_probability():
    found = model(customers(stats.pareto(0.9)), customers(stats.pareto(0.9), seed=1))
    assert (found.chosen, found.usable) == ("zero_pareto", False)
    assert "infinite mean" in found.note


def test_refunds_leave_only_the_normal_candidates():
    found = model(customers(stats.norm(5, 10)), customers(stats.norm(5, 10), seed=1))
    assert [row.name for row in found.ranking] == ["zero_normal", "normal"]


@pytest.mark.parametrize("values", [[], [0, 0, 3, 4], [9.99] * 50])
def test_too_little_variety_gives_no_model(values):
    found = model(values, values)
    assert (found.chosen, found.ranking) == (None, [])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("values", [[5] * 40 + [1e9], [1e-9] + [1e9] * 12, [1e9 + at for at in range(20)]])
def test_extreme_values_give_finite_scores(values):
    assert all(row.elpd is not None for row in model(values, [*values, 0]).ranking)


def test_neither_the_currency_nor_the_goal_changes_the_evidence():
    a, b = customers(TRUTHS["weibull"]), customers(TRUTHS["weibull"], seed=1)
    plain, scaled = model(a, b), model(1300 * a, 1300 * b, metric=replace(REVENUE, goal="lower"))
    gaps = [[row.difference for row in found.ranking] for found in (plain, scaled)]
    assert gaps[0] == pytest.approx(gaps[1])
    assert sum(found.variants[1].prob_beat_control for found in (plain, scaled)) == pytest.approx(1)


def test_a_sample_of_the_payers_stands_for_them_all():
    a, b = customers(TRUTHS["lognormal"]), customers(TRUTHS["lognormal"], seed=1)
    sampled = model(a, b, payers={"revenue": (a[:500], b[:500])})
    assert sampled.variants[0].mean == pytest.approx(a.mean(), rel=0.1)


@pytest.mark.parametrize(("trend", "usable"), [(1.0, True), (1.3, False)])
def test_a_trend_under_changing_weights_leaves_no_usable_model(trend, usable):
    rng, epochs = np.random.default_rng(0), np.arange(4_000) // 2_000
    slots = (rng.random(4_000) < np.where(epochs, 0.6, 0.4)).astype(int)
    spent = rng.lognormal(3, 0.8, 4_000) * trend**epochs
    evidence, _ = evidence_on("value", slots, [spent], epochs=epochs)
    model = report(replace(evidence, payers={"m": (spent[slots == 0], spent[slots == 1])})).metrics[0].model
    assert model.usable is usable
    assert usable or "pools epochs" in model.note
