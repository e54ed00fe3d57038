import pytest

from loadtest.faults import outages


@pytest.mark.parametrize(
    "name",
    [
        "redis_stopped",
        "redis_paused",
        "redis_full",
        "redis_read_only",
        "scripts_flushed",
        "worker_starts_without_redis",
        "pause_without_redis",
        "missed_notification",
        "redis_empty_then_reset",
        "events_replayed_after_reset",
        "redis_empty_then_restore",
        "redis_goes_back_in_time",
    ],
)
def test_nothing_is_lost_when_redis_fails(survive, name):
    result = survive(getattr(outages, name))
    assert result.events and not result.unlogged
