"""How long a dead node is waited for."""

import pytest

from allocator.service.control.silence import FORGET_NODE_SECONDS, count_silences
from allocator.store.redis.presence import Member


def counted(times, before=None, beat_at=0):
    """After a count at each of these seconds since the node's last beat."""
    silences = before or {}
    for silence in times:
        silences = count_silences(silences, {"dead": Member(0, silence, beat_at), "alive": Member(0, 0.3, 7)})
    return silences


def test_only_a_silent_node_is_counted():
    assert counted([1]) == {}
    assert counted(range(2, 10)).keys() == {"dead"}


def test_the_wait_ends_on_time_though_redis_stalls_every_minute():
    listening = [second for second in range(2, 1_200) if second % 60 < 54]
    over_at = next(
        second
        for at, second in enumerate(listening)
        if counted(listening[: at + 1])["dead"].heard >= FORGET_NODE_SECONDS
    )
    assert over_at == pytest.approx(FORGET_NODE_SECONDS * 60 / 53, abs=10)


def test_an_outage_adds_nothing_and_takes_nothing_away():
    assert counted([2, 3, 4, 3_600, 3_601])["dead"].heard == 3


def test_a_node_first_missed_after_an_outage_has_its_whole_time():
    assert counted([3_600])["dead"].heard == 0


def test_a_beat_that_no_updater_saw_begins_the_count_again():
    assert counted([801, 802], counted(range(2, 800)), beat_at=5_000)["dead"].heard == 1


def test_a_clock_that_goes_back_takes_nothing_away():
    assert counted([100, 101, 50, 51])["dead"].heard == 2
