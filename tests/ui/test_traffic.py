import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from allocator.core import editing, lifecycle
from allocator.core.decision import compile_plan
from allocator.core.definition import Definition
from allocator.core.experiment import Epoch
from allocator.service import clock
from allocator.service.control.documents import Posterior
from allocator.store.redis import identity
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.web.ui import charts
from allocator.web.ui.palette import colours_of
from allocator.web.ui.shares import served
from allocator.web.ui.traffic import Traffic, traffic_of
from tests.harness.api import ids, variants
from tests.harness.redis import RedisServer

USERS = 40_000
CROWDED = {"holdout": 10, "random_bucket": 15, "layer": {"key": "l", "range": [20, 90]}}


def started(now=1, **fields):
    definition = Definition(**{"variants": variants(a=1, b=2, c=1)} | fields)
    return lifecycle.start(
        editing.create("k", definition, now, "ab" * 8, "cd" * 16).experiment, now
    ).experiment


@pytest.mark.parametrize("holdback", [None, 0, 5, 40])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"traffic": 40, **CROWDED},
        {"strategy": "ramp", "ramp": {"stages": [30]}, **CROWDED},
        {"unit": "request", "holdout": 10},
    ],
)
def test_the_shares_that_are_foretold_are_those_that_the_decision_serves(fields, holdback):
    experiment = started(**fields)
    if holdback is not None:
        experiment = lifecycle.ship(experiment, 2, "b", holdback).experiment
    plan = compile_plan(experiment, 3)
    seen = Counter(plan.decide(user.encode(), {}, at).entry.variant for at, user in enumerate(ids(USERS)))
    assert served(experiment) == pytest.approx({key: seen[key] / USERS for key in "abc"}, abs=0.01)


def test_a_long_epoch_among_thousands_of_short_ones_is_charted_from_a_few_reads(tmp_path):
    experiment = started(strategy="bandit", variants=variants("a", "b"))

    async def replay(client):
        nonlocal experiment
        client.store = await identity.join(client)
        catalog, opened, token = Catalog(client), 1, ""
        for number in range(1, 1_001):
            weights = [0.1, 0.9] if number == 377 else [0.5, 0.5]
            epoch = Epoch(number=number, opened_at=opened, weights=weights, drawn=[0, 1])
            experiment = experiment.but(epoch=epoch)
            await catalog.save(experiment, token, None)
            token = (await catalog.read(["k"]))[0].token
            opened += 1_000_000 if number == 377 else 1_000
        stopped = lifecycle.stop(experiment, opened).experiment
        history = [{"time": clock.iso(1), "action": "start", "state": "running", "percent": 100}]
        try:
            return await traffic_of(SimpleNamespace(catalog=catalog), stopped, history)
        finally:
            await client.close()

    with RedisServer(tmp_path) as redis:
        traffic = asyncio.run(replay(Client(redis.url)))
    at = traffic.shares.index([0.1, 0.9])
    assert traffic.times[at + 1] - traffic.times[at] == 1_000_000
    assert len(traffic.shares) < 300


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("seconds", [1, 3, 7, 59, 100, 200, 4_000, 90_000, 10**6, 4 * 10**6, 10**7, 10**8])
def test_time_has_distinct_ticks_over_any_span(seconds):
    start = 1_798_900_000_123
    chart = charts.traffic_chart(
        Traffic([start, start + 1000 * seconds], [[0.5] * 3], []), colours_of(started())
    )
    labels = [tick.label for tick in chart.across]
    assert 1 <= len(set(labels)) == len(labels) <= 8
    assert all(0 <= tick.at <= 100 for tick in chart.across)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.001, 0.001), (0.001, 1e9), (1e9, 0.001), (1e9, 1e9)])
def test_any_allowed_prior_can_be_drawn(alpha, beta):
    chart = charts.posterior_chart({"a": Posterior(alpha, beta)}, {"a": "v0"})
    assert 'class="curve v0" d="M' in chart.drawing
    assert "nan" not in chart.drawing
