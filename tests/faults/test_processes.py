import pytest

from loadtest.faults import processes


@pytest.mark.parametrize(
    "name",
    [
        "kill_worker",
        "kill_updater",
        "kill_drainer",
        "kill_private_redis",
        "second_serve",
        "kill_serve",
        "kill_everything",
        "sigterm",
        "ctrl_c",
    ],
)
def test_nothing_is_lost_when_processes_end(survive, name):
    result = survive(getattr(processes, name))
    assert result.events and not result.unlogged
