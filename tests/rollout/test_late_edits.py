import pytest

from tests.harness.api import ids, variants
from tests.harness.waiting import eventually


def test_a_ramp_never_treats_more_than_its_stage_after_its_treatment_is_lightened(node):
    key, users = node.create(strategy="ramp"), ids(20_000)

    def treated_percent():
        return sum(one["variant"] == "b" for one in node.assign_all(key, users).values()) / 200

    assert treated_percent() == pytest.approx(5, abs=0.6)
    node.edit(key, variants=variants(a=90, b=10), ramp={"stages": [5, 10]})
    assert treated_percent() == pytest.approx(5, abs=0.6)
    for percent in (2, 8):
        node.do(key, "ramp", percent=percent)
        assert treated_percent() == pytest.approx(percent, abs=0.6)


def test_stopping_does_not_turn_a_lead_into_a_win(node, event):
    key = node.create(metrics=[{"key": "m", "event": event}])
    answers = node.assign_all(key, ids(2_000))
    node.send(
        [
            {"user_id": user, "event": event}
            for user, one in answers.items()
            if one["variant"] == "b" or user.endswith("7")
        ]
    )
    eventually(lambda: node.results(key)["verdict"]["status"] == "leading")
    node.do(key, "stop")
    verdict = node.results(key)["verdict"]
    assert verdict["status"] == "leading"
    assert "ended before its windows did" in verdict["summary"]


def test_the_history_says_when_the_control_is_too_small_for_the_holdback(node):
    key = node.create(variants=variants(a=10, b=90))
    node.do(key, "ship", variant="b", holdback=10)
    assert "only 5%" in node.history(key)[-1]["detail"]
