from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from allocator.stats.looks import LEFT_FOR_THE_END
from allocator.stats.report import report
from allocator.stats.sums import Plan
from tests.stats.builders import CRASH, HOUR, PURCHASE, finished, in_cohorts, live, spending

CLEAR = ([10_000, 10_000], [400, 600])
OLD_AND_NEW = [2 * HOUR, 60]


def verdict(evidence):
    found = report(evidence).verdict
    return found.status, found.winners


def rows(evidence):
    return report(evidence).metrics[0].variants


def test_a_watched_test_needs_more_evidence_than_one_made_once():
    modest = ([10_000, 10_000], [400, 465])
    assert verdict(finished(*modest)) == ("winner", ["b"])
    assert verdict(live(*modest)) == ("collecting", [])


def test_an_early_winner_comes_with_a_warning():
    found = report(live(*CLEAR)).verdict
    assert (found.status, found.method) == ("winner", "sequential")
    assert found.summary.startswith("Ship b: it wins on purchase, 2.00 points (50%) above a (95% interval")
    low, high = rows(live(*CLEAR))[1].effect.verdict_interval
    assert f"+{100 * low:.2f} to +{100 * high:.2f} points" in found.summary
    assert (low, high) == rows(live(*CLEAR))[1].effect.sequential_interval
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


def test_a_final_verdict_and_its_effect_rest_on_closed_windows():
    users = [[10_000] * 2, [30_000] * 2]
    sooner = report(
        in_cohorts(OLD_AND_NEW, users, [[500, 500], [300, 900]]), as_of="2027-01-02T10:00:00.000Z"
    )
    assert (sooner.verdict.status, sooner.verdict.final_from) == ("leading", "2027-01-02T10:59:00.000Z")
    assert "the rest close within 59 minutes" in sooner.verdict.summary

    later = report(in_cohorts(OLD_AND_NEW, users, [[500, 800], [900, 300]]))
    assert (later.verdict.status, later.verdict.winners, later.verdict.users) == ("winner", ["b"], 20_000)
    assert later.metrics[0].variants[1].effect.estimate == pytest.approx(0.03)
    assert later.metrics[0].variants[1].users == 40_000


def test_a_planned_test_is_made_on_the_planned_users_once_their_windows_close():
    def planned(purchases, ages=(3 * HOUR, 2 * HOUR)):
        users = [[5000] * 2] * 2
        return report(
            in_cohorts(ages, users, [purchases, [200, 900]], planned=1, plan=Plan(5000, 1.0))
        ).verdict

    assert (planned([200, 250]).status, planned([200, 250]).users) == ("winner", 10_000)
    assert planned([200, 205]).summary.startswith("The test is inconclusive")
    assert planned([200, 280], ages=(60, 30)).status == "leading"


def test_a_plan_stops_early_only_on_much_more_evidence():
    def halfway(purchases):
        return verdict(live([5000] * 2, purchases, plan=Plan(10_000, 0.5)))

    assert halfway([200, 260]) == ("collecting", [])
    assert halfway([200, 290]) == ("winner", ["b"])


@pytest.mark.parametrize("alpha", [0.001, 0.01, 0.05, 0.1])
def test_a_plans_looks_and_its_last_test_spend_alpha_together(alpha):
    on_the_way, at_the_end = stats.norm.isf([alpha / 8, LEFT_FOR_THE_END * alpha / 2])
    spent = 2 * stats.norm.sf([at_the_end, 2 * on_the_way - at_the_end]).sum()
    assert 0.98 * alpha < spent <= alpha


def test_no_difference_needs_every_interval_inside_the_margin():
    alike = ([200_000] * 2, [20_000, 20_050])
    assert verdict(live(*alike)) == ("collecting", [])
    assert verdict(live(*alike, margin=10)) == ("no_difference", [])
    assert "(95% interval -0.3" in report(live(*alike, margin=10)).verdict.summary
    assert verdict(live([200_000] * 2, [196_000, 195_950], margin=5)) == ("collecting", [])
    assert verdict(live(*alike, margin=10, age=60)) == ("collecting", [])
    assert verdict(live([200_000, 200_000, 0], [20_000, 20_050, 0], weights=None, margin=10)) == (
        "collecting",
        [],
    )
    assert verdict(spending(np.zeros(200), np.zeros(200))) == ("no_difference", [])


def test_one_loser_of_four_makes_no_winners_until_the_end():
    counts = [10_000] * 4, [500, 505, 495, 300]
    found = report(live(*counts)).verdict
    assert (found.status, found.winners, found.beaten) == ("collecting", [], ["d"])
    assert "d is beaten" in found.summary
    assert verdict(finished(*counts)) == ("winner", ["a", "b", "c"])


def test_nothing_wins_before_a_variant_that_was_just_added_is_tested():
    counts = [[10_000, 10_000, 0], [0, 0, 0]], [[400, 600, 0], [0, 0, 0]]
    assert verdict(live(*counts, weights=np.array([[0.5, 0.5, 0], [0.4, 0.3, 0.3]]))) == ("collecting", [])
    assert verdict(live(*counts, weights=np.array([[0.5, 0.5, 0], [0.4, 0.6, 0]]))) == ("winner", ["b"])


def test_treatments_that_are_alike_win_together():
    counts = [10**6] * 3, [280_000, 300_000, 300_100]
    assert verdict(live(*counts)) == ("winner", ["b", "c"])
    assert verdict(live(*counts, margin=0.1)) == ("collecting", [])


def test_the_verdicts_interval_leaves_out_zero_just_where_it_finds_a_difference():
    rng = np.random.default_rng(0)
    for _ in range(40):
        purchases = rng.binomial(20_000, 0.05 + rng.normal(0, 0.004, 4))
        for evidence in (
            live([20_000] * 4, purchases),
            live([20_000] * 4, purchases, plan=Plan(30_000, 2 / 3)),
        ):
            for row in rows(evidence)[1:]:
                low, high = row.effect.verdict_interval
                assert (low * high > 0) == (row.effect.verdict_p_value < 0.05)


def test_nothing_is_simply_shipped_past_an_unproven_guardrail_or_a_worse_metric():
    unproven = report(live(*CLEAR, [100, 115])).verdict
    assert (unproven.status, unproven.unproven) == ("winner", ["crash"])
    assert unproven.summary.startswith("Wait before deciding: b wins")
    assert "harm to the guardrail crash is not ruled out" in unproven.summary
    worse = report(live(*CLEAR, [100, 300], metrics=(PURCHASE, replace(CRASH, guardrail=False)))).verdict
    assert worse.summary.startswith("Weigh this") and "b is clearly worse than a on crash" in worse.summary
    proven = report(live(*CLEAR, [1000, 1000])).verdict
    assert (proven.unproven, proven.summary[:6]) == ([], "Ship b")


def test_harm_in_open_windows_gives_the_control_only_a_lead():
    assert verdict(live(*CLEAR, [100, 300], age=60)) == ("leading", ["a"])
    users, purchases = [[10_000] * 2] * 2, [[400, 600]] * 2
    assert verdict(in_cohorts(OLD_AND_NEW, users, purchases, [[100, 100], [50, 300]])) == ("leading", ["a"])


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
