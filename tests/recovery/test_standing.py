from types import SimpleNamespace

import pytest

from allocator.service.recovery.standing import GONE_MS, Here, Standing, standing
from allocator.store.archive.records import Owner

OWNER = Owner(
    "store", "log", heartbeat=50, written_at=0, nodes=["a", "b"], writer="a", machine="m", is_private=False
)
ALL, SOME, NONE = Here("a", "m", {"a", "b"}), Here("a", "m", {"a"}), Here("c", "n", {"c"})
TWIN = Here("a", "another", {"a", "b"})
SOON, LATE = GONE_MS, GONE_MS + 1


@pytest.mark.parametrize(
    ("heartbeat", "is_read_only", "here", "now", "expected"),
    [
        (50, False, ALL, SOON, Standing.OWNER),
        (50, False, SOME, SOON, Standing.OWNER),  # a node has just died
        (50, False, NONE, SOON, Standing.WAITING),  # a copy made a moment ago, or the node's successor
        (50, False, NONE, LATE, Standing.OWNER),
        (50, False, TWIN, SOON, Standing.WAITING),
        (49, False, ALL, SOON, Standing.BEHIND),
        (49, False, NONE, LATE, Standing.BEHIND),
        (51, True, ALL, SOON, Standing.OWNER),
        (51, True, SOME, SOON, Standing.WAITING),
        (51, True, SOME, LATE, Standing.OWNER),
        (51, True, TWIN, SOON, Standing.WAITING),
        (49, True, NONE, SOON, Standing.COPY),
        (49, True, NONE, LATE, Standing.COPY),  # production's Redis is only down
        (49, True, ALL, SOON, Standing.BEHIND),  # the two halves of a split have met again
    ],
)
def test_only_one_redis_writes_to_an_archive(heartbeat, is_read_only, here, now, expected):
    assert (
        standing(OWNER, SimpleNamespace(heartbeat=heartbeat, is_read_only=is_read_only), here, now)
        is expected
    )
