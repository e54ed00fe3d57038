"""Which variant an id hashes to. Stored experiments depend on every line: test vectors freeze it."""

from collections.abc import Sequence
from itertools import accumulate

from xxhash import xxh3_64_intdigest

# A draw is 32 bits of xxh3-128 of the id. One hash yields four independent draws.
DRAWS = 1 << 32
DRAW = DRAWS - 1


def seed(purpose: str, *names: str | int) -> int:
    return xxh3_64_intdigest("\0".join(map(str, (purpose, *names))).encode())


def threshold(share: float) -> int:
    """Draws below this are `share` of all: none at 0 and every one at 1."""
    return round(min(share, 1.0) * DRAWS)


def edges(weights: Sequence[float]) -> list[int]:
    """Upper edges, for `bisect_right`. A zero weight's range is empty, so it is never drawn."""
    sums = list(accumulate(weights))
    return [threshold(upto / sums[-1]) for upto in sums]
