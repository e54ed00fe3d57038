import pytest

from loadtest.faults import failovers


@pytest.mark.parametrize(
    "name",
    ["sentinel_switchover", "sentinel_failover", "slot_migration", "cluster_failover"],
)
def test_nothing_is_lost_when_data_moves(survive, name):
    result = survive(getattr(failovers, name))
    assert result.events and not result.unlogged
