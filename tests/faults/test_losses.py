import pytest

from loadtest.faults import losses


@pytest.mark.parametrize("name", ["flushall", "rollback_past_the_journals", "flushall_private"])
def test_nothing_is_lost_when_redis_loses_its_data(survive, name):
    result = survive(getattr(losses, name))
    assert result.events and not result.unlogged and not result.redrawn
