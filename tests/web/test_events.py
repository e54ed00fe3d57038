import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import httpx
import pytest

from allocator.core.errors import Invalid
from allocator.core.events import instant
from tests.harness.api import ids, ok
from tests.harness.waiting import eventually


@pytest.fixture
def key(node, event):
    """`u0` to `u9` are enrolled, in a conversion metric and a value metric on `event`."""
    key = node.create(
        metrics=[{"key": "bought", "event": event}, {"key": "spent", "event": event, "type": "value"}]
    )
    node.assign_all(key, ids(10))
    return key


def comes_to(node, key, conversions, spent):
    """Events are counted in the order that they came, so the last one sent must be one that counts."""
    eventually(lambda: (node.total(key, "conversions"), node.total(key, "total", 1)) == (conversions, spent))


def test_every_form_of_body_counts_alike(node, key, event):
    def one(user):
        return json.dumps({"user_id": user, "event": event, "value": 1, "other": {"x": []}}).encode()

    bodies = [
        one("u0"),
        b"[%s]" % one("u1"),
        b"\xef\xbb\xbf%s\r\n\r\n%s\r\n" % (one("u2"), one("u3")),
        json.dumps(json.loads(one("u4")), indent=2).encode(),
    ]
    accepted = [ok(node.http.post("/events", content=body))["accepted"] for body in bodies]
    packed = gzip.compress(one("u5") + b"\n") + gzip.compress(one("u6"))
    accepted.append(
        ok(node.http.post("/events", content=packed, headers={"Content-Encoding": "gzip"}))["accepted"]
    )
    accepted.append(ok(node.http.post("/events", content=iter([one("u7")[:9], one("u7")[9:]])))["accepted"])
    assert accepted == [1, 1, 2, 1, 2, 1]
    comes_to(node, key, 8, 8)


BAD = {
    '"user_id": "u1", "value": 1e999': "value",
    '"user_id": "u1", "value": 1e300': "value",
    '"user_id": "u1", "value": NaN': "value",
    f'"user_id": "u1", "value": {"9" * 5_000}': "value",
    '"user_id": "u1", "value": "9.5"': "value",
    '"user_id": "u1", "value": true': "value",
    '"user_id": "u1", "timestamp": "2026-01-01T00:00:00"': "offset",
    '"user_id": "u1", "timestamp": "yesterday"': "timestamp",
    '"user_id": "u1", "timestamp": 1e999': "timestamp",
    f'"user_id": "u1", "timestamp": {int(time.time()) + 365 * 86_400}': "ahead",
    '"user_id": "u1", "event_id": 1.5': "event_id",
    '"user_id": "\\ud800"': "user_id",
    '"user_id": "undefined"': "user_id",
    '"userId": "u1"': "user_id",
    '"assignment_id": "made-up"': "assignment_id",
    '"user_id": "u1", "event": 5': "event",
    '"user_id": "u1", "event": "\\ud800"': "event",
}


@pytest.mark.parametrize("form", ["[%s]", "%s"], ids=["array", "ndjson"])
def test_a_bad_event_is_named_and_never_fails_its_batch(node, key, event, form):
    lines = [f'{{"event": "{event}", {fields}}}' for fields in BAD]
    lines += [
        "7",
        '{"user_id": "u1", "event": "purchse"}',
        f'{{"user_id": "u2", "event": "{event}", "value": 3}}',
    ]
    receipt = ok(node.http.post("/events", content=form % (",\n" if "[" in form else "\n").join(lines)))
    assert (receipt["accepted"], receipt["ignored"]) == (1, {"purchse": 1})
    assert [one["index"] for one in receipt["rejected"]] == list(range(len(BAD) + 1))
    for rejection, named in zip(receipt["rejected"], [*BAD.values(), "object"], strict=True):
        assert named in rejection["detail"]
    comes_to(node, key, 1, 3)


