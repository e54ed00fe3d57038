import itertools

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint, proportions_ztest

from allocator.stats.contest import holm, omnibus
from allocator.stats.effects import against_control, all_pairs, p_values
from allocator.stats.exact import fisher
from allocator.stats.intervals import mean_interval
from allocator.stats.sums import Sample
from tests.stats.builders import REVENUE, counts, grid, spending

SEEDS = range(8)


def values(*variants):
    return spending(*variants).cells.sample(REVENUE)


@pytest.mark.parametrize("conversions", [0, 1, 37, 100])
def test_a_rate_has_wilsons_interval(conversions):
    low, high = mean_interval(counts([100], [conversions]), 0.1)
    assert (low[0], high[0]) == pytest.approx(proportion_confint(conversions, 100, 0.1, "wilson"))


def test_a_value_has_students_interval():
    spend = np.random.default_rng(0).exponential(size=12)
    low, high = mean_interval(values(spend), 0.05)
    assert (low[0], high[0]) == pytest.approx(stats.ttest_1samp(spend, 0).confidence_interval())


@pytest.mark.parametrize("seed", SEEDS)
def test_one_epoch_of_rates_is_the_z_test_and_chi_square(seed):
    rng = np.random.default_rng(seed)
    users = rng.integers(300, 5000, 4)
    conversions = rng.binomial(users, rng.uniform(0.1, 0.13, 4))
    sample = counts(users, conversions)
    expected = [proportions_ztest(conversions[[0, at]], users[[0, at]])[1] for at in (1, 2, 3)]
    assert p_values(sample, against_control(sample)) == pytest.approx(expected)
    table, joint = stats.chi2_contingency([conversions, users - conversions]), omnibus(sample)
    assert (joint.statistic, joint.p_value) == pytest.approx((table.statistic, table.pvalue))


@pytest.mark.parametrize("seed", SEEDS)
def test_one_epoch_of_values_is_welchs_test_and_anova(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (rng.lognormal(0, spread, rng.integers(5, 200)) for spread in (0.5, 1, 0.7))
    sample = values(a, b, c)
    pairs, welch = against_control(sample), stats.ttest_ind(b, a, equal_var=False)
    assert p_values(sample, pairs)[0] == pytest.approx(welch.pvalue)
    assert pairs.estimate[0] + pairs.half_width(0.05)[0] == pytest.approx(welch.confidence_interval().high)
    joint = omnibus(sample)
    assert (joint.statistic, joint.p_value) == pytest.approx(tuple(stats.f_oneway(a, b, c)))


@pytest.mark.parametrize("table", [(10, 12, 1, 7), (3, 2000, 2, 40), (1, 1, 1, 0), (400, 380, 399, 374)])
def test_small_counts_get_fishers_test(table):
    users, conversions = np.array(table[:2]), np.array(table[2:])
    sample = counts(users, conversions)
    expected = stats.fisher_exact([conversions, users - conversions]).pvalue
    assert p_values(sample, against_control(sample))[0] == pytest.approx(expected)


def test_fishers_test_over_epochs_counts_every_table_with_the_same_margins():
    users, conversions = grid([[9, 3], [2, 8], [0, 5]]), grid([[1, 2], [0, 5], [0, 4]])
    chances = np.zeros(6)
    for first, second in itertools.product(range(4), range(3)):
        chances[first + second] += stats.hypergeom.pmf(first, 12, 3, 9) * stats.hypergeom.pmf(
            second, 10, 5, 2
        )
    assert fisher(users, conversions) == pytest.approx(chances[chances <= chances[1]].sum())


@pytest.mark.parametrize("seed", SEEDS)
def test_many_small_epochs_follow_the_formulas_user_by_user(seed):
    rng = np.random.default_rng(seed)
    epochs = [[rng.normal(epoch, 1, rng.integers(4)) for _ in range(3)] for epoch in range(25)]
    weights, differences, null, own, users = [], [], 0, 0, 0
    for a, b, c in epochs:
        if len(a) and len(b):
            w = len(a) * len(b) / (len(a) + len(b))
            h = np.sqrt((len(a) + len(b) + len(c)) * w)
            v = np.concatenate([a, b]).var(ddof=1)
            weights.append(h)
            differences.append(b.mean() - a.mean())
            null += h**2 * v / w
            own += h**2 * sum((cell.var(ddof=1) if len(cell) > 1 else v) / len(cell) for cell in (a, b))
            users += len(a) + len(b)
    sums = (grid([[np.sum(cell**power) for cell in epoch] for epoch in epochs]) for power in (0, 0, 1, 2))
    pairs = against_control(Sample(*sums, binary=False))
    assert pairs.estimate[0] == pytest.approx(np.average(differences, weights=weights))
    assert pairs.null_variance[0] == pytest.approx(null / sum(weights) ** 2 * (users - 1) / users)
    assert pairs.variance[0] == pytest.approx(own / sum(weights) ** 2)


def test_running_and_stacked_contrasts_equal_those_made_one_at_a_time():
    rng = np.random.default_rng(0)
    users = rng.integers(1, 40, (3, 6, 4))
    sample = Sample.of_counts(users.astype(float), rng.binomial(users, 0.3).astype(float))
    running = all_pairs(sample, running=True)
    for run, epoch in itertools.product(range(3), range(6)):
        alone = all_pairs(counts(users[run, : epoch + 1], sample.total[run, : epoch + 1]))
        assert running.sequential_p_value()[run, epoch] == pytest.approx(alone.sequential_p_value())
        assert running.variance[run, epoch] == pytest.approx(alone.variance)


def test_the_always_valid_interval_touches_zero_at_its_own_p_value():
    pairs = against_control(counts([9000, 9100], [360, 470]))
    assert pairs.radius(pairs.sequential_p_value()[0]) == pytest.approx(pairs.estimate)


def test_holm_matches_statsmodels_and_skips_what_was_not_tested():
    p = np.array([0.04, 0.001, 0.6, 0.03, 0.011])
    adjusted = holm(np.insert(p, 2, np.nan))
    assert np.isnan(adjusted[2])
    assert np.delete(adjusted, 2) == pytest.approx(multipletests(p, method="holm")[1])


def test_rounding_in_the_sums_is_not_an_effect():
    sample = values([0.1] * 1000, [0.1] * 3001)
    pairs = against_control(sample)
    assert pairs.estimate[0] == 0
    assert np.isnan(p_values(sample, pairs)[0])
