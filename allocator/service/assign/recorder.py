"""The last step of every answer: into the journal first, and only then to whoever asked."""

import asyncio
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from secrets import randbits
from time import perf_counter
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from allocator.core.experiment import Experiment
from allocator.core.ids import Ticket
from allocator.core.outcome import Entry, Outcome
from allocator.service import clock
from allocator.service.node import Node
from allocator.store.disk.journal import Frame, Journal
from allocator.store.disk.meters import Series

# Takes the outcome, the user's id, and the assignment id, which a peek lacks. It must not raise.
Reply = Callable[[Outcome, str, str | None], None]
# The outcome, the user's id as text and as bytes, the attributes to log, and where to reply.
_Waiting = tuple[Outcome, str, bytes, bytes, Reply]

LATENCY_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, float("inf"))
_LATENCY_SERIES = [("assign_bucket", str(edge)) for edge in LATENCY_BUCKETS]
_MOST_PER_FRAME = 2_000
_SERVED = "assignments"


class Served(NamedTuple):
    """What a meter counts answers by. The generation tells an experiment from a deleted one of its key."""

    generation: str
    experiment: str
    variant: str
    reason: str

    @classmethod
    def of(cls, series: Series) -> "Served | None":
        return cls(*series[1:]) if series[0] == _SERVED else None


class Recorder:
    """Answers made in one turn of the event loop share one write."""

    def __init__(self, node: Node) -> None:
        self._journal = Journal(node.data.journal, node.settings.journal_limit)
        self._meter = node.meter
        self._snapshot = node.snapshot
        self._metered: frozenset[str] = frozenset()  # generations
        self._call_soon = asyncio.get_running_loop().call_soon
        self._waiting: list[_Waiting] = []
        self._since = 0.0
        self._serial = 0
        self._served: Counter[bytes] = Counter()
        node.on_tick.append(self._tick)

    def record(self, outcome: Outcome, user: str, encoded: bytes, attributes: bytes, reply: Reply) -> None:
        waiting = self._waiting
        if not waiting:
            self._since = perf_counter()
            self._call_soon(self.flush)
        waiting.append((outcome, user, encoded, attributes, reply))

    def flush(self, since: float | None = None) -> None:
        """`since` is when the first of these was asked for, if they have waited for the ledger."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        started = min(since or self._since, self._since)
        for start in range(0, len(waiting), _MOST_PER_FRAME):
            self._answer(waiting[start : start + _MOST_PER_FRAME])
        elapsed = perf_counter() - started
        self._meter.count(*_LATENCY_SERIES[bisect_left(LATENCY_BUCKETS, elapsed)], by=len(waiting))
        self._meter.count("assign_seconds", by=elapsed * len(waiting))

    def close(self) -> None:
        self.flush()
        self._journal.close()

    def _answer(self, waiting: Sequence[_Waiting]) -> None:
        now, serial, writer = clock.now(), self._serial, self._journal.writer
        self._serial += len(waiting)
        outcomes, _, users, attributes, _ = zip(*waiting, strict=True)
        records = [outcome.record for outcome in outcomes]
        tickets = {at: _ticket(outcome, now) for at, outcome in enumerate(outcomes) if outcome.secret}
        logged = attributes if any(attributes) else ()
        self._journal.append(
            Frame(now, serial, records, users, tickets, ids_name_generation=True, attributes=logged)
        )
        self._served.update(records)
        for at, (outcome, user, encoded, _, reply) in enumerate(waiting):
            if outcome.secret:
                reply(outcome, user, tickets[at])
            else:
                digest = xxh3_64_hexdigest(encoded)
                reply(outcome, user, f"{writer}-{serial + at}-{digest}-{outcome.entry.generation}")

    def _tick(self) -> None:
        self._journal.retry()
        self._forget_deleted()
        for record, count in self._served.items():
            entry = msgspec.msgpack.decode(record, type=Entry)
            if entry.generation in self._metered:
                served = Served(entry.generation, entry.experiment, entry.variant, entry.reason)
                self._meter.count(_SERVED, *served, by=count)
        self._served.clear()
        self._meter.counters["unlogged_answers",] = self._journal.lost
        self._meter.gauges["journal_held_answers",] = self._journal.held

    def _forget_deleted(self) -> None:
        before, self._metered = self._metered, self._snapshot.view(generations)
        if before is self._metered or before <= self._metered:
            return
        for series in list(self._meter.counters):
            served = Served.of(series)
            if served and served.generation not in self._metered:
                del self._meter.counters[series]


def generations(experiments: list[Experiment]) -> frozenset[str]:
    return frozenset(experiment.generation for experiment in experiments)


def _ticket(outcome: Outcome, now: int) -> str:
    entry = outcome.entry
    assert entry.book and entry.cell
    ticket = Ticket(bytes.fromhex(entry.generation), entry.book.phase, entry.cell, now, randbits(64))
    return ticket.signed(outcome.secret)