def test_a_broken_line_or_byte_spoils_only_its_own_event(node, key, event):
    good = json.dumps({"user_id": "u1", "event": event, "value": 2}).encode()
    receipt = ok(
        node.http.post("/events", content=b'{"user_id": \n%s\n%s' % (good.replace(b"u1", b"\xff"), good))
    )
    assert [one["index"] for one in receipt["rejected"]] == [0, 1]
    comes_to(node, key, 1, 2)


@pytest.mark.parametrize("body", [b"", b"[{", b"user=u1", b'{"event": "x"}', b"[1, 2]", b"\x1f\x8b\x08"])
def test_a_body_with_no_good_event_is_refused(node, body):
    response = node.http.post("/events", content=body)
    assert response.status_code == 422
    assert response.json().keys() >= {"error", "detail"}


def test_empty_ids_beside_a_real_one_are_passed_over(node, key, event):
    node.send([{"user_id": "u1", "anonymous_id": "", "event_id": "", "event": event, "value": 1}] * 2)
    node.send({"user_id": "", "anonymous_id": "u2", "assignment_id": "", "event": event, "value": 1})
    comes_to(node, key, 2, 3)


def test_one_instant_has_many_spellings():
    spellings = [
        1767225600,
        1767225600000,
        1767225600.0,
        "1767225600",
        "2026-01-01T08:00:00+08:00",
        "2026-01-01 00:00:00Z",
    ]
    assert {instant(spelling) for spelling in spellings} == {1767225600000}
    with pytest.raises(Invalid, match="offset"):
        instant("2026-01-01")


def test_an_event_id_counts_once_for_each_user(node, key, event):
    order = {"user_id": "u1", "event": event, "value": 10, "event_id": 1}
    node.send([order, order | {"event_id": "1"}])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: ok(httpx.post(f"{node.url}/events", json=order, verify=False)), range(8)))
    node.send([order | {"user_id": "u2"}, order | {"event_id": 2, "value": 1}])
    comes_to(node, key, 2, 21)


def test_a_user_converts_once_in_each_metric_in_any_order(node, event):
    key = node.create(
        metrics=[{"key": "click", "event": f"{event}-click"}, {"key": "bought", "event": event}]
    )
    orders = list(permutations([f"{event}-click", event, event]))
    node.assign_all(key, ids(len(orders)))
    node.send([{"user_id": f"u{at}", "event": name} for at, order in enumerate(orders) for name in order])
    eventually(lambda: [node.total(key, "conversions", metric) for metric in (0, 1)] == [6, 6])


def test_a_refund_lowers_the_value_and_converts_nobody(node, key, event):
    values = {"u1": [0.3, -0.1, -0.2], "u2": [-4], "u3": [10]}
    node.send(
        [{"user_id": user, "event": event, "value": one} for user, some in values.items() for one in some]
    )
    comes_to(node, key, 2, pytest.approx(6))
    assert node.total(key, "conversions", 1) == 2


def test_an_event_counts_only_from_enrolment_and_may_come_before_it(node, key, event):
    now = time.time()
    node.send([{"user_id": "u1", "event": event, "value": 1, "timestamp": now - 60}])
    node.send([{"user_id": "late", "event": event, "value": 2, "timestamp": now + 20}])
    node.send([{"user_id": "u2", "event": event, "value": 4}])
    comes_to(node, key, 1, 4)
    node.assign(key, "late")
    comes_to(node, key, 2, 6)


def test_an_event_sent_the_instant_after_its_assignment_counts(node, key, event):
    for user in ids(40, "new"):
        node.assign(key, user)
        ok(httpx.post(f"{node.url}/events", json={"user_id": user, "event": event, "value": 1}, verify=False))
    comes_to(node, key, 40, 40)


