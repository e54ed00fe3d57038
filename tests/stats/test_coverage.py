from dataclasses import replace

import numpy as np
import pytest

from allocator.stats.bandit import posteriors
from allocator.stats.examine import examined
from allocator.stats.health import health
from allocator.stats.report import report
from allocator.stats.sums import Metric
from loadtest.timeline import DAY, HOUR, Stream, Timeline

PURCHASE = Metric("purchase", window=HOUR)


def run(hours, delivers, rates=(0.05, 0.1), users=lambda _: 1_000, weights=(0.5, 0.5)):
    line = Timeline(np.random.default_rng(0), Stream(PURCHASE, rates))
    for hour in range(1, hours + 1):
        for _ in range(4):
            line.enrol(HOUR / 4, users(hour) // 4, weights)
            if delivers(hour):
                line.deliver()
    return line.evidence()


def alarms(evidence):
    return [trouble.alarm for trouble in health(evidence).troubles]


def test_a_pipeline_that_stops_holds_the_ramp_and_the_verdict():
    flowing, stopped = run(30, lambda _: True), run(30, lambda hour: hour <= 28)
    assert (alarms(flowing), health(flowing).waiting_for, report(flowing).verdict.status) == (
        [],
        (),
        "winner",
    )
    assert (alarms(stopped), report(stopped).verdict.status) == (["stale_metric"], "leading")
    assert health(stopped).waiting_for == ("events of purchase to come again",)
    assert "have stopped coming" in report(stopped).verdict.summary


@pytest.mark.parametrize(
    "changes", [{"users": lambda hour: 1_000 if hour <= 20 else 8}, {"rates": (0.001, 0.001)}]
)
def test_a_quiet_night_or_a_rare_event_is_not_stale(changes):
    assert alarms(run(30, lambda hour: hour <= 20, **changes)) == []


def test_a_nightly_pipeline_is_decided_on_what_it_has_covered_until_it_misses_a_night():
    waiting = run(3 * 24 + 20, lambda hour: hour % 24 == 0)
    found = report(waiting).verdict
    assert (alarms(waiting), health(waiting).waiting_for, found.status) == ([], (), "winner")
    assert 68_000 <= found.users <= 71_000
    assert alarms(run(3 * 24 + 40, lambda hour: hour in (24, 48, 72))) == ["stale_metric"]


def test_one_old_outage_is_no_rhythm():
    assert alarms(run(60, lambda hour: not 5 < hour < 20 and hour <= 57)) == ["stale_metric"]


def test_a_bandit_takes_no_user_whose_events_have_not_come_for_a_failure():
    evidence = run(2 * 24 + 20, lambda hour: hour % 24 == 0)
    for one, expected in ((examined(evidence), [0.05, 0.1]), (evidence, [0.035, 0.07])):
        alpha, beta = posteriors(replace(one, bandit=True), (1, 1))
        assert alpha / (alpha + beta) == pytest.approx(expected, rel=0.1)
    assert examined(evidence).metrics[0].coverage.lag == pytest.approx(DAY * 20 / 24)
