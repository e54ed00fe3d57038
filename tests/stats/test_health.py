from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from allocator.stats.health import health
from allocator.stats.srm import srm_p_value
from tests.stats.builders import CRASH, HOUR, PURCHASE, finished, grid, in_cohorts, live


def guarded(users, crashes, **changes):
    return health(live(users, [0] * len(users), crashes, **changes))


@pytest.mark.parametrize("build", [live, finished])
@pytest.mark.parametrize(
    ("users", "weights", "alarm"),
    [
        ([0, 1000, 1000], [1 / 3] * 3, True),
        ([9500, 500], [0.95, 0.05], False),
        ([1000, 10], [1, 0], True),
        ([[500, 500], [900, 100]], [[0.5, 0.5], [0.9, 0.1]], False),
        ([[500, 500], [900, 100]], [[0.5, 0.5], [np.nan, np.nan]], False),
    ],
)
def test_the_sample_ratio_alarm(build, users, weights, alarm):
    assert health(build(users, np.zeros_like(users), weights=grid(weights))).srm_alarm is alarm


def test_a_finished_files_sample_ratio_is_chi_square():
    evidence = finished([520, 290, 190], [0, 0, 0], weights=grid([0.5, 0.3, 0.2]))
    assert srm_p_value(evidence) == pytest.approx(stats.chisquare([520, 290, 190], [500, 300, 200]).pvalue)


def test_a_watched_sample_ratio_seldom_looks_wrong():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet([2, 2, 2], 30)
    least = [
        min(srm_p_value(live(users[:n], users[:n] * 0, weights=weights[:n])) for n in range(3, 31, 3))
        for users in rng.multinomial(200, weights, (100, 30))
    ]
    assert np.mean(np.array(least) < 0.1) <= 0.1


def test_a_ramp_needs_users_even_without_a_guardrail():
    assert health(live([100, 99], [0, 0])).waiting_for == ("100 users in b (99 so far)",)
    assert health(live([100, 100], [0, 0])).waiting_for == ()
    assert health(live([100, 100, 0], [0, 0, 0], weights=grid([0.5, 0.5, 0]))).waiting_for == ()


def test_no_harm_seen_yet_is_not_health():
    found = guarded([7000, 7000], [60, 90])
    assert found.harmed == ()
    assert found.waiting_for == ("enough data on crash to rule out 25% harm in b (107% is still possible)",)
    assert "too few events" in guarded([1000, 1000], [0, 0]).waiting_for[0]


def test_health_is_real_harm_ruled_out():
    assert guarded([40_000] * 2, [400, 405]).waiting_for == ()
    assert guarded([5000, 5000], [50, 15]).waiting_for == ()


@pytest.mark.parametrize(("tolerance", "harmed", "is_healthy"), [(0, 1, False), (30, 0, True)])
def test_harm_within_the_tolerance_is_accepted(tolerance, harmed, is_healthy):
    found = guarded([100_000] * 2, [2000, 2500], metrics=(PURCHASE, replace(CRASH, tolerance=tolerance)))
    assert (len(found.harmed), found.waiting_for == ()) == (harmed, is_healthy)


def test_a_high_rate_is_judged_on_its_failures():
    success = (PURCHASE, replace(CRASH, goal="higher"))
    assert guarded([500] * 2, [475, 465], metrics=success).waiting_for != ()
    assert guarded([20_000] * 2, [19_000, 18_990], metrics=success).waiting_for == ()


def test_a_stage_is_judged_on_its_own_users():
    def waiting(users, crashes):
        cohorts = [2 * HOUR, 60], [[90_000] * 2, users], [[0, 0]] * 2, [[900, 900], crashes]
        return health(in_cohorts(*cohorts, stage_age=HOUR)).waiting_for

    assert waiting([0, 0], [0, 0])[:2] == ("100 users in a (0 so far)", "100 users in b (0 so far)")
    assert "rule out 25% harm" in waiting([2_000] * 2, [20, 20])[0]
    assert waiting([40_000] * 2, [400, 400]) == ()


def test_harm_that_begins_late_is_found_among_the_latest_users():
    users, crashes = [[10**6] * 2, [7_000] * 2], [[10_000] * 2, [70, 150]]
    (harm,) = health(in_cohorts([2 * HOUR, 60], users, [[0, 0]] * 2, crashes)).harmed
    assert harm.sentence.endswith("1.14 points higher than in a, on the latest 220 events.")
    assert (harm.events, harm.age) == (20_220, 64)


@pytest.mark.parametrize(("crashes", "harms"), [([70, 125], 1), ([120, 125], 0)])
def test_late_harm_that_has_paused_it_stays_shown_unless_those_users_events_catch_up(crashes, harms):
    cohorts = [9 * HOUR, 2 * HOUR], [[10**6] * 2, [7_000] * 2], [[0, 0]] * 2, [[10_000] * 2, crashes]
    assert health(in_cohorts(*cohorts)).harmed == ()
    assert len(health(in_cohorts(*cohorts, harm_age=3 * HOUR)).harmed) == harms


def test_harm_is_named():
    found = guarded([5000] * 3, [50, 18, 120])
    (harm,) = found.harmed
    assert (harm.metric, harm.variant, harm.events) == ("crash", "c", 170)
    assert harm.sentence == "c harms the guardrail crash: it is 1.40 points higher than in a, on 170 events."
    assert found.waiting_for == ("a decision on c, which harms crash",)


def test_harm_follows_the_goal():
    higher = (PURCHASE, replace(CRASH, goal="higher"))
    assert guarded([5000] * 2, [120, 50]).harmed == ()
    assert len(guarded([5000] * 2, [120, 50], metrics=higher).harmed) == 1


def test_neither_a_removed_variant_nor_the_zero_bucket_can_harm():
    assert guarded([5000] * 3, [50, 18, 120], removed=frozenset("c")).waiting_for == ()
    assert guarded([5000] * 2, [50, 120], phase="shadow").harmed == ()


def test_one_early_crash_pauses_nothing():
    assert guarded([1000, 2], [0, 1], weights=None).harmed == ()
