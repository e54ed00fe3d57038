"""Events' properties and currency, from `/events` and Segment's calls to the archive."""

import json

import pytest

from tests.harness.api import ok
from tests.harness.waiting import eventually
from tests.service.test_kept_events import archived

ODD_PROPERTIES = ["text", 7, [1], {"p": {"a": 1}}, {"p": [[1]]}, {"p": "x" * 20_000}, {"p": [1] * 501}]
ODD_CURRENCIES = [{"code": "USD"}, ["USD"], True, 1.5, "x" * 17, "U\0D", "\ud800"]


def send(node, event, *details):
    """As Python writes JSON, with NaN and lone surrogates."""
    body = json.dumps([{"event": event, "user_id": "u1", **one} for one in details])
    return ok(node.http.post("/events?lenient=true", content=body))


def check_kept(node, event, column, expected):
    query = f"SELECT {column} WHERE event = ? ORDER BY batch, position"
    eventually(lambda: [value for (value,) in archived(node, "events", query, event)] == expected)


def test_only_the_properties_that_a_metric_tests_are_kept_as_lists_of_text(node, event):
    node.create(metrics=[{"key": "m", "event": event, "where": {"p": ["x"], "value": {"gt": 1}}}])
    node.create(start=False, metrics=[{"key": "m", "event": event, "where": {"draft": ["x"]}}])
    node.create(metrics=[{"key": "m", "event": f"{event}-other", "where": {"other": ["x"]}}])
    cases = [
        ({"p": "한", "draft": 2.0, "other": "x", "value": 3, "deep": {"a": 1}}, '{"draft":["2"],"p":["한"]}'),
        ({"p": ["a", 1.5, True, None]}, '{"p":["a","1.5","true"]}'),
        ({"p": ""}, '{"p":[""]}'),
        ({"p": "a\0\ud83d"}, '{"p":["a\ufffd\ufffd"]}'),
        ({"p": None, "draft": []}, None),
        ({"p": float("nan")}, None),
        ({}, None),
        ([], None),
        (None, None),
    ]
    assert send(node, event, *({"properties": given} for given, _ in cases))["accepted"] == len(cases)
    check_kept(node, event, "properties", [kept for _, kept in cases])


def test_user_id_and_currency_are_the_events_own_unless_its_properties_have_them(node, event):
    node.create(metrics=[{"key": "m", "event": event, "where": {"user_id": ["u1"], "currency": ["EUR"]}}])
    send(
        node,
        event,
        {"currency": " eur", "user_id": 7},
        {"currency": "EUR", "properties": {"user_id": "seller", "currency": "gems"}},
        {"user_id": None, "anonymous_id": "cookie"},
        {"properties": "odd, but nothing is needed of it"},
    )
    kept = ['{"currency":["EUR"],"user_id":["7"]}', '{"currency":["gems"],"user_id":["seller"]}']
    check_kept(node, event, "properties", [*kept, None, '{"user_id":["u1"]}'])


def test_a_currency_is_kept_in_capitals_even_if_no_metric_uses_the_event(node, event):
    send(node, event, *({"currency": one} for one in ("USD", " krw ", 840, " ", None, float("nan"))), {})
    check_kept(node, event, "currency", ["USD", "KRW", "840", None, None, None, None])


def test_an_odd_property_is_missing_and_loses_no_other_metric_its_event(node, event):
    key = node.create(metrics=[{"key": "m", "event": event, "type": "count"}])
    node.create(start=False, metrics=[{"key": "m", "event": event, "where": {"p": ["x"]}}])
    node.assign(key, "u1")
    send(node, event, *({"properties": one} for one in ODD_PROPERTIES))
    check_kept(node, event, "properties", [None] * len(ODD_PROPERTIES))
    assert node.total(key, "total") == len(ODD_PROPERTIES)


def test_an_odd_currency_is_another_one(node, event):
    key = node.create(metrics=[{"key": "m", "event": event, "type": "value", "currency": "USD"}])
    node.assign(key, "u1")
    send(node, event, *({"currency": one, "value": 5} for one in [*ODD_CURRENCIES, "USD"]))
    eventually(lambda: node.total(key, "total") == 5)
    assert node.results(key)["metrics"][0]["other_currency_events"] == len(ODD_CURRENCIES)


@pytest.mark.parametrize("unit", ["user", "request"])
def test_the_event_that_a_ratio_divides_by_is_used_and_keeps_no_properties(node, event, unit):
    ratio = {"key": "m", "event": f"{event}-click", "type": "ratio", "per": event, "where": {"p": ["x"]}}
    answer = node.assign(node.create(unit=unit, metrics=[ratio]), "u1")
    receipt = send(node, event, {"assignment_id": answer["assignment_id"], "properties": {"p": "x"}})
    assert receipt == {"accepted": 1, "ignored": {}, "rejected": []}
    check_kept(node, event, "properties", [None])


def test_segments_calls_pass_on_their_properties_and_currency(node, event):
    node.create(metrics=[{"key": "m", "event": event, "where": {"p": ["x"], "currency": ["EUR"]}}])
    properties = {"p": "x", "currency": "eur", "products": [{"sku": 1}]}
    call = {"type": "track", "userId": "u1", "event": event}
    ok(
        node.http.post(
            "/v1/batch", json={"batch": [call | {"properties": properties}, call | {"currency": "X"}]}
        )
    )
    check_kept(node, event, "properties", ['{"currency":["EUR"],"p":["x"]}', None])
    check_kept(node, event, "currency", ["EUR", None])


def test_a_report_counts_by_them(node, event):
    metrics = [
        {"key": "in-app", "event": event, "type": "count", "where": {"platform": ["ios"]}},
        {"key": "dollars", "event": event, "type": "value", "currency": "USD"},
    ]
    key = node.create(metrics=metrics)
    node.assign(key, "u1")
    send(
        node,
        event,
        {"value": 1, "currency": "usd", "properties": {"platform": "ios"}},
        {"value": 10, "currency": "JPY", "properties": {"platform": ["web", "ios"]}},
        {"value": 100, "properties": {"platform": "web"}},
    )
    eventually(lambda: (node.total(key, "total"), node.total(key, "total", metric=1)) == (2, 101))
