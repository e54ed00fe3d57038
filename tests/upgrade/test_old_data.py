"""The release's data holds what the other tests rely on it to hold."""

from tests.upgrade.experiments import KEYS, PHASES
from tests.upgrade.old_data import OFFLINE


def test_every_metric_of_every_phase_has_counted_something(old):
    for phase in PHASES:
        for metric in old.shown.reports[phase]["metrics"]:
            assert sum(row["conversions"] for row in metric["variants"]) > 5, (phase, metric["key"])


def test_the_log_has_each_answer_that_was_given(old):
    for key in KEYS:
        logged = sorted(row["assignment_id"] for row in old.shown.logs[key])
        assert logged == sorted(answer["assignment_id"] for answer in old.shop.given[key]), key


def test_it_has_the_awkward_cases(old):
    reports, plain = old.shown.reports, old.shown.exports["plain", "live"]
    assert {row["reason"] for row in plain} == {"split", "holdout", "random"}
    assert any(row["bought"] and row["revenue"] == 0 for row in plain)
    assert any(not row["bought"] and row["revenue"] < 0 for row in plain)
    assert reports["bandit", "live"]["epochs"] >= 3 and reports["reweighted", "live"]["epochs"] == 3
    assert any(row["removed"] for row in reports["reweighted", "live"]["metrics"][0]["variants"])
    assert {row["reason"] for row in old.shown.logs["bandit"] if row["user_id"] in OFFLINE} == {"fallback"}
    assert reports["fleeting", "live"]["users"] > len({row["user_id"] for row in old.shown.logs["fleeting"]})
    assert any(row["bought"] and not row["revenue"] for row in old.shown.exports["late-metric", "live"])
