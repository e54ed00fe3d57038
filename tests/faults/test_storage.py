import pytest

from loadtest.faults import storage


@pytest.mark.parametrize(
    "name",
    ["torn_record", "file_size_limit", "archive_unwritable"],
)
def test_nothing_is_lost_when_storage_fails(survive, name):
    result = survive(getattr(storage, name))
    assert result.events and not result.unlogged


def test_answers_past_the_journals_limit_are_given_and_counted(survive):
    assert survive(storage.journal_limit).unlogged > 0
