"""Many large bodies at once, against a back office that has the memory to parse only a few of them."""

import gzip
import json
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.harness.api import ok, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.harness.wire import Wire, post

SENDERS, ITEMS, HEADROOM = 16, 4_000, 450 << 20
# Few events to check and count. Yet with the emoji, Python takes four bytes for each of a body's 12 million.
BALLAST = {"note": "n" * 3_000 + "🙂"}
EVENTS = [{"user_id": "u", "event": "sale", "value": 1, **BALLAST}] * ITEMS
CALLS = [{"userId": "u", "event": "sale", "properties": {"value": 1}, **BALLAST}] * ITEMS
ASKS = [{"experiment": "shop", "user_id": "u", **BALLAST}] * ITEMS


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("backfills"), workers=1) as serve:
        serve.create("shop", metrics=[{"key": "sale", "type": "value"}])
        serve.assign("shop", "u")
        (backoffice,) = serve.children("backoffice")
        if sys.platform == "linux":
            cap = backoffice.memory_info().data + HEADROOM
            backoffice.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


def sent_at_once(node, path, text):
    """Half as gzip, a quarter plain and a quarter in chunks."""
    body = text.encode()
    packed = gzip.compress(body, 1)

    def send(sender):
        if sender % 2:
            return ok(node.http.post(path, content=packed, headers={"Content-Encoding": "gzip"}))
        return ok(node.http.post(path, content=body if sender % 4 else iter([body])))

    with ThreadPoolExecutor(SENDERS) as pool:
        return list(pool.map(send, range(SENDERS)))


@pytest.mark.parametrize("form", ["array", "lines", "segment"])
def test_every_senders_events_are_counted(node, form):
    if form == "segment":
        path, text = "/v1/batch", json.dumps({"batch": CALLS})
    else:
        path, text = "/events", json.dumps(EVENTS) if form == "array" else "\n".join(map(json.dumps, EVENTS))
    node.settle()
    before = node.total("shop", "total")
    assert [receipt["accepted"] for receipt in sent_at_once(node, path, text)] == [ITEMS] * SENDERS
    eventually(lambda: node.total("shop", "total") == before + ITEMS * SENDERS)


def test_every_senders_batch_is_answered(node):
    batches = sent_at_once(node, "/assign/batch", json.dumps(ASKS))
    assert [sum(answer["enrolled"] for answer in batch) for batch in batches] == [ITEMS] * SENDERS


def test_senders_that_stall_hold_up_nobody(node):
    body = json.dumps(EVENTS).encode()
    request = post("/events", body)
    with ExitStack() as stack:
        stalled = [stack.enter_context(Wire(node)).send(request[:-1]) for _ in range(12)]
        assert ok(node.http.post("/events", content=body))["accepted"] == ITEMS
        assert node.do(node.create(), "pause")["state"] == "paused"
        assert stalled[-1].send(request[-1:]).read()[2]["accepted"] == ITEMS


def test_a_reader_that_stalls_holds_up_nobody(node):
    key = node.create(variants=[variant | {"payload": "p" * 10_000} for variant in variants("a", "b")])
    padding = b" " * (9 << 20)
    with Wire(node) as stalled:
        asks = json.dumps([{"experiment": key, "user_id": "u"}] * 5_000).encode()
        assert stalled.send(post("/assign/batch", asks + padding)).read()[0] == 200
        assert ok(node.http.post("/assign/batch", content=b"[]" + padding, timeout=30)) == []
