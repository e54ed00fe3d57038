import contextlib
import json
import threading
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.web.api.asks import from_query
from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.harness.wire import Wire, get, post

TOKEN = "Authorization: Bearer app-secret\r\n"
# The lane leaves any request with this header to FastAPI, which makes nothing of it.
BY_FASTAPI = "Content-Encoding: identity\r\n"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Serve(
        tmp_path_factory.mktemp("lane"), workers=1, assign_token="app-secret", keep_alive="3s"
    ) as serve:
        serve.create("split", targeting={"plan": ["pro", 1]}, overrides={"qa": "b"}, holdout=20)
        serve.create("plain")
        serve.create("bandit", strategy="bandit")
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


def assign(user, key="plain", headers=TOKEN, **options):
    return get(f"/assign?experiment={key}&user_id={user}", headers, **options)


def by_lane(headers):
    return headers["connection"] == "keep-alive"


texts = st.sampled_from(["plain", "split", "qa", "pro", "true", "1", "null", " ", "a+b"]) | st.text(
    max_size=6
)
escapes = texts.map(quote) | st.text('ab%+=&#;/?.:@~2F\\"<', max_size=6)
names = st.sampled_from(["experiment", "user_id", "user%5Fid", "peek", "attr.plan", "x", ""])
usual = st.builds("experiment={}&user_id={}".format, st.sampled_from(["plain", "split", "bandit"]), escapes)
queries = st.builds(
    lambda first, more: "&".join([*first, *map("=".join, more)]),
    st.lists(usual, max_size=1) | st.lists(usual, min_size=1, max_size=1),
    st.lists(st.tuples(names, escapes), max_size=2),
)
values = texts | st.integers() | st.booleans() | st.none() | st.floats()
bodies = st.one_of(
    st.fixed_dictionaries(
        {"experiment": st.sampled_from(["plain", "split", "bandit", 1]), "user_id": values},
        optional={"attributes": st.dictionaries(st.just("plan"), values) | values, "peek": values},
    ),
    st.fixed_dictionaries(
        {"context": st.fixed_dictionaries({"targetingKey": values}, optional={"plan": values})}
    ),
    st.binary(max_size=8),
)
paths = st.sampled_from(
    ["/assign", "/assign?peek=true", "/assign/", "/assignx", "/ofrep/v1/evaluate/flags/split",
     "/ofrep/v1/evaluate/flags/plain?x=1", "/ofrep/v1/evaluate/flags/pl%61in", "/ofrep/v1/evaluate/flags/no"]
)  # fmt: skip
extras = st.sampled_from(
    [TOKEN] * 8
    + ["", TOKEN.lower(), TOKEN * 2, "Authorization: Bearer wrong\r\n" + TOKEN, TOKEN + "Origin: https://shop.test\r\n",
       TOKEN + "Sec-Fetch-Site: cross-site\r\n", "Authorization: Bearer admin-secret \r\n"]
)  # fmt: skip


def test_the_lane_and_the_routes_agree(node):
    lanes = []

    def seen(first, request):
        with Wire(node) as wire:
            # The lane does not parse again the headers that it has just passed.
            wire.send(first).read()
            status, headers, body = wire.send(request).read()
        assert status < 500
        lanes.append(by_lane(headers))
        for part in (body, body.get("metadata", {})):
            part["assignment_id"] = bool(part.get("assignment_id"))
        kept = {
            name: value
            for name, value in headers.items()
            if name not in ("date", "connection", "content-length")
        }
        return status, kept, body

    @settings(derandomize=True, max_examples=1_000, database=None, deadline=None)
    @given(st.tuples(queries) | st.tuples(paths, bodies), extras, st.none() | extras)
    def agree(parts, extra, earlier):
        def build(headers):
            return get(f"/assign?{parts[0]}", headers) if len(parts) == 1 else post(*parts, headers)

        first = assign("first", headers=extra if earlier is None else earlier)
        assert seen(first, build(extra)) == seen(first, build(extra + BY_FASTAPI))
        assert not lanes[-1]

    agree()
    assert sum(lanes) > 100


