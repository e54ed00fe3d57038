"""The fault run's audit must be able to fail."""

import copy
import shutil
from contextlib import suppress

import pytest

from loadtest.faults import audit
from loadtest.faults.rig import Rig, private
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), amount=60) as rig:
        private(rig)
        rig.run(lambda _: None)
        yield rig


@pytest.fixture(scope="module")
def still_archive(rig):
    """A copy, which no compaction changes."""
    folder = rig.folder / "still"

    def copied_whole():
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(shutil.Error):
            shutil.copytree(rig.folder / "archive", folder)
        audit.check_archived_traffic(folder.as_uri(), rig.traffic, rig.excuses)

    eventually(copied_whole)
    return folder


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
        (lose_an_event, "export lacks"),
        (count_an_event_too_many, "export lacks"),
    ],
)
def test_it_notices(rig, monkeypatch, tamper, complaint):
    for name in ("told", "events"):
        monkeypatch.setattr(rig.traffic, name, list(getattr(rig.traffic, name)))
    tamper(rig.traffic)
    with pytest.raises(AssertionError, match=complaint):
        audit.check_store(rig.node, rig.traffic, rig.excuses)


def acknowledge_once_more(traffic):
    traffic.acknowledged[traffic.events[0]["event_id"]] += 1


def post_once_less(traffic):
    traffic.posted[traffic.events[0]["event_id"]] -= 1


def change_a_value(traffic):
    traffic.events[0] = traffic.events[0] | {"value": 0.5}


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (lose_an_answer, "lacks answers"),
        (acknowledge_once_more, "lacks events"),
        (post_once_less, "more often than they were sent"),
        (count_an_event_too_many, "nobody sent"),
        (change_a_value, "'value': 0.5"),
    ],
)
def test_it_notices_in_the_archive(rig, still_archive, monkeypatch, tamper, complaint):
    for name in ("told", "events", "posted", "acknowledged"):
        monkeypatch.setattr(rig.traffic, name, copy.copy(getattr(rig.traffic, name)))
    tamper(rig.traffic)
    with pytest.raises(AssertionError, match=complaint):
        audit.check_archived_traffic(still_archive.as_uri(), rig.traffic, rig.excuses)


@pytest.mark.parametrize("kind", ["assignments", "events", "definitions", "epochs"])
def test_it_notices_a_file_that_is_there_twice(still_archive, tmp_path, kind):
    archive = shutil.copytree(still_archive, tmp_path / "archive")
    file = next(archive.glob(f"{kind}/*/*.parquet"))
    shutil.copy(file, file.with_stem("again"))
    with pytest.raises(AssertionError, match=f"{kind}/ holds a fact twice"):
        audit.check_archive(archive.as_uri())
