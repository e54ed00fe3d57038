import numpy as np
import pytest

from allocator.stats.plan import Question, plan, sequential_size
from allocator.stats.report import report
from allocator.stats.simulate import Scenario, judge, play, simulate
from loadtest import gates, guardrail_gates, metric_gates, verdict_gates
from tests.stats.builders import finished, live


@pytest.mark.parametrize("rates", [(0.1, 0.16), (0.1, 0.1, 0.18)])
def test_a_simulated_run_is_judged_as_the_report_would_judge_it(rates):
    scenario = Scenario(rates, 1500, batch=150)
    sample = play(scenario, 15, np.random.default_rng(0))
    judged = judge(scenario, sample)
    assert 0 < judged["reported rejection"].mean() < 1
    for run, (users, conversions) in enumerate(zip(sample.users, sample.total, strict=True)):
        once = report(finished(users, conversions))
        assert judged["reported rejection"][run] == bool(once.verdict.winners)
        effect = once.metrics[0].variants[-1].effect
        assert judged["reported estimate"][run] == pytest.approx(effect.estimate)
        looks = (report(live(users[:n], conversions[:n], weights=None)) for n in range(1, 11))
        assert judged["sequential rejection"][run] == any(look.verdict.beaten for look in looks)


def test_a_seed_fixes_the_result_and_progress_counts_every_run():
    scenario, done = Scenario((0.1, 0.2), 330), []
    first = simulate(scenario, 700, 5, done.append)
    assert sum(done) == 700
    assert first.summary() == simulate(scenario, 700, 5).summary() != simulate(scenario, 700, 6).summary()
    assert first.regret_curve[-1] == pytest.approx(first.summary()["regret"])


def test_small_batches_wait_for_a_full_epoch():
    assert Scenario((0.1, 0.2), 130, batch=20).sizes.tolist() == [60, 60, 10]


def test_a_planned_split_has_the_power_that_was_asked_for():
    result = plan(Question(0.1, 0.13, variants=3, daily_users=500))
    assert result.split.power == pytest.approx(0.82, abs=0.04)
    assert result.days == np.ceil(3 * result.users_per_variant / 500)
    assert result.bandit.regret < result.split.regret


def test_the_always_valid_size_has_at_least_that_power():
    users = 2 * sequential_size(Question(0.2, 0.17))
    scenario = Scenario((0.2, 0.17), users, batch=users // 10, strategy="split", goal="lower")
    assert 0.8 <= simulate(scenario, 2000, 0).summary()["sequential"]["power"] <= 0.9


@pytest.mark.parametrize(
    ("group", "runs"),
    [
        (gates.bandit, 2000),
        (gates.late, 1000),
        (gates.revenue, 2000),
        (guardrail_gates.guardrails, 1000),
        (metric_gates.caps, 200),
        (guardrail_gates.stages, 200),
        (guardrail_gates.sooner, 200),
        (verdict_gates.uneven, 1000),
        (verdict_gates.families, 400),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_the_gates_hold_on_fewer_runs(group, runs):
    assert [gate for gate in group(runs) if not gate.met] == []


def test_five_variants_under_a_trend_fool_only_the_usual_test():
    result = simulate(Scenario((0.1,) * 5, 4000, batch=200, trend=0.3), 2000, gates.SEED).summary()
    assert result["naive"]["rejection_rate"] > 0.3
    assert result["reported"]["rejection_rate"] <= 0.06
    assert result["sequential"]["rejection_rate"] <= 0.05
