import numpy as np
import pytest
import statsmodels.api as sm
import tea_tasting as tt
from pyarrow import table

from allocator.core.cells import Group
from allocator.counting.cells import Users
from allocator.stats.bandit import weights_from_effects
from allocator.stats.capping import capped_per
from allocator.stats.guardrails import guards
from tests.stats.units import effect_in, error_of, evidence_on, report_on


def browsing(seed, users=4_000, variants=2, lift=0.1):
    rng = np.random.default_rng(seed)
    slots = rng.choice(variants, users, p=np.arange(1, variants + 1) / sum(range(variants + 1)))
    activity, appetite = rng.lognormal(1.5, 1, users), rng.beta(1, 6, users) / 2
    views, earlier = rng.poisson(activity * (1 + 0.3 * slots)), rng.poisson(activity)
    clicks = rng.binomial(views, appetite * (1 + lift * slots))
    return slots, {"y": clicks, "n": views, "x": rng.binomial(earlier, appetite), "m": earlier}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("kind", "columns", "theirs"),
    [
        ("ratio", "yn", tt.RatioOfMeans("y", "n")),
        ("ratio", "ynxm", tt.RatioOfMeans("y", "n", "x", "m")),
        ("count", "y.x", tt.Mean("y", "x")),
    ],
)
def test_effects_are_tea_tastings(seed, kind, columns, theirs):
    slots, data = browsing(seed, variants=3)
    found = report_on(kind, slots, *map(data.get, columns))
    for variant in (1, 2):
        expected = theirs.analyze(table({"variant": slots, **data}), 0, variant, "variant")
        effect = effect_in(found, variant)
        assert effect.estimate == pytest.approx(expected.effect_size, rel=1e-9)
        assert effect.interval == pytest.approx(
            (expected.effect_size_ci_lower, expected.effect_size_ci_upper), abs=error_of(effect) / 1_000
        )
        assert effect.p_value == pytest.approx(expected.pvalue, rel=1e-2)


def test_a_ratios_row_has_its_two_totals_and_the_delta_methods_interval():
    slots, data = browsing(0)
    row = report_on("ratio", slots, data["y"], data["n"]).metrics[0].variants[0]
    clicks, views = (data[name][slots == 0] for name in "yn")
    assert (row.total, row.per, row.mean) == (clicks.sum(), views.sum(), clicks.sum() / views.sum())
    seen = views > 0
    fit = sm.WLS(clicks[seen] / views[seen], np.ones(seen.sum()), views[seen]).fit(cov_type="HC1")
    assert row.interval == pytest.approx(fit.conf_int()[0], rel=1e-3)


def test_the_variance_reduction_is_the_share_that_the_covariate_explains():
    slots, data = browsing(1, lift=0)
    plain, adjusted = (effect_in(report_on("count", slots, data["y"], None, x)) for x in (None, data["x"]))
    assert plain.variance_reduction == 0
    assert adjusted.variance_reduction == pytest.approx(
        1 - (error_of(adjusted) / error_of(plain)) ** 2, abs=1e-3
    )
    assert adjusted.variance_reduction == pytest.approx(
        np.corrcoef(data["y"], data["x"])[0, 1] ** 2, abs=0.05
    )


def test_a_conversion_is_adjusted_as_a_regression_would():
    slots, data = browsing(2, users=20_000)
    now, before = data["y"] > 0, data["x"] > 0
    effect = effect_in(report_on("conversion", slots, now, None, before))
    fit = sm.OLS(now * 1.0, sm.add_constant(np.column_stack([slots, before]))).fit(cov_type="HC1")
    assert (effect.estimate, error_of(effect)) == pytest.approx((fit.params[1], fit.bse[1]), rel=2e-3)


def test_a_past_that_was_itself_treated_is_not_adjusted_for():
    rng = np.random.default_rng(0)
    slots, habit = rng.integers(2, size=10_000), rng.gamma(1, 3, 10_000)
    now, before = (rng.poisson(habit * (1 + 0.2 * slots)) for _ in range(2))
    found = report_on("count", slots, now, None, before)
    assert effect_in(found) == effect_in(report_on("count", slots, now))
    assert any("already differed" in note for note in found.notes)