def test_the_window_runs_from_the_first_assignment(node, event):
    key = node.create(metrics=[{"key": "m", "event": event, "window": "1s"}])
    node.assign_all(key, ["missed", "just"])
    first = instant(eventually(lambda: node.log(key) or False)[0]["timestamp"])
    eventually(lambda: time.time() * 1000 > first + 500)
    node.assign(key, "missed")
    node.send(
        [
            {"user_id": user, "event": event, "timestamp": first + delay}
            for user, delay in (("missed", 1001), ("just", 1000))
        ]
    )
    eventually(lambda: node.total(key, "conversions") == 1)
    assert {row["user_id"]: row["m"] for row in node.export(key)} == {"missed": "0", "just": "1"}


def test_each_experiment_credits_the_id_that_it_enrolled(node, event):
    metrics = [{"key": "m", "event": event, "type": "value"}]
    enrolled = {"anonymous": ["cookie"], "known": ["person"], "both": ["cookie", "person"]}
    keys = {name: node.create(metrics=metrics) for name in enrolled}
    for name, users in enrolled.items():
        node.assign_all(keys[name], users)
    node.send({"user_id": "person", "anonymous_id": "cookie", "event": event, "value": 5})

    def credited():
        return {
            name: [row["user_id"] for row in node.export(key) if row["m"] == "5"]
            for name, key in keys.items()
        }

    eventually(lambda: credited() == {"anonymous": ["cookie"], "known": ["person"], "both": ["person"]})


def test_a_retry_does_not_count_again_under_an_id_enrolled_since(node, key, event):
    order = {"user_id": "person", "anonymous_id": "u1", "event": event, "value": 10, "event_id": "o1"}
    node.send(order)
    comes_to(node, key, 1, 10)
    node.assign(key, "person")
    node.send([order, {"user_id": "u2", "event": event, "value": 1}])
    comes_to(node, key, 2, 11)


def test_a_retry_does_not_count_again_in_a_later_period(node, event):
    key = node.create(reshuffle_every="3s", metrics=[{"key": "m", "event": event, "type": "value"}])
    order = {"user_id": "u1", "event": event, "value": 10, "event_id": "o1"}

    def sent(*events):
        node.assign(key, "u1")
        node.send(list(events))
        return node.total(key, "total")

    eventually(lambda: sent(order) > 0)
    periods = node.total(key)
    eventually(lambda: sent(order) > 0 and node.total(key) > periods)
    sent(order, order | {"event_id": "o2", "value": 1})
    eventually(lambda: sent(order | {"event_id": "o2", "value": 1}) == 11)


def test_an_event_for_an_answer_that_was_no_draw_is_accepted(node, event):
    key = node.create(unit="request", traffic=50, metrics=[{"key": "m", "event": event}])
    answers = node.assign_all(key, ids(40)).values()
    assert (
        node.send([{"assignment_id": one["assignment_id"], "event": event} for one in answers])["accepted"]
        == 40
    )
    eventually(lambda: node.total(key, "conversions") == sum(one["enrolled"] for one in answers) < 40)


def test_a_first_line_that_is_an_array_spoils_only_itself(node, key, event):
    receipt = ok(node.http.post("/events", content=f'[1]\n{{"user_id": "u1", "event": "{event}"}}'))
    assert (receipt["accepted"], receipt["rejected"][0]["index"]) == (1, 0)


def test_an_assignment_id_stands_for_its_user(node, key, event):
    node.send({"assignment_id": node.assign(key, "u1")["assignment_id"], "event": event, "value": 7})
    comes_to(node, key, 1, 7)


def test_a_ten_megabyte_batch_is_counted_whole(node, event):
    key = node.create(metrics=[{"key": "m", "event": event, "type": "value"}])
    node.assign_all(key, ids(1_000))
    note = "n" * 150
    body = json.dumps(
        [{"user_id": f"u{at % 1_000}", "event": event, "value": 1, "note": note} for at in range(45_000)]
    )
    assert len(body) > 10 << 20
    assert ok(node.http.post("/events", content=body))["accepted"] == 45_000
    eventually(lambda: node.total(key, "total") == 45_000)
