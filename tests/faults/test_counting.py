import pytest

from loadtest.faults import counting


@pytest.mark.parametrize(
    "name",
    [
        "kill_counter",
        "cache_deleted",
        "cache_overwritten",
        "cache_damaged_before_an_export",
        "counter_file_size_limit",
        "archive_file_missing",
        "kill_midway_in_compaction",
        "counting_node_dies",
    ],
)
def test_nothing_is_lost_when_counting_fails(survive, name):
    result = survive(getattr(counting, name))
    assert result.events and not result.unlogged
