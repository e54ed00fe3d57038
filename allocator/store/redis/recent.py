"""Whom this process has lately added to the log, which spares most parked events another look in Redis."""

import numpy as np

from allocator.store.redis.ledger import Rows

_BATCHES = 1_000
_BITS = 20
_SHIFT = np.uint64(64 - _BITS)
_USERS_PER_LOOK = 100  # going through so many here costs about as much as one look in Redis


class Recent:
    def __init__(self) -> None:
        self._digests: dict[int, Rows] = {}  # by batch, in rising order

    def add(self, number: int, digests: Rows) -> None:
        if number <= next(reversed(self._digests), 0):
            # Redis has lost writes, and is using numbers again.
            self._digests.clear()
        self._digests[number] = digests
        if len(self._digests) > _BATCHES:
            del self._digests[next(iter(self._digests))]

    def may_hold(self, after: int, last: int, digests: Rows) -> Rows:
        """False for each digest that is surely in none of these batches. Another node's may hold any."""
        batches = [users for number, users in self._digests.items() if after < number <= last]
        if len(batches) != last - after or sum(map(len, batches)) > _USERS_PER_LOOK * digests.size:
            return np.ones(digests.shape, bool)
        present = np.zeros(1 << _BITS, bool)
        for users in batches:
            present[users >> _SHIFT] = True
        found: Rows = present[digests >> _SHIFT]
        return found
