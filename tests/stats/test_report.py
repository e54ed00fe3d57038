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
from allocator.stats.sums import Horizon, Timing
from tests.stats.builders import HOUR, PURCHASE, REVENUE, cells, delayed, finished, grid, live, spending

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


def test_a_watched_test_needs_more_evidence_than_one_made_once():
    modest = ([10_000, 10_000], [400, 465])
    assert verdict(finished(*modest)) == ("winner", ["b"])
    assert verdict(live(*modest)) == ("collecting", [])


def test_an_early_winner_comes_with_a_warning():
    found = report(live(*CLEAR)).verdict
    assert (found.status, found.method) == ("winner", "sequential")
    assert found.summary.startswith("Ship b: it wins on purchase, 2.00 points (50%) above a, though")
    assert "inflated" in found.summary


def test_the_control_wins_where_lower_is_better():
    evidence = live(*CLEAR, metrics=(replace(PURCHASE, goal="lower"),))
    assert verdict(evidence) == ("winner", ["a"])
    assert rows(evidence)[0].prob_best > 0.999


def test_a_lead_is_not_final_until_one_window_has_passed():
    assert verdict(live(*CLEAR, age=HOUR / 2)) == ("leading", ["b"])
    assert report(live(*CLEAR, age=HOUR / 2)).open_windows == 20_000
    assert verdict(live(*CLEAR, age=HOUR / 2, closed=True)) == ("leading", ["b"])
    assert verdict(live(*CLEAR, closed=True)) == ("winner", ["b"])


@pytest.mark.parametrize(("slow_delay", "status"), [(0, "winner"), (3000, "leading")])
def test_a_lead_is_not_final_while_a_slow_variant_is_catching_up(slow_delay, status):
    timing = Timing(
        np.array([2 * HOUR, 60]),
        grid([[5000, 5000], [5000, 5000]]),
        {"purchase": delayed([400, 600], [slow_delay, 0])},
        age=2 * HOUR,
    )
    assert verdict(live(*CLEAR, timing=timing)) == (status, ["b"])


def test_a_lead_that_the_projection_would_erase_is_not_final():
    users = [100_000, 100_000]
    timing = Timing(
        np.array([2 * HOUR, 60]),
        grid([[93_000] * 2, [7_000] * 2]),
        {"purchase": delayed([9_300, 10_000], [3000, 0])},
        age=2 * HOUR,
    )
    assert verdict(live(users, [9_300, 10_000])) == ("winner", ["b"])
    assert verdict(live(users, [9_300, 10_000], timing=timing)) == ("leading", ["b"])


def test_a_planned_test_is_made_once_on_the_planned_sample():
    def planned(horizon):
        return verdict(live(*CLEAR, planned_users=5000, horizon=horizon))

    ahead, level = cells([5000, 5000], purchase=[200, 250]), cells([5000, 5000], purchase=[200, 205])
    assert planned(None) == ("collecting", [])
    assert planned(Horizon(ahead, 2 * HOUR)) == ("winner", ["b"])
    assert planned(Horizon(level, 2 * HOUR)) == ("collecting", [])
    young = live(*CLEAR, age=60, planned_users=5000, horizon=Horizon(ahead, 30))
    assert verdict(young) == ("leading", ["b"])


def test_no_difference_needs_every_interval_inside_the_margin():
    alike = ([200_000] * 2, [20_000, 20_050])
    assert verdict(live(*alike)) == ("no_difference", [])
    assert verdict(live(*alike, margin=2)) == ("collecting", [])
    assert verdict(live([200_000, 200_000, 0], [20_000, 20_050, 0], weights=None)) == ("collecting", [])


def test_the_omnibus_test_comes_first():
    purchases = [500, 433, 567, *[500] * 27]
    result = report(finished([5000] * 30, purchases))
    assert result.metrics[0].omnibus.p_value > 0.05
    assert result.verdict.winners == []
    assert verdict(finished([5000] * 2, purchases[1:3])) == ("winner", ["b"])


def test_a_removed_variant_neither_wins_nor_makes_winners_of_the_rest():
    users = [10_000] * 3
    assert verdict(live(users, [400, 410, 900], removed=frozenset("c"))) == ("collecting", [])
    assert verdict(live(users, [400, 410, 100], removed=frozenset("c"))) == ("collecting", [])


def test_a_variant_added_late_is_compared_only_with_its_own_time():
    evidence = live([[9000, 9000, 0], [3000, 3000, 3000]], [[90, 90, 0], [600, 600, 600]], weights=None)
    assert rows(evidence)[2].effect.estimate == 0
    assert verdict(evidence) == ("collecting", [])
    assert max(row.prob_best for row in rows(evidence)) < 0.5


def test_a_variant_that_harms_a_guardrail_cannot_win():
    result = report(live(*CLEAR, [100, 300]))
    assert (result.verdict.winners, result.metrics[1].guardrail) == (["a"], "harmed")
    assert result.verdict.summary == "Keep a: b harms the guardrail crash and cannot win."
    assert verdict(live([10_000] * 3, [400, 900, 600], [100, 300, 100])) == ("winner", ["c"])


def test_a_sample_ratio_alarm_voids_the_verdict():
    assert verdict(live([10_000, 9_000], [400, 600])) == ("invalid", [])
    assert report(finished(*CLEAR)).srm is None


def test_a_small_variant_that_missed_the_large_buyers_does_not_lose():
    rng = np.random.default_rng(0)
    large = np.concatenate([np.full(30, 1000.0), rng.choice([0, 5.0], 8970)])
    evidence = spending(large, rng.choice([0, 5.0], 300))
    assert rows(evidence)[1].effect.p_value < 1e-6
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
        ([90_000, 90_000], [9000, 9010], "no_difference", True, True),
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
