import json
from dataclasses import asdict, replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from allocator.stats.report import report
from allocator.stats.results import Report, Soundness
from tests.stats.builders import PURCHASE, REVENUE, cells, finished, grid, live, spending

CLEAR = ([10_000, 10_000], [400, 600])


def verdict(evidence):
    found = report(evidence).verdict
    return found.status, found.winners


def rows(evidence):
    return report(evidence).metrics[0].variants


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.data())
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_counts_give_strict_json(data):
    shape = data.draw(st.tuples(st.integers(0, 3), st.integers(1, 4)))
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    users = rng.choice([0, 0, 1, 2, 100, 5000], shape)
    purchases, crashes = rng.binomial(users, rng.choice([0, 0.1, 0.5, 1], (2, *shape)))
    evidence = data.draw(st.sampled_from([finished, live]))(
        users,
        purchases,
        crashes,
        weights=None,
        bandit=True,
        phase=data.draw(st.sampled_from(["live", "shadow", "holdback"])),
        removed=frozenset(data.draw(st.sets(st.sampled_from("bcd")))),
    )
    if data.draw(st.booleans()):
        evidence = replace(evidence, metrics=(replace(PURCHASE, type="value"),), bandit=False)
    result = report(evidence)
    assert msgspec.json.decode(json.dumps(asdict(result), allow_nan=False), type=Report) == result
    assert not set(result.verdict.winners) & evidence.removed
    chances = [row.prob_best for row in result.metrics[0].variants if row.prob_best is not None]
    assert not chances or sum(chances) == pytest.approx(1)


@pytest.mark.parametrize(("users", "purchases"), [(0, 0), (100, 0), (1, 1), (100, 100)])
def test_what_cannot_be_computed_is_null(users, purchases):
    evidence = live([users] * 2, [purchases] * 2)
    effect = rows(evidence)[1].effect
    assert (effect.p_value, effect.interval, effect.sequential_interval) == (None, None, None)
    assert verdict(evidence) == ("collecting", [])


def test_a_small_variant_that_missed_the_large_buyers_does_not_lose():
    rng = np.random.default_rng(0)
    large = np.concatenate([np.full(30, 1000.0), rng.choice([0, 5.0], 8970)])
    evidence_values = large, rng.choice([0, 5.0], 300)
    evidence = spending(*evidence_values)
    assert stats.ttest_ind(*evidence_values, equal_var=False).pvalue < 1e-6
    assert rows(evidence)[1].effect.interval[1] > 0
    assert verdict(evidence) == ("collecting", [])


def test_the_chance_of_being_best_follows_the_effect_and_not_the_pooled_means():
    control, treated = rows(live([[1000, 9000], [9000, 1000]], [[50, 630], [2700, 320]], weights=None))
    assert treated.mean < control.mean
    assert treated.prob_best > 0.98


def test_the_chance_that_a_value_is_best():
    rng = np.random.default_rng(0)
    a, b = rng.normal(10, 2, 500), rng.normal(10.2, 2, 500)
    expected = stats.norm.cdf(stats.ttest_ind(b, a).statistic)
    assert rows(spending(a, b))[1].prob_best == pytest.approx(expected, abs=0.002)
    assert report(spending(a, b, metrics=(REVENUE,))).metrics[0].omnibus.test == "anova"


def test_what_a_bandit_saved():
    evidence = live([[500, 500], [1000, 9000]], [[20, 30], [40, 540]], weights=grid([[0.5, 0.5], [0.1, 0.9]]))
    saved = report(replace(evidence, bandit=True)).bandit
    assert saved.saved == pytest.approx(4000 * 0.02)
    assert saved.interval[0] < saved.saved < saved.interval[1]
    assert report(evidence).bandit is None


def test_the_holdout_and_the_random_bucket_stay_apart():
    apart = {"holdout": cells([1000, 0], purchase=[30, 0]), "random": cells([50, 60], purchase=[2, 5])}
    metric = report(live(*CLEAR, **apart, holdout_comparable=True)).metrics[0]
    holdout, random = metric.groups.holdout, metric.groups.random
    assert metric.variants == rows(live(*CLEAR))
    assert (holdout.users, holdout.effect.estimate) == (1000, pytest.approx(0.03 - 0.05))
    assert (random.users, [row.conversions for row in random.variants]) == (110, [2, 5])
    assert report(live(*CLEAR, **apart)).metrics[0].groups.holdout.effect is None


@pytest.mark.parametrize(
    ("users", "purchases", "status", "split", "events"),
    [
        ([20, 20], [1, 1], "collecting", None, None),
        ([5000, 5000], [0, 0], "collecting", True, None),
        ([5000, 5000], [200, 210], "collecting", True, True),
        ([900_000, 900_000], [270_000, 270_010], "no_difference", True, True),
        ([5000, 5000], [200, 400], "invalid", True, False),
        ([5000, 4000], [200, 160], "invalid", False, True),
    ],
)
def test_the_zero_bucket_is_an_a_a_test(users, purchases, status, split, events):
    result = report(live(users, purchases, phase="shadow"))
    assert (result.verdict.status, result.verdict.winners) == (status, [])
    assert result.sound == Soundness(split, events)


def test_a_holdback_that_wins_says_to_go_back():
    assert report(live([10_000] * 2, [600, 400], phase="holdback")).verdict.summary.startswith("Go back to a")


def test_a_caller_gives_the_heading_and_notes_of_its_own():
    evidence, time = live(*CLEAR, phase="holdback"), "2027-01-02T10:00:00.000Z"
    result = report(evidence, "checkout", time, notes_before=["First."], notes_after=["Last."])
    assert (result.experiment, result.phase, result.as_of) == ("checkout", "holdback", time)
    assert result.notes == ["First.", *report(evidence).notes, "Last."]
