import numpy as np

from allocator.store.redis.recent import Recent

USERS = np.array([1, 2, 3, 4], np.uint64) << np.uint64(60)


def remembering(*numbers):
    recent = Recent()
    for number, user in zip(numbers, USERS, strict=False):
        recent.add(number, np.array([user]))
    return recent


def test_only_users_of_the_batches_asked_about_may_be_there():
    assert remembering(1, 2, 3).may_hold(1, 3, USERS).tolist() == [False, True, True, False]
    assert not remembering(1, 2, 3).may_hold(3, 3, USERS).any()


def test_a_batch_from_another_node_could_hold_anyone():
    assert remembering(1, 3).may_hold(0, 3, USERS).all()


def test_nothing_is_sure_once_redis_has_lost_batches():
    assert remembering(1, 2, 3).may_hold(3, 2, USERS).all()
    assert remembering(1, 2, 3, 3).may_hold(1, 3, USERS).all()
