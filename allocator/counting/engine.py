"""What the counter asks of an engine: the log goes in, and each phase's sums come out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from allocator.core.cells import PhaseId
from allocator.counting.units import Units
from allocator.stats.counts import Counts
from allocator.store.batches import Kind
from allocator.store.redis.stream import Volume


class EngineError(Exception):
    """Its text is one line, for an operator."""


class OutOfMemory(EngineError):
    pass


class DiskFull(EngineError):
    pass


class CacheError(EngineError):
    """The engine's files cannot be trusted after it."""


class DamagedCache(CacheError):
    pass


class FilesMoved(Exception):
    """The archive was compacted under a count. The engine is unharmed: load and count again."""


class Portion(NamedTuple):
    """The log's batches after one, and up to another."""

    after: int
    last: int
    facts: Iterator[tuple[Kind, pa.Table]]  # they block as they are read
    volume: Volume | None = None  # that holds them, and perhaps others


class PhaseReader(Protocol):
    """A phase's units as they were last counted, whatever is loaded meanwhile. Every method blocks."""

    since: int  # once it has begun: earlier units are known only as sums

    def read(self) -> Units | None:
        """The next range of units, if any is left."""

    def close(self) -> None: ...


class Engine(Protocol):
    """Every method blocks. After an `EngineError`, close it and open another."""

    cache: str  # names what it has counted, so that Redis can tell if that is still its log
    loaded: int  # it has the log up to this batch. One that keeps no facts goes back after each count
    counted: int
    rows_at_once: int  # that may be in memory
    unmatched_events: int
    tallies: Counter[str]  # of events, until the caller clears them

    @property
    def is_quick(self) -> bool:
        """Whether a pass is quick enough to be made on request."""

    def is_current(self, last: int) -> bool:
        """Whether the sums follow the definitions, and the log up to that batch."""

    def define(self, metrics: pa.Table) -> None: ...

    def load(self, portions: Sequence[Portion], tallied: int) -> None:
        """They follow `loaded`. Events up to the batch `tallied` are not tallied again."""

    def count(self, now: int) -> set[PhaseId]:
        """Bring the sums up to `loaded` and the definitions. Returns the phases whose sums changed."""

    def give_up_on_events(self, logged_until: int) -> None:
        """Every node has logged its answers up to then, and they have been counted."""

    def phases(self) -> set[PhaseId]: ...

    def sums(self, phases: set[PhaseId]) -> dict[PhaseId, Counts]: ...

    def reader(self, generation: str, phase: int) -> PhaseReader:
        """For use in another thread, beside the counting."""

    def interrupt(self) -> None:
        """From another thread, make the statement that is running fail."""

    def close(self) -> None: ...
