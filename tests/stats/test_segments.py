from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

from allocator.core.cells import Group
from allocator.counting.cells import Segments, Users
from allocator.stats.report import report
from allocator.stats.segments import split_report
from tests.stats.units import effect_in, evidence_on, report_on

COUNTRIES = ["US", "KR", "FR", "(none)"]


def shoppers(seed, variants=2, korean_lift=0.0, users=30_000):
    rng = np.random.default_rng(seed)
    slots, codes = rng.integers(variants, size=users), rng.choice(4, users, p=[0.2, 0.3, 0.1, 0.4])
    rate = 0.1 + 0.05 * codes + 0.02 * (slots > 0) + korean_lift * (slots == 1) * (codes == 1)
    return slots, codes, rng.random(users) < rate


def test_a_segment_is_the_report_on_its_users_with_every_segment_allowed_for():
    slots, codes, bought = shoppers(0)
    found = report_on("conversion", slots, bought, segments=Segments("country", COUNTRIES, codes))
    assert [one.value for one in found.segments] == ["KR", "US", "FR", "(none)"]
    assert sum(one.users for one in found.segments) == found.users
    effects = [effect_in(segment) for segment in found.segments]
    for segment, effect in zip(found.segments, effects, strict=True):
        own = codes == COUNTRIES.index(segment.value)
        alone = effect_in(report_on("conversion", slots[own], bought[own]))
        assert replace(effect, adjusted_p_value=None) == replace(
            alone, adjusted_p_value=None, verdict_interval=None, verdict_p_value=None
        )
    adjusted = multipletests([one.p_value for one in effects], method="holm")[1]
    assert [one.adjusted_p_value for one in effects] == pytest.approx(adjusted)


@pytest.mark.parametrize("variants", [2, 3])
@pytest.mark.parametrize("lift", [0.0, 0.02])
def test_heterogeneity_is_statsmodels_test_of_the_interactions(variants, lift):
    slots, codes, bought = shoppers(1, variants, lift)
    found = report_on("conversion", slots, bought, segments=Segments("country", COUNTRIES, codes))
    treated, countries = np.eye(variants)[slots][:, 1:], np.eye(4)[codes]
    interactions = (treated[:, :, None] * countries[:, None, 1:]).reshape(len(slots), -1)
    design = np.hstack([countries, treated, interactions])
    fit = sm.OLS(bought * 1.0, design).fit(cov_type="HC1")
    expected = fit.wald_test(np.eye(design.shape[1])[-interactions.shape[1] :], scalar=True).pvalue
    assert np.log(found.heterogeneity["m"]) == pytest.approx(np.log(expected), rel=0.06)


def test_only_a_segment_that_differs_stands_out():
    def marked(lift):
        slots, codes, bought = shoppers(2, korean_lift=lift)
        found = report_on("conversion", slots, bought, segments=Segments("country", COUNTRIES, codes))
        return [one.value for one in found.segments if one.stands_out]

    assert marked(0) == []
    assert marked(0.06) == marked(0.3) == ["KR"]


def test_a_day_whose_windows_are_open_does_not_pass_for_a_smaller_effect():
    slots, codes, bought = shoppers(3, korean_lift=0.1)
    days = Segments("day", [f"2027-01-0{day}" for day in (1, 4, 2, 3)], codes)
    evidence, layout = evidence_on("conversion", slots, [bought], segments=days)
    evidence = replace(evidence, metrics=(replace(evidence.metrics[0], window=60),))
    closed = layout.segments("day")
    young = closed._replace(ages=np.array([600, 600, 60, 59]))
    final, early = (split_report(report(evidence), evidence, "day", some) for some in (closed, young))
    assert [one.value[-1] for one in early.segments] == list("1234")
    assert final.heterogeneity["m"] < 1e-6 < 0.05 < early.heterogeneity["m"]
    assert not any(one.stands_out for one in early.segments)


def test_rare_values_do_not_hide_that_users_repeat():
    rng, people = np.random.default_rng(0), np.repeat(np.arange(400), 20)
    groups = np.where(people < 80, Group.HOLDOUT, Group.COMPARED)
    slots, clicked = (
        rng.integers(2, size=8_000) * (people >= 80),
        rng.random(8_000) < rng.beta(1, 3, 400)[people],
    )
    sessions = Segments("session", list(map(str, range(8_000))), np.arange(8_000))
    users = Users(people, np.where(people < 80, 1, 0.5))
    found = report_on("conversion", slots, clicked, groups=groups, users=users, segments=sessions)
    (other,) = found.segments
    assert other.metrics[0].groups.holdout == found.metrics[0].groups.holdout
