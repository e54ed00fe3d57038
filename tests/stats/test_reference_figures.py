"""Published and independently computed figures, from aggregate counts."""

import pytest

from allocator.stats.plan import Question, fixed_size
from allocator.stats.report import report
from allocator.stats.results import Omnibus
from allocator.stats.sums import Cells, Evidence, Sums
from tests.stats.builders import REVENUE, finished, grid


def rows(evidence):
    return report(evidence).metrics[0].variants


def test_a_click_rates_interval():
    assert rows(finished([1_322_977], [7_926]))[0].interval == pytest.approx([0.005861, 0.006124], abs=5e-7)


def test_four_variants_of_which_two_win():
    result = report(finished([8333, 8002, 8251, 8275], [1062, 825, 1289, 1278]))
    assert result.metrics[0].omnibus == Omnibus(
        test="chi_square",
        statistic=pytest.approx(131.890, abs=5e-4),
        p_value=pytest.approx(2.117e-28, rel=5e-4, abs=0),
    )
    assert (result.verdict.status, result.verdict.winners) == ("winner", ["c", "d"])


def test_a_close_pair_is_two_sided():
    assert rows(finished([8251, 8275], [1289, 1228]))[1].effect.p_value == pytest.approx(0.1616, abs=5e-5)


def test_sample_sizes():
    assert fixed_size(Question(0.04, 0.05, power=0.95)) == 11_166
    assert fixed_size(Question(0.001, 0.0011, power=0.95, one_sided=True)) == 2_270_268


def test_a_changed_split_does_not_bias_the_effect():
    control, treated = rows(finished([[5000, 5000], [7500, 2500]], [[500, 1000], [1500, 750]]))
    assert treated.effect.estimate == pytest.approx(0.10)
    assert treated.mean - control.mean == pytest.approx(0.073, abs=5e-4)


def test_spend_in_hillstroms_e_mail_test():
    """No e-mail against the men's e-mail (Kevin Hillstrom, MineThatData, 2008)."""
    sums = Sums(grid([122, 267]), grid([13908.33, 30311.69]), grid([2870050.36, 6759024.50]))
    effect = rows(Evidence(("none", "men"), (REVENUE,), Cells(grid([21306, 21307]), {"revenue": sums})))[
        1
    ].effect
    assert [effect.estimate, *effect.interval] == pytest.approx([0.7698, 0.4851, 1.0545], abs=5e-5)
    assert effect.p_value == pytest.approx(1.16e-7, abs=5e-10)


@pytest.mark.parametrize(
    ("impressions", "alarm"), [([2551, 2629, 2539, 2661], False), ([3539, 3392, 3465, 3747], True)]
)
def test_sample_ratio_in_upworthys_headline_tests(impressions, alarm):
    """Two tests from the Upworthy Research Archive (Matias, Munger, Aubin Le Quere and Ebersole, 2021)."""
    even = grid([1 / len(impressions)] * len(impressions))
    assert report(finished(impressions, [0] * len(impressions), weights=even)).srm.alarm is alarm
