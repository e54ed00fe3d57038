import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.harness.api import ids
from tests.harness.doors import ASSIGN_TOKEN, EVENTS_TOKEN, bearer

PAYLOADS = [("Boolean", False, True), ("Number", 0, 7), ("String", "", "blue"), ("Object", {"a": 1}, {})]


@pytest.fixture(params=["python", "javascript"])
def evaluate(request, guarded, run_node):
    """Asks of (type, key, default, context), answered as (value, variant, reason, error, metadata)."""

    def in_python(asks, token=ASSIGN_TOKEN):
        api.set_provider_and_wait(
            OFREPProvider(guarded.url, headers_factory=lambda: bearer(token), timeout=60)
        )
        client, answers = api.get_client(), []
        for kind, key, default, context in asks:
            attributes = {name: value for name, value in context.items() if name != "targetingKey"}
            details = getattr(client, f"get_{kind.lower().replace('number', 'integer')}_details")
            got = details(key, default, EvaluationContext(context.get("targetingKey"), attributes))
            answers.append((got.value, got.variant, got.reason, got.error_code, got.flag_metadata))
        return answers

    def in_javascript(asks, token=ASSIGN_TOKEN):
        answers = run_node("openfeature.js", url=guarded.url, token=token, asks=asks)
        fields = ("value", "variant", "reason", "errorCode", "flagMetadata")
        return [tuple(map(answer.get, fields)) for answer in answers]

    return in_python if request.param == "python" else in_javascript


def test_a_provider_gets_what_assign_gives_and_enrols_the_user(guarded, evaluate):
    key, users = guarded.create(), [*ids(20), "사용자1", "a+b@c.d"]
    answers = evaluate([("String", key, "default", {"targetingKey": user}) for user in users])

    assert guarded.total(key) == len(users)
    logged = {row["user_id"]: row["assignment_id"] for row in guarded.log(key)}
    expected = guarded.assign_all(key, users, peek=True)
    for user, (value, variant, reason, error, metadata) in zip(users, answers, strict=True):
        assert value == variant == expected[user]["variant"]
        assert (reason, error) == ("SPLIT", None)
        fixed = {"reason": "split", "enrolled": True, "propensity": 0.5, "epoch": 1}
        assert metadata == {**fixed, "assignment_id": logged[user]}


def test_payloads_keep_their_types_even_when_falsy(guarded, evaluate):
    asks = []
    for kind, payload, default in PAYLOADS:
        key = guarded.create(start=False, variants=[{"key": "a", "payload": payload}, {"key": "b"}])
        asks.append((kind, key, default, {"targetingKey": "u1"}))
    assert [answer[:4] for answer in evaluate(asks)] == [(one, "a", "STATIC", None) for _, one, _ in PAYLOADS]


def test_the_context_is_matched_against_targeting_and_overrides(guarded, evaluate):
    key = guarded.create(targeting={"country": ["KR"], "paid": [True]}, overrides={"qa": "b"})
    contexts = [
        {"targetingKey": "u1", "country": "KR", "paid": True, "nested": {"a": [1]}},
        {"targetingKey": "u1", "country": "KR", "paid": False},
        {"targetingKey": "qa"},
    ]
    answers = evaluate([("String", key, "default", context) for context in contexts])
    assert [(reason, metadata["reason"]) for _, _, reason, _, metadata in answers] == [
        ("SPLIT", "split"),
        ("TARGETING_MATCH", "not_targeted"),
        ("TARGETING_MATCH", "override"),
    ]


def test_an_error_gives_the_default_and_the_right_code(guarded, evaluate):
    key, user = guarded.create(), {"targetingKey": "u1"}
    cases = {
        "FLAG_NOT_FOUND": ("String", "no/such/flag", "default", user),
        "TARGETING_KEY_MISSING": ("String", key, "default", {}),
        "INVALID_CONTEXT": ("String", key, "default", {"targetingKey": "undefined"}),
        "TYPE_MISMATCH": ("Boolean", key, True, user),
    }
    answers = evaluate(list(cases.values()))
    assert [(answer[3], answer[0]) for answer in answers] == [(code, ask[2]) for code, ask in cases.items()]


def test_another_roles_token_gives_the_default_and_enrols_nobody(guarded, evaluate):
    key = guarded.create()
    (answer,) = evaluate([("String", key, "default", {"targetingKey": "u1"})], EVENTS_TOKEN)
    assert answer[:4] == ("default", None, "ERROR", "GENERAL")
    assert guarded.total(key) == 0
