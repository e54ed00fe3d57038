"""Whether a Redis may write to the archive. It is pure.

An archive follows one Redis, whose nodes copy its heartbeat there every few seconds and before each new
volume. A Redis whose own heartbeat is lower has gone back in time, or is a copy that was restored elsewhere.
Either is caught up, and then only reads the archive until it is clear that the other has stopped.
"""

from collections.abc import Set
from enum import Enum, auto
from typing import NamedTuple

from allocator.store.archive.records import Owner
from allocator.store.redis.stream import LogState

BEAT_MS = 5_000
GONE_MS = 3 * BEAT_MS


class Standing(Enum):
    OWNER = auto()
    BEHIND = auto()  # it must be caught up
    WAITING = auto()  # to see whether the last owner has stopped
    COPY = auto()  # another has written since this one was caught up, so only an operator may take over


class Here(NamedTuple):
    node: str
    machine: str
    nodes: Set[str]  # those that are known to use no other Redis, this one among them

    def accounts_for(self, owner: Owner) -> bool:
        """Whether none of the last owner's nodes can still be at work elsewhere."""
        return not self._is_twin(owner) and set(owner.nodes) <= self.nodes

    def knows_any_of(self, owner: Owner) -> bool:
        return not self._is_twin(owner) and not self.nodes.isdisjoint(owner.nodes)

    def _is_twin(self, owner: Owner) -> bool:
        return owner.writer == self.node and owner.machine != self.machine


def has_stopped(owner: Owner, here: Here, now: int) -> bool:
    return here.accounts_for(owner) or now - owner.written_at > GONE_MS


def standing(owner: Owner | None, log: LogState, here: Here, now: int) -> Standing:
    if owner is None:
        return Standing.COPY if log.is_read_only else Standing.OWNER
    if owner.heartbeat > log.heartbeat:
        return Standing.COPY if log.is_read_only and not here.accounts_for(owner) else Standing.BEHIND
    # Even an equal heartbeat may be a copy's, if that was made a moment ago.
    is_same_redis = not log.is_read_only and here.knows_any_of(owner)
    return Standing.OWNER if is_same_redis or has_stopped(owner, here, now) else Standing.WAITING