@settings(derandomize=True, database=None)
@given(st.lists(st.tuples(st.text("ab.-", min_size=1, max_size=2), st.text("ab.", max_size=2)), max_size=3))
def test_the_usual_query_is_read_as_any_other(attributes):
    query = "experiment=e&user_id=a@b.c" + "".join(f"&attr.{name}={value}" for name, value in attributes)
    assert (
        from_query(query.encode())
        == from_query(f"{query}&other=1".encode())
        == ("e", "a@b.c", dict(attributes), False)
    )


def test_pipelined_answers_keep_their_order(node):
    users = ids(300)
    requests = [assign(user, ("bandit", "plain", "nothing")[at % 3]) for at, user in enumerate(users)]
    with Wire(node) as wire:
        wire.send(b"".join(requests))
        answers = [wire.read()[2].get("user_id") for _ in users]
        assert answers == [None if at % 3 == 2 else user for at, user in enumerate(users)]
        assert by_lane(wire.send(assign("again")).read()[1])


def test_a_body_that_looks_like_the_last_request_is_only_a_body(node):
    request = assign("inside")
    head = post("/events", request).removesuffix(request)
    with Wire(node) as wire:
        assert wire.send(request).read()[0] == 200
        wire.send(head)
        node.assign("plain", "meanwhile")
        assert wire.send(request).read()[0] == 422
        assert wire.send(assign("next")).read()[2]["user_id"] == "next"


def test_a_request_may_come_a_byte_at_a_time(node):
    with Wire(node) as wire:
        wire.socket.setsockopt(6, 1, 1)  # TCP_NODELAY
        for byte in post("/assign", {"experiment": "plain", "user_id": "slow"}, TOKEN):
            wire.send(bytes([byte]))
        _, headers, answer = wire.read()
    assert (answer["user_id"], by_lane(headers)) == ("slow", True)


@pytest.mark.parametrize(
    "request_", [assign("u", version="1.0"), assign("u", headers=TOKEN + "Connection: close\r\n")]
)
def test_a_connection_that_is_not_to_be_kept_is_closed(node, request_):
    with Wire(node) as wire:
        status, headers, _ = wire.send(request_).read()
        assert (status, headers["connection"], wire.is_closed()) == (200, "close", True)


def test_idle_connections_are_closed(node):
    with Wire(node) as silent, Wire(node) as used:
        assert used.send(assign("u")).read()[0] == 200
        assert silent.is_closed()
        assert used.is_closed()


def test_an_offer_of_http2_is_declined_and_the_body_still_read(node):
    offer = TOKEN + "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with Wire(node) as wire:
        for user in ids(2):
            assert (
                wire.send(post("/assign", {"experiment": "plain", "user_id": user}, offer)).read()[2][
                    "user_id"
                ]
                == user
            )


def test_a_client_that_never_reads_is_not_buffered_for(node):
    key = node.create(variants=[{"key": key, "payload": "x" * 60_000} for key in "ab"])
    (worker,), sent = node.children("worker"), 0
    before = worker.memory_info().rss
    with Wire(node) as wire, contextlib.suppress(OSError):
        wire.socket.settimeout(2)
        for sent in range(20_000):
            wire.send(assign(sent, key))
    assert sent > 500
    assert worker.memory_info().rss - before < 30e6
    assert node.assign("plain", "u")["enrolled"]


def test_every_answer_given_up_to_a_shutdown_is_whole_and_logged(tmp_path):
    with Serve(tmp_path) as node:
        key, told, broken = node.create(strategy="bandit"), [], []

        def ask(name):
            with Wire(node) as wire, contextlib.suppress(ConnectionError, IndexError):
                for user in (f"{name}{number}" for number in range(10**6)):
                    try:
                        told.append(wire.send(assign(user, key)).read()[2]["assignment_id"])
                    except json.JSONDecodeError as error:
                        broken.append(error)

        threads = [threading.Thread(target=ask, args=(name,)) for name in "abcdefgh"]
        for thread in threads:
            thread.start()
        eventually(lambda: len(told) > 500)
        assert node.stop() == 0
        for thread in threads:
            thread.join()
        node.start()
        assert not broken
        eventually(lambda: sorted(row["assignment_id"] for row in node.log(key)) == sorted(told))
