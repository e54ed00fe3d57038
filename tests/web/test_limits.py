"""Input past each limit, against processes that may not take much more memory than they have at rest."""

import contextlib
import gzip
import resource
import sys

import pytest

from allocator.core import limits
from tests.harness.api import ok, variants
from tests.harness.serve import Serve
from tests.harness.wire import Wire, get, post

ADMIN = "Authorization: Bearer admin-secret\r\n"
HEADROOM = 400 << 20


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("limits"), workers=1) as serve:
        serve.create("exp")
        processes = serve.children("worker") + serve.children("backoffice")
        for process in processes if sys.platform == "linux" else ():
            cap = process.memory_info().data + HEADROOM
            process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield serve
        assert all(process.is_running() for process in processes)
        assert serve.assign("exp", "u")["enrolled"]
        assert "Traceback" not in serve.output(), serve.output()


def refusal(node, request):
    with Wire(node) as wire:
        with contextlib.suppress(ConnectionError):
            wire.send(request)
        status, _, body = wire.read()
    return status, body["detail"]


DOORS = ["/assign", "/assign/batch", "/events", "/v1/batch", "/admin/experiments/exp/pause"]


@pytest.mark.parametrize("path", DOORS)
def test_a_declared_size_is_refused_before_the_body_comes(node, path):
    status, detail = refusal(
        node, f"POST {path} HTTP/1.1\r\nHost: t\r\n{ADMIN}Content-Length: {10**10}\r\n\r\n"
    )
    assert (status, "limit" in detail) == (413, True)


@pytest.mark.parametrize("path", DOORS)
def test_an_endless_body_is_cut_off(node, path):
    chunk = b"10000\r\n%s\r\n" % (b" " * 0x10000)
    head = f"POST {path} HTTP/1.1\r\nHost: t\r\n{ADMIN}Transfer-Encoding: chunked\r\n\r\n".encode()
    assert refusal(node, head + chunk * 300)[0] == 413


@pytest.mark.parametrize("path", DOORS)
def test_size_counts_after_gzip(node, path):
    status, detail = refusal(
        node, post(path, gzip.compress(b" " * 10**7) * 20, ADMIN + "Content-Encoding: gzip\r\n")
    )
    assert (status, "gzip" in detail) == (413, True)


@pytest.mark.parametrize("path", DOORS)
def test_nesting_is_limited(node, path):
    status, detail = refusal(node, post(path, b"[" * 10_000 + b"]" * 10_000, ADMIN))
    assert status in (400, 422)
    assert "nested" in detail


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/events", b"[%s{}]" % (b"{}," * 5_000_000)),
        ("/events", b"[%s1]" % (b"1," * limits.EVENTS)),
        ("/events", b"{}\n" + b"1\n" * 8_000_000),
        ("/assign/batch", b"[%s{}]" % (b"{}," * limits.BATCH)),
        ("/assign/batch", b"[%s1.5]" % (b"1.5," * 4_000_000)),
    ],
    ids=["containers", "events", "lines", "batch", "numbers"],
)
def test_too_many_items_are_refused(node, path, body):
    assert refusal(node, post(path, body))[0] == 413


@pytest.mark.parametrize(
    "request_",
    [
        get("/assign?experiment=exp&user_id=u", f"Cookie: {'x' * limits.HEAD_BYTES}\r\n"),
        get("/assign?experiment=exp&user_id=u", "A: b\r\n" * 300),
        get(f"/assign?experiment=exp&user_id=u&x={'x' * 100_000}"),
        b"GET /healthz HTTP/1.1\r\nEndless: " + b"x" * 5_000_000,
        b"POST /assign HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n" + b"A: b\r\n" * 1_000_000,
    ],
    ids=["size", "count", "url", "endless", "trailers"],
)
def test_heads_are_limited(node, request_):
    assert refusal(node, request_)[0] == 431


def test_a_pipeline_is_answered_up_to_its_limit(node):
    statuses = []
    with Wire(node) as wire:
        wire.send(get("/healthz") * 5 * limits.PIPELINE)
        while 429 not in statuses:
            statuses.append(wire.read()[0])
        assert wire.is_closed()
    assert set(statuses[:-1]) == {200}
    assert len(statuses) > limits.PIPELINE


@pytest.mark.parametrize(
    "garbage", [b"\x16\x03\x01\x02\x00", b"GET /assign HTTP/1.1\r\nContent-Length: x\r\n\r\n"]
)
def test_what_is_not_http_is_refused_after_what_was(node, garbage):
    with Wire(node) as wire:
        wire.send(get("/assign?experiment=exp&user_id=u") + garbage)
        assert [wire.read()[0], wire.read()[0], wire.is_closed()] == [200, 400, True]


def test_a_head_that_never_ends_is_timed_out(node):
    assert refusal(node, b"GET /assign?experiment=exp HTTP/1.1\r\nHost")[0] == 408


def test_variants_and_payloads_are_limited(node):
    def put(**definition):
        return node.http.put("/admin/experiments/big", json=definition)

    nested = 1
    for _ in range(limits.PAYLOAD_DEPTH):
        nested = [nested]
    for definition, named in (
        (variants(*map(str, range(limits.VARIANTS + 1))), "variants"),
        ([{"key": "a", "payload": "x" * limits.PAYLOAD_BYTES}, {"key": "b"}], "variants[0].payload"),
        ([{"key": "a"}, {"key": "b", "payload": [nested]}], "variants[1].payload"),
    ):
        response = put(variants=definition)
        assert (response.status_code, named in response.json()["detail"]) == (422, True)
    ok(put(variants=[{"key": "a", "payload": nested}, *variants(*map(str, range(limits.VARIANTS - 1)))]))
