import pytest


@pytest.mark.parametrize("body", ["not JSON\n", '{"event": "purchase"}\n'])
def test_a_lone_bad_record_is_422_unless_the_sender_would_retry_that(node, body):
    assert node.anonymous.post("/events", content=body).status_code == 422
    response = node.anonymous.post("/events?lenient=true", content=body)
    assert response.status_code == 200
    assert [rejection["index"] for rejection in response.json()["rejected"]] == [0]
