import pytest
from segment.analytics import Client
from segment.analytics.request import APIError

from tests.harness.doors import ASSIGN_TOKEN, EVENTS_TOKEN
from tests.harness.waiting import eventually


@pytest.fixture
def shop(guarded, event):
    """Two users are enrolled: one by their account, and one before they signed in."""
    key = guarded.create(
        metrics=[{"key": "bought", "event": event}, {"key": "spent", "event": event, "type": "value"}]
    )
    guarded.assign_all(key, ["42", "cookie-1"])
    return key


def check_counted(guarded, key):
    def counted():
        assert (guarded.total(key, "conversions"), guarded.total(key, "total", metric=1)) == (2, 30.5)

    eventually(counted)
    guarded.settle()
    counted()


@pytest.mark.parametrize("gzip", [False, True])
def test_the_python_client_is_counted(guarded, shop, event, gzip):
    errors = []
    client = Client(EVENTS_TOKEN, host=guarded.url, gzip=gzip, on_error=lambda error, _: errors.append(error))
    client.identify(42, {"plan": "free"})
    client.page(42, name="Basket")
    for _ in range(2):
        client.track(42, event, {"revenue": 20.5}, message_id="order-1")
    client.track("account-7", event, {"value": 10}, anonymous_id="cookie-1")
    client.track(42, event, {"revenue": "plenty"})
    client.shutdown()

    assert errors == []
    check_counted(guarded, shop)


def test_the_node_client_is_counted(guarded, shop, event, run_node):
    order = [
        "track",
        {"userId": "42", "event": event, "properties": {"revenue": 20.5}, "messageId": "order-1"},
    ]
    calls = [
        ["identify", {"userId": "42", "traits": {"plan": "free"}}],
        order,
        order,
        ["group", {"userId": "42", "groupId": "team"}],
        ["track", {"anonymousId": "cookie-1", "event": event, "properties": {"value": 10}}],
        ["track", {"userId": "42", "event": event, "properties": {"revenue": "plenty"}}],
    ]
    assert set(run_node("segment.js", url=guarded.url, token=EVENTS_TOKEN, calls=calls)) == {200}
    check_counted(guarded, shop)


def test_a_client_with_the_wrong_key_is_told_and_does_not_retry(guarded, event, run_node):
    with pytest.raises(APIError, match="needs the events token") as refused:
        Client(ASSIGN_TOKEN, host=guarded.url, sync_mode=True).track("42", event)
    assert refused.value.status == 403
    calls = [["track", {"userId": "42", "event": event}]]
    assert run_node("segment.js", url=guarded.url, token="wrong", calls=calls) == [401]
