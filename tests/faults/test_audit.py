"""The fault run's audit must be able to fail."""

import pytest

from loadtest.faults import audit
from loadtest.faults.rig import Rig, private


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), amount=60) as rig:
        private(rig)
        rig.run(lambda _: None)
        yield rig


def split_answer(traffic):
    return next(told for told in traffic.told if told.answer["reason"] == "split")


def lose_an_answer(traffic):
    told = split_answer(traffic)
    traffic.told.append(told._replace(answer=told.answer | {"assignment_id": "never-logged"}))


def invent_an_answer(traffic):
    traffic.told.pop()


def change_a_variant(traffic):
    told = split_answer(traffic)
    traffic.told[traffic.told.index(told)] = told._replace(answer=told.answer | {"variant": "other"})


def lose_an_event(traffic):
    traffic.events.append(traffic.events[0])


def count_an_event_too_many(traffic):
    traffic.events.pop()


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (lose_an_answer, "the log lacks 1"),
        (invent_an_answer, "nobody was given"),
        (change_a_variant, "other"),
        (lose_an_event, "ledger lacks"),
        (count_an_event_too_many, "ledger lacks"),
    ],
)
def test_it_notices(rig, monkeypatch, tamper, complaint):
    for name in ("told", "events"):
        monkeypatch.setattr(rig.traffic, name, list(getattr(rig.traffic, name)))
    tamper(rig.traffic)
    with pytest.raises(AssertionError, match=complaint):
        audit.check_store(rig.node, rig.traffic, rig.excuses)
