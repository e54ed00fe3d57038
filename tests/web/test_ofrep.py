import pytest

from tests.harness.api import ok
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

FLAGS = "/ofrep/v1/evaluate/flags"
USER = {"context": {"targetingKey": "u1"}}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("{", "PARSE_ERROR"),
        ("[]", "INVALID_CONTEXT"),
        ('{"context": 1}', "INVALID_CONTEXT"),
        ('{"context": {"targetingKey": 1.5}}', "INVALID_CONTEXT"),
        ('{"context": {"targetingKey": "\\ud800"}}', "INVALID_CONTEXT"),
        ("{}", "TARGETING_KEY_MISSING"),
        ('{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING"),
    ],
)
def test_a_bad_request_is_400_in_the_protocols_shape(node, body, code):
    for path, about in ((f"{FLAGS}/any", {"key": "any"}), (FLAGS, {})):
        response = node.anonymous.post(path, content=body)
        failure = response.json()
        assert "user_id" not in failure.pop("errorDetails")
        assert (response.status_code, failure) == (400, {**about, "errorCode": code})


def test_bulk_evaluation_enrols_nobody_even_in_a_bandit(node):
    keys = [node.create(), node.create(strategy="bandit")]
    flags = {flag["key"]: flag for flag in ok(node.anonymous.post(FLAGS, json=USER))["flags"]}
    for key in keys:
        assert (node.total(key), node.log(key)) == (0, [])
        assert "assignment_id" not in flags[key]["metadata"]
        assert flags[key]["variant"] == node.assign(key, "u1")["variant"]


def test_the_bulk_etag_holds_until_an_answer_changes_even_if_a_proxy_weakens_it(tmp_path):
    # Its own node, for a per-request draw changes the tag on every call.
    with Serve(tmp_path, workers=1) as node:
        key = node.create()
        etag = node.anonymous.post(FLAGS, json=USER).headers["ETag"]

        def status(offered):
            return node.anonymous.post(FLAGS, json=USER, headers={"If-None-Match": offered}).status_code

        assert status(etag) == status(f'"other", W/{etag}') == 304
        node.do(key, "pause")
        eventually(lambda: status(etag) == 200)


def test_the_zero_bucket_serves_the_control_and_names_its_draw(node):
    key = node.create(start=False, variants=[{"key": "a", "weight": 0}, {"key": "b"}])
    node.do(key, "shadow")
    answer = ok(node.anonymous.post(f"{FLAGS}/{key}", json=USER))
    assert (answer["value"], answer["reason"], answer["metadata"]["shadow_variant"]) == ("a", "STATIC", "b")
