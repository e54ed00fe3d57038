"""Which events a metric's `where` lets through."""

import json

import pytest

from allocator.core.cells import Cell
from allocator.core.definition import Definition
from allocator.core.errors import Invalid
from allocator.core.fields import parse
from allocator.stats.counts import Axis
from tests.counting.world import NOW, START, Answer, Sent, experiment, load

EVENTS = {
    "ios": (100, {"os": ["ios"], "app": ["4.2"], "size": ["3"], "mail": ["a@example.com"]}),
    "android": (500, {"os": ["android"], "app": ["4.10.1"], "size": ["10.5"], "mail": ["b@example.org"]}),
    "both": (501, {"os": ["web", "ios"], "app": ["v5.0.0"], "size": ["nan"]}),
    "beta": (-1, {"os": ["it's %_"], "app": ["4.2.0-beta.1"], "size": ["large"]}),
    "odd": (None, {"app": ["unknown"], 'a.b"c': ["1"]}),
    "bare": (0, None),
}
CASES = [
    ({"os": ["ios", "android"]}, "ios android both"),
    ({"os": {"not": ["ios"]}}, "android beta"),
    ({"os": ["it's %_"]}, "beta"),
    ({"os": {"starts_with": ["i", "%"]}}, "ios both beta"),
    ({"mail": {"ends_with": "@example.com"}}, "ios"),
    ({"value": {"gt": 500}}, "both"),
    ({"value": {"gte": 100, "lte": 500}}, "ios android"),
    ({"value": [0, 100.0]}, "ios bare"),
    ({"value": {"not": [0]}}, "ios android both beta"),
    ({"size": {"gt": 2}}, "ios android"),
    ({"size": [3.0]}, "ios"),
    ({"app": {"version": ">=4.2, <5"}}, "ios android"),
    ({"app": {"version": "<4.2"}}, "beta"),
    ({"app": {"version": "5"}}, "both"),
    ({"os": ["ios"], "value": {"lt": 200}}, "ios"),
    ({'a.b"c': [1]}, "odd"),
    ({"absent": {"not": ["x"]}}, ""),
]


def facts():
    """Each event is a user's own, and each user is in an epoch of their own."""
    answers = [Answer("x", user, START, Cell(0, 0, epoch)) for epoch, user in enumerate(EVENTS)]
    events = [
        Sent("e", START + 1, value, user, properties=properties and json.dumps(properties))
        for user, (value, properties) in EVENTS.items()
    ]
    return [*answers, *events]


def catalog():
    metrics = [
        {"key": f"m{at}", "event": "e", "type": "count", "where": where}
        for at, (where, _) in enumerate(CASES)
    ]
    return {"x": experiment("x", metrics=metrics)}


def assert_cases(counts):
    users = list(EVENTS)
    for position, (where, expected) in enumerate(CASES):
        rows = counts.on(Axis.TOTALS, position)
        assert {users[epoch] for epoch in rows["key"]} == set(expected.split()), where
        assert set(rows["total"]) <= {1}


def test_each_condition_passes_the_events_that_meet_it(new_engine):
    engine = new_engine(catalog())
    load(engine, catalog(), facts())
    (counts,) = engine.sums(engine.count(NOW)).values()
    assert_cases(counts)
    assert engine.tallies["matched"] == len(EVENTS)


@pytest.mark.parametrize(
    ("metric", "field"),
    [
        ({"type": "ratio"}, "metrics[0].per"),
        ({"per": "view"}, "metrics[0].per"),
        ({"type": "ratio", "per": "m"}, "metrics[0].per"),
        ({"after": "7d"}, "metrics[0].after"),
        ({"after": "2h", "window": "90m"}, "metrics[0].after"),
        ({"cap": 5}, "metrics[0].cap"),
        ({"type": "value", "cap": 0}, "metrics[0].cap"),
        ({"type": "count", "currency": "USD"}, "metrics[0].currency"),
        ({"type": "value", "currency": "$"}, "metrics[0].currency"),
        ({"tolerance": 5}, "metrics[0].tolerance"),
        ({"where": {"os": []}}, "metrics[0].where.os"),
        ({"where": {"os": {}}}, "metrics[0].where.os"),
        ({"where": {"os": {"like": "i%"}}}, "metrics[0].where.os.like"),
        ({"where": {"age": {"gt": 5, "lt": 5}}}, "metrics[0].where.age"),
        ({"where": {"app": {"version": "~4"}}}, "metrics[0].where.app.version"),
        ({"where": {"value": ["gold"]}}, "metrics[0].where.value"),
        ({"where": {"value": {"starts_with": "1"}}}, "metrics[0].where.value.starts_with"),
    ],
)
def test_a_metric_that_can_mean_nothing_is_refused_by_field(metric, field):
    with pytest.raises(Invalid) as refusal:
        parse(Definition, {"variants": [{"key": "a"}, {"key": "b"}], "metrics": [{"key": "m", **metric}]})
    assert refusal.value.detail.startswith(field)
