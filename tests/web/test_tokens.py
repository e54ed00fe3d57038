import base64
import signal

import pytest

from allocator.core.errors import Invalid
from allocator.service.settings import Settings
from allocator.service.tokens import Tokens
from tests.harness.api import ok
from tests.harness.doors import ASSIGN_TOKEN, EVENTS_TOKEN, bearer, guarded_node, operations

TOKENS = {"admin": "admin-secret", "assign": ASSIGN_TOKEN, "events": EVENTS_TOKEN}
# Written out, not read from the schema, so that a call which forgets its token fails.
DOORS = {"admin": "admin", "assign": "assign", "ofrep": "assign", "events": "events", "v1": "events"}
PUBLIC = ("/healthz", "/readyz", "/metrics")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with guarded_node(tmp_path_factory.mktemp("tokens")) as serve:
        yield serve


@pytest.fixture(scope="module")
def calls(guarded):
    """Each call's role, and a function that makes it with its own example."""
    guarded.create("checkout")

    def maker(method, path, operation):
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
        key = "absent" if path.startswith("/admin") else "checkout"
        query = "?experiment=checkout&user_id=u1" if path == "/assign" else ""
        url = path.format(key=key, node="absent") + query
        return lambda headers: guarded.anonymous.request(method, url, json=body, headers=headers)

    found = operations(ok(guarded.anonymous.get("/openapi.json")))
    assert {path for _, path, operation in found if "security" not in operation} == set(PUBLIC)
    return [(DOORS[one[1].split("/")[1]], maker(*one)) for one in found if one[1] not in PUBLIC]


@pytest.mark.parametrize("holder", TOKENS)
def test_a_token_does_its_own_job_and_no_other(calls, holder):
    for role, call in calls:
        response = call(bearer(TOKENS[holder]))
        if holder in ("admin", role):
            assert response.status_code in ((200, 201, 204, 404, 409) if role == "admin" else (200,))
        else:
            assert response.status_code == 403, response.request


def test_no_token_or_a_near_miss_opens_no_door(calls):
    for role, call in calls:
        token = TOKENS[role]
        for headers in (
            {},
            bearer(token[:-1]),
            bearer(token + "x"),
            bearer(token.upper()),
            {"Authorization": token},
        ):
            response = call(headers)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_protocols_own_ways_to_send_a_token_keep_the_roles(guarded):
    for holder, token in TOKENS.items():
        flags = guarded.anonymous.post(
            "/ofrep/v1/evaluate/flags", json={"context": {"targetingKey": "u1"}}, headers={"X-API-Key": token}
        )
        assert flags.status_code == (403 if holder == "events" else 200)
        assert flags.is_success or flags.json()["errorCode"] == "GENERAL"
        by_basic = guarded.anonymous.post("/v1/batch", json={"batch": []}, auth=(token, ""))
        in_body = guarded.anonymous.post("/v1/batch", json={"batch": [], "writeKey": token})
        assert by_basic.status_code == in_body.status_code == (403 if holder == "assign" else 200)


def test_open_doors_leave_the_admin_calls_shut(node):
    assert node.anonymous.post("/events", json=[]).status_code == 200
    assert node.anonymous.get("/admin/experiments").status_code == 401


def test_tokens_rotate_and_none_is_ever_written_down(tmp_path):
    old, new = ({role: f"{role}-{age}-5e3a1c" for role in TOKENS} for age in ("old", "new"))

    def statuses(tokens):
        return [
            node.anonymous.get("/admin/status", headers=bearer(tokens["admin"])).status_code,
            node.anonymous.get(
                "/assign?experiment=kept&user_id=u1", headers=bearer(tokens["assign"])
            ).status_code,
            node.anonymous.post("/v1/batch", json={"batch": []}, auth=(tokens["events"], "")).status_code,
        ]

    with guarded_node(
        tmp_path, **{f"{role}_token": f"{old[role]}, ops: {new[role]}" for role in TOKENS}
    ) as node:
        node.http.headers.update(bearer(new["admin"]))
        node.create("kept")
        assert statuses(old) == statuses(new) == [200] * 3
        assert {entry["by"] for entry in node.history("kept")} == {"ops"}

        node.stop()
        node.settings |= {f"{role}_token": new[role] for role in TOKENS}
        node.start()
        assert (statuses(old), statuses(new)) == ([401] * 3, [200] * 3)

        # Refusals and failures are what a server is likeliest to log.
        answers = []
        for token in new.values():
            answers += [
                node.anonymous.post(f"/nowhere?token={token}", headers=bearer(token)),
                node.anonymous.post("/events", content="{", headers=bearer(token)),
                node.anonymous.post("/v1/track", json={"writeKey": token}),
                node.anonymous.get("/admin/status", headers=bearer(token + "x" * 40_000)),
            ]
        node.children("redis")[0].send_signal(signal.SIGSTOP)
        answers.append(node.http.get("/metrics"))
        node.children("redis")[0].send_signal(signal.SIGCONT)
        node.stop()

    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"allocator is serving" in written
    for token in (*old.values(), *new.values()):
        for form in (token.encode(), base64.b64encode(f"{token}:".encode())):
            assert form not in written + b"".join(answer.content for answer in answers)


@pytest.mark.parametrize("variable", [",", " ", "ops:", "good,ops: "])
def test_an_empty_token_is_refused_at_start_rather_than_opening_a_door(variable):
    with pytest.raises(Invalid, match="ALLOCATOR_ASSIGN_TOKEN holds an empty token"):
        Tokens(Settings(assign_token=variable))
