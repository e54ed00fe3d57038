import base64
import json
from datetime import UTC, datetime, timedelta

import pytest

from allocator.web.api.segment import STRANGERS_BYTES
from tests.harness.api import ok
from tests.harness.doors import EVENTS_TOKEN, guarded_node
from tests.harness.waiting import eventually


@pytest.fixture
def key(node, event):
    key = node.create(metrics=[{"key": "spent", "event": event, "type": "value"}])
    node.assign(key, "u1")
    return key


def spent(node, key):
    node.settle()
    return node.total(key, "total")


def at(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def test_rejections_keep_their_places_among_other_calls(node, key, event):
    good = {"type": "track", "userId": "u1", "event": event, "properties": {"revenue": 3}}
    batch = [
        {"type": "identify"},
        good,
        {"type": "page"},
        {**good, "userId": None},
        7,
        {**good, "event": "unused"},
    ]
    receipt = ok(node.anonymous.post("/v1/batch", json={"batch": batch}))
    assert [rejection["index"] for rejection in receipt.pop("rejected")] == [3, 4]
    assert receipt == {"success": True, "accepted": 1, "ignored": {"unused": 1}, "skipped": 2}
    assert spent(node, key) == 3


def test_a_rejected_call_is_still_200_so_that_it_is_not_sent_again(node, event):
    receipt = ok(node.anonymous.post("/v1/track", json={"event": event, "userId": "undefined"}))
    assert "placeholder" in receipt["rejected"][0]["detail"]


@pytest.mark.parametrize(
    ("fields", "total"),
    [
        ({"properties": {"revenue": 5, "value": 9}}, 5),
        ({"properties": {"revenue": 0, "value": 9}}, 0),
        ({"properties": {"revenue": "-19.5"}}, -19.5),
        ({"properties": {"revenue": "$50.00"}}, 50),
        ({"properties": {"revenue": " -$1,299.50"}}, -1299.5),
        ({"properties": {"revenue": "", "value": "7"}}, 7),
        ({"properties": {"value": 2}, "userId": "", "anonymousId": "u1", "messageId": ""}, 2),
    ],
)
def test_fields_are_read_as_segment_means_them(node, key, event, fields, total):
    assert (
        ok(node.anonymous.post("/v1/track", json={"userId": "u1", "event": event, **fields}))["accepted"] == 1
    )
    assert spent(node, key) == total


@pytest.mark.parametrize(
    "fields",
    [
        {"properties": {"revenue": "1.299,50"}},
        {"properties": {"revenue": "12,50"}},
        {"properties": {"value": "gold"}},
        {"properties": {"value": True, "revenue": {"amount": 5}}},
        {"properties": {"total": 40}},
        {"properties": None, "value": 8, "user_id": "other"},
    ],
)
def test_a_call_with_no_amount_is_still_a_conversion(node, event, fields):
    key = node.create(
        metrics=[{"key": "bought", "event": event}, {"key": "spent", "event": event, "type": "value"}]
    )
    node.assign(key, "u1")
    ok(node.anonymous.post("/v1/track", json={"userId": "u1", "event": event, **fields}))
    eventually(lambda: node.total(key, "conversions") == 1)
    assert not any(node.counts(key, "total", metric=1).values())


def test_a_completed_order_with_no_revenue_is_worth_its_total(node):
    key = node.create(metrics=[{"key": "spent", "event": "Order Completed", "type": "value"}])
    node.assign(key, "u1")
    orders = [{"total": 1}, {"total": "$10.00", "value": "gold"}, {"total": 999, "revenue": 100}]
    batch = [{"userId": "u1", "event": "Order Completed", "properties": order} for order in orders]
    assert ok(node.anonymous.post("/v1/batch", json={"batch": batch}))["accepted"] == 3
    assert spent(node, key) == 111


def test_a_per_request_draw_is_named_in_the_properties(node, event):
    key = node.create(unit="request", metrics=[{"key": "bought", "event": event}])
    properties = {"assignment_id": node.assign(key, "u1")["assignment_id"]}
    ok(node.anonymous.post("/v1/track", json={"userId": "u1", "event": event, "properties": properties}))
    eventually(lambda: node.total(key, "conversions") == 1)


@pytest.mark.parametrize("hours", [-3, 3])
def test_a_wrong_clock_is_corrected_by_sent_at(node, key, event, hours):
    def call(value, time, **more):
        return {"userId": "u1", "event": event, "properties": {"value": value}, "timestamp": time, **more}

    batch = [
        call(1, at(hours=hours)),
        call(10, at(hours=hours, minutes=-30)),  # before the enrolment, by any clock
        call(100, at(), receivedAt=at()),
    ]
    assert (
        ok(node.anonymous.post("/v1/batch", json={"batch": batch, "sentAt": at(hours=hours)}))["accepted"]
        == 3
    )
    assert spent(node, key) == 101


def test_a_time_after_sent_at_is_left_alone(node, key, event):
    call = {
        "userId": "u1",
        "event": event,
        "properties": {"value": 4},
        "timestamp": at(),
        "sentAt": at(days=-400),
    }
    ok(node.anonymous.post("/v1/track", json=call))
    assert spent(node, key) == 4


@pytest.mark.parametrize("body", ["{", "[]", "{}", '{"batch": {}}'])
def test_a_malformed_batch_is_400(node, body):
    response = node.anonymous.post("/v1/batch", content=body)
    assert (response.status_code, set(response.json())) == (400, {"error", "detail"})


def test_the_write_key_may_be_in_a_header_or_in_a_small_body(tmp_path):
    with guarded_node(tmp_path) as node:

        def status(header=None, padding=0, **fields):
            body = json.dumps({"batch": [], **fields}) + " " * padding
            headers = {"Authorization": header} if header else {}
            return node.anonymous.post("/v1/batch", content=body, headers=headers).status_code

        basic = "Basic " + base64.b64encode(f"{EVENTS_TOKEN}:".encode()).decode()
        assert status(basic) == status(f"Bearer {EVENTS_TOKEN}") == status(writeKey=EVENTS_TOKEN) == 200
        assert status() == status("Basic a") == status(writeKey=[1]) == status(writeKey="\ud800") == 401
        assert status(basic, STRANGERS_BYTES) == 200
        assert status(None, STRANGERS_BYTES, writeKey=EVENTS_TOKEN) == 413
