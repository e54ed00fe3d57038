import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from allocator.core import decision, editing, lifecycle
from allocator.core.definition import Definition
from allocator.core.hashing import DRAW, edges
from tests.harness.api import ids, variants

USERS = ids(20_000, "")
VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_bytes())


def running(key="exp", **fields):
    definition = Definition.model_validate({"variants": variants("a", "b"), **fields})
    return lifecycle.start(editing.create(key, definition, 0, "0" * 16, "0" * 32).experiment, 0).experiment


def entries(experiment, users=USERS, now=0):
    plan = decision.compile_plan(experiment, now)
    return [plan.decide(user.encode(), {}, 0).entry for user in users]


def enrolled(experiment):
    return {user: one.variant for user, one in zip(USERS, entries(experiment), strict=True) if one.enrolled}


def assert_shares(counts, shares):
    assert counts.keys() == shares.keys()
    total = sum(counts.values())
    assert (
        chisquare([counts[key] for key in shares], [total * share for share in shares.values()]).pvalue
        > 0.001
    )


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["key"])
def test_ids_hash_as_they_always_have(case):
    experiment = running(case["key"], **case["definition"])
    if "ship" in case:
        experiment = lifecycle.ship(experiment, 0, **case["ship"]).experiment
    answers = entries(experiment, VECTORS["users"], case.get("now", 0))
    assert " ".join(f"{one.reason}:{one.variant}" for one in answers) == case["answers"]


def test_each_stage_of_a_ramp_holds_the_smaller_ones_and_nobody_swaps():
    experiment = running(strategy="ramp")
    stages = [enrolled(experiment)]
    for percent in (30, 50, 5):
        experiment = lifecycle.ramp(experiment, 0, percent).experiment
        stages.append(enrolled(experiment))
    first, second, third, last = stages
    assert first.items() < second.items() < third.items()
    assert last == first
    assert len(third) == len(USERS)
    assert_shares(Counter(first.get(user) for user in USERS), {"a": 0.05, "b": 0.05, None: 0.9})


def test_two_experiments_draw_independently():
    joint = Counter(zip(enrolled(running("exp1")).values(), enrolled(running("exp2")).values(), strict=True))
    assert_shares(joint, {(one, other): 0.25 for one in "ab" for other in "ab"})


def test_the_gate_the_holdout_the_random_bucket_and_the_variant_are_independent():
    answers = entries(running(traffic=50, holdout=10, random_bucket=20, variants=variants(a=3, b=1)))
    expected = {
        ("holdout", "a"): 0.1,
        ("random", "a"): 0.1,
        ("random", "b"): 0.1,
        ("outside_traffic", "a"): 0.35,
        ("split", "a"): 0.35 * 0.75,
        ("split", "b"): 0.35 * 0.25,
    }
    assert_shares(Counter((one.reason, one.variant) for one in answers), expected)


@pytest.mark.parametrize("weights", [(40, 40, 40), (33.33, 33.33, 33.34), (1, 2, 7)])
def test_weights_are_relative(weights):
    shares = {key: weight / sum(weights) for key, weight in zip("abc", weights, strict=True)}
    answers = entries(running(variants=variants(**dict(zip("abc", weights, strict=True)))))
    assert_shares(Counter(one.variant for one in answers), shares)
    assert {one.variant: one.propensity for one in answers} == pytest.approx(shares)


def test_a_stage_of_one_in_ten_thousand_is_served():
    answers = entries(running(strategy="ramp", ramp={"stages": [0.01]}), ids(300_000))
    assert_shares(
        Counter(one.variant if one.enrolled else None for one in answers),
        {"a": 1e-4, "b": 1e-4, None: 0.9998},
    )


@pytest.mark.parametrize("bits", [0, 2**128 - 1])
def test_the_lowest_and_highest_hash(bits, monkeypatch):
    monkeypatch.setattr(decision, "draws", lambda *_: bits)

    def answer(**fields):
        return entries(running(**fields), ["u"])[0]

    assert answer(traffic=0).reason == "outside_traffic"
    assert answer(traffic=100, layer={"key": "page", "range": [0, 100]}).reason == "split"
    assert answer(holdout=100).reason == "holdout"
    assert answer(random_bucket=100).reason == "random"
    assert answer(variants=variants(a=0, b=1, c=0)).variant == "b"


@settings(derandomize=True, max_examples=300, database=None)
@given(st.lists(st.just(0.0) | st.floats(1e-3, 1e9), min_size=2, max_size=20).filter(any))
def test_ranges_cover_every_draw_and_a_zero_weight_has_none(weights):
    upper = edges(weights)
    assert upper[-1] == DRAW + 1
    for weight, low, high in zip(weights, [0, *upper], upper, strict=False):
        assert abs((high - low) / 2**32 - weight / sum(weights)) < 1e-9
        assert weight or high == low
