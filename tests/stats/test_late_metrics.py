"""A metric that was added late covers only the users enrolled since."""

from dataclasses import replace

import numpy as np
import pytest

from allocator.stats.health import health
from allocator.stats.report import report
from allocator.stats.sums import Cells
from tests.stats.builders import cells, grid, live, spending

EVERYONE = [[9000, 9000], [1000, 1000]]
PURCHASES = [[360, 360], [40, 40]]


def covering(everyone, key, users):
    late = replace(everyone.metrics[key], users=grid(users))
    return Cells(everyone.users, {**everyone.metrics, key: late})


def with_late_crashes(covered, crashes, **changes):
    evidence = live(EVERYONE, PURCHASES, crashes, **changes)
    return replace(evidence, cells=covering(evidence.cells, "crash", covered))


def test_its_rows_are_those_of_an_experiment_on_its_users_alone():
    result = report(with_late_crashes([[0, 0], [500, 500]], [[0, 0], [50, 60]]))
    purchase, crash = result.metrics
    assert crash.variants == report(live([500, 500], [20, 20], [50, 60])).metrics[1].variants
    assert [(row.users, row.mean) for row in crash.variants] == [(500, 0.1), (500, 0.12)]
    assert (result.users, [row.users for row in purchase.variants]) == (20_000, [10_000, 10_000])


def test_a_guardrail_judges_the_rate_among_its_users():
    crashes = [[0, 0], [100, 400]]
    assert health(live(EVERYONE, PURCHASES, crashes)).harmed
    same_rate = with_late_crashes([[0, 0], [250, 1000]], crashes)
    assert not health(same_rate).harmed
    assert report(same_rate).metrics[1].variants[1].effect.estimate == 0


def test_the_sample_ratio_is_checked_on_everyone():
    lopsided = with_late_crashes([[0, 0], [250, 1000]], [[0, 0], [0, 0]])
    assert report(lopsided).srm == report(live(EVERYONE, PURCHASES)).srm


def test_the_holdout_and_the_random_bucket_count_its_users():
    evidence = with_late_crashes(
        [[0, 0], [500, 500]],
        [[0, 0], [50, 50]],
        holdout=covering(cells([1000, 0], purchase=[30, 0], crash=[5, 0]), "crash", [100, 0]),
        holdout_comparable=True,
        random=covering(cells([200, 200], purchase=[8, 8], crash=[2, 3]), "crash", [20, 30]),
    )
    purchase, crash = (metric.groups for metric in report(evidence).metrics)
    assert (purchase.holdout.users, purchase.random.users) == (1000, 400)
    assert (crash.holdout.users, crash.holdout.effect.estimate) == (100, pytest.approx(0.05 - 0.1))
    assert [(row.users, row.mean) for row in crash.random.variants] == [(20, 0.1), (30, 0.1)]


def test_a_revenue_model_does_not_take_earlier_users_for_zeros():
    alone = spending(*np.random.default_rng(0).lognormal(3, 1, (2, 300)))
    everyone = replace(alone.cells, users=grid([5000, 5000]))
    late = replace(alone, cells=covering(everyone, "revenue", [300, 300]))
    assert report(late).metrics == report(alone).metrics


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_it_has_no_figures_until_it_covers_someone():
    crash = report(with_late_crashes([[0, 0], [0, 0]], [[0, 0], [0, 0]])).metrics[1]
    treated = crash.variants[1]
    assert (treated.users, treated.mean, treated.effect.estimate) == (0, None, None)
    assert crash.guardrail == "collecting"