def test_a_trend_and_a_change_of_weights_give_a_ratio_no_effect():
    rng, epochs = np.random.default_rng(0), np.arange(40_000) // 20_000
    slots = (rng.random(40_000) < np.where(epochs, 0.9, 0.1)).astype(int)
    views = rng.poisson(np.where(epochs, 2, 10) * (1 + slots))
    found = report_on("ratio", slots, rng.binomial(views, np.where(epochs, 0.3, 0.1)), views, epochs=epochs)
    control, treated = found.metrics[0].variants
    assert treated.mean > control.mean + 0.1
    assert abs(treated.effect.estimate) < 2.5 * error_of(treated.effect) < 0.01
    assert found.metrics[0].omnibus.p_value > 0.01


@pytest.mark.parametrize("orders", [0, 1])
def test_a_mean_of_too_few_values_is_not_tested(orders):
    slots, count = np.arange(2_000) % 2, np.zeros(2_000)
    count[0:400:2], count[1 : 2 * orders : 2] = 1, 1
    found = report_on("mean", slots, count * np.linspace(20, 900, 2_000), count, guardrail=True)
    assert (effect_in(found).p_value, effect_in(found).interval) == (None, None)
    assert (found.verdict.status, found.metrics[0].guardrail) == ("collecting", "collecting")


def latencies(slowdown, more_calls=0.0):
    rng = np.random.default_rng(0)
    slots = rng.integers(2, size=20_000)
    calls = 1 + rng.poisson(5 * (1 + more_calls * slots))
    return slots, rng.gamma(10 * calls, 10 * (1 + slowdown * slots)), calls


@pytest.mark.parametrize(
    ("slowdown", "more_calls", "tolerance", "status"),
    [(-0.2, 1, 0, "healthy"), (0.2, -0.5, 0, "harmed"), (0.03, 0, 0, "harmed"), (0.03, 0, 5, "healthy")],
)
def test_a_latency_guardrail_judges_the_mean_and_its_tolerance(slowdown, more_calls, tolerance, status):
    found = report_on(
        "mean", *latencies(slowdown, more_calls), goal="lower", guardrail=True, tolerance=tolerance
    )
    assert found.metrics[0].guardrail == status


def test_a_bandit_on_a_mean_favours_the_better_variant():
    slots, *totals = latencies(-0.05, more_calls=1)
    evidence, _ = evidence_on("mean", slots, totals, goal="lower")
    assert weights_from_effects(evidence, [0, 1], floor=0.1, min_users=100) == pytest.approx([0.1, 0.9])
    assert weights_from_effects(evidence, [0, 1], floor=0.1, min_users=20_000) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("kind", ["value", "mean"])
def test_one_huge_order_is_named_and_the_capped_effect_is_that_of_a_cap(kind):
    rng = np.random.default_rng(0)
    slots, epochs = rng.integers(2, size=20_000), np.arange(20_000) // 10_000
    orders = rng.poisson(0.05, 20_000)
    spent = orders * rng.lognormal(3.5, 0.7, 20_000) * (1 - 0.3 * slots)
    per = orders if kind == "mean" else None
    assert report_on(kind, slots, spent, per).metrics[0].capped_at is None
    spent[np.flatnonzero(slots * orders)[-1]] = 50_000
    found = report_on(kind, slots, spent, per)
    (metric,) = found.metrics
    assert metric.capped_at == pytest.approx(np.quantile(spent[spent > 0], 0.99), rel=0.05)
    assert any("One unit in b, with a total of 50,000" in note for note in found.notes)
    capped, expected = (
        metric.variants[1].capped_effect,
        effect_in(
            report_on(
                kind,
                slots,
                np.minimum(spent, metric.capped_at),
                per if per is None else capped_per(spent, per, metric.capped_at),
            )
        ),
    )
    assert (capped.estimate, *capped.interval) == pytest.approx((expected.estimate, *expected.interval))
    assert capped.interval[1] < 0 < effect_in(found).estimate
    in_epochs = report_on(kind, slots, spent, per, epochs=epochs).metrics[0].variants[1].capped_effect
    assert in_epochs.interval == pytest.approx(expected.interval, rel=0.05)


@pytest.mark.parametrize("kind", ["conversion", "value", "ratio"])
def test_where_users_repeat_errors_are_statsmodels_by_user(kind):
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(3_000), rng.geometric(0.1, 3_000))
    held = (rng.random(3_000) < 0.2)[people]
    slots = np.where(held, 0, rng.random(len(people)) < 0.3).astype(int)
    rate = rng.beta(1, 4, (2, 3_000))[slots, people]
    per = 1 + rng.poisson(2, len(people)) if kind == "ratio" else np.ones(len(people), int)
    total = rng.binomial(per, rate) * (rng.gamma(2, 5, len(people)) if kind == "value" else 1)
    users = Users(people, np.where(held, 1, np.where(slots, 0.3, 0.7)))
    groups = np.where(held, Group.HOLDOUT, Group.COMPARED)
    found = report_on(kind, slots, total, per if kind == "ratio" else None, users=users, groups=groups)

    def regression(rows, *columns):
        design = np.column_stack([np.ones(len(people)), *columns])[rows]
        model = sm.WLS((total / per)[rows], design, per[rows])
        return model.fit(cov_type="cluster", cov_kwds={"groups": people[rows]}), model.fit(cov_type="HC1")

    holdout = found.metrics[0].groups.holdout
    for effect, (fit, by_row) in (
        (effect_in(found), regression(~held, slots)),
        (holdout.effect, regression(slice(None), held)),
    ):
        assert (effect.estimate, error_of(effect)) == pytest.approx((fit.params[1], fit.bse[1]), rel=3e-3)
        assert fit.bse[1] > 1.3 * by_row.bse[1]
    assert holdout.interval == pytest.approx(regression(held)[0].conf_int()[0], rel=5e-3)


@pytest.mark.parametrize("kind", ["value", "mean"])
def test_a_guardrail_is_judged_on_totals_cut_at_a_power_of_two(kind):
    rng = np.random.default_rng(0)
    slots, orders = rng.integers(2, size=20_000), rng.poisson(0.1, 20_000)
    each = rng.lognormal(3.5, 0.8, 20_000) * (1 - 0.3 * slots)
    each[np.flatnonzero(slots * orders)[0]] = 50_000
    per = orders if kind == "mean" else None
    evidence, _ = evidence_on(kind, slots, [each * orders, per], guardrail=True, sized=[0])
    cut = np.minimum(each, 256) * orders if kind == "mean" else np.minimum(each * orders, 256)
    (guard,), expected = guards(evidence), effect_in(report_on(kind, slots, cut, per))
    assert guard.loss.pairs.estimate[0] == pytest.approx(expected.estimate)
    assert guard.loss.pairs.half_width(0.05)[0] == pytest.approx(expected.interval[1] - expected.estimate)
    assert guard.status(0) == "harmed"


def test_harm_that_lies_only_in_the_largest_values_is_not_capped_away():
    slots, total, calls = latencies(0)
    total[np.flatnonzero(slots)[:80]] *= 300
    evidence, _ = evidence_on(
        "mean", slots, [total, calls], goal="lower", guardrail=True, tolerance=5, sized=[0]
    )
    assert guards(evidence)[0].status(0) == "harmed"


def test_a_cap_on_a_mean_leaves_the_mean_of_a_unit_with_many_events():
    assert capped_per([150, 50_000, -300, 90], [3, 2, 6, 3], 100) == pytest.approx([2, 1, 2, 3])


def test_a_capped_effect_keeps_its_precision_beside_a_vast_value():
    slots, values = np.arange(2_000) % 2, np.random.default_rng(0).normal(0.2, 0.05, 2_000)
    values[1] = 1e9
    (metric,) = report_on("value", slots, values).metrics
    expected = effect_in(report_on("value", slots, np.minimum(values, metric.capped_at)))
    assert metric.variants[1].capped_effect.interval == pytest.approx(expected.interval, rel=1e-3)
