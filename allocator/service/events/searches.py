"""Where in the ledger a batch's events are to be looked for. No I/O: the folder does the looking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from allocator.core.cells import CLOCK_SKEW, Book
from allocator.service.events.targets import Target, Targets
from allocator.store.redis.inbox import ROW, Batch
from allocator.store.redis.ledger import EVENT, Measure, Rows

Jobs = list[tuple[Measure, Rows]]  # each with positions in the batch

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SHARD = np.uint64(15)


@dataclass
class Search:
    """The events that one target has yet to find an enrolment for."""

    target: Target
    rows: Rows  # positions in the batch


class Look(NamedTuple):
    digests: Rows  # for each event, the id to look under, or 0
    jobs: Callable[[Search], Jobs]


def searches_in(targets: Targets, batch: Batch) -> list[Search]:
    events, searches = batch.events, []
    for channel in np.unique(events["channel"]).tolist():
        rows = np.flatnonzero(events["channel"] == channel)
        times = events["time"][rows]
        for target in targets.by_channel.get(channel, ()):
            phase = target.phase
            within = (times >= phase.opened_at - CLOCK_SKEW) & (times <= (phase.closed_at or times))
            if batch.wanted:
                bits = np.frombuffer(batch.wanted.get(target.name, b"\0"), np.uint8)
                within &= np.unpackbits(bits, count=len(events)).view(bool)[rows]
            if within.any():
                searches.append(Search(target, rows[within]))
    return searches


def looks(batch: Batch, users: Rows, anonymous: Rows, now: int) -> Iterator[Look]:
    """In order: an event that one look settles for a target is left out of the later ones."""
    events = batch.events
    if not batch.wait:
        # A retry could otherwise count a second time: in a later period, or under an id enrolled since.
        both = (users != 0) & (anonymous != 0)
        yield Look(users, partial(_counted_before, events["has_id"] & (users != 0), False, now))
        yield Look(anonymous, partial(_counted_before, events["has_id"] & (anonymous != 0), both, now))
    # Each experiment credits user_id if it can, else anonymous_id. The skew can reach the next period.
    for digests, shift in product((users, anonymous), (0, CLOCK_SKEW)):
        yield Look(digests, partial(_enrolments, events, digests, shift))


def _counted_before(identified: Rows, second_choice: Rows | bool, now: int, search: Search) -> Jobs:
    target = search.target
    if target.per_request:
        return []
    rows = search.rows[(identified if target.periods.length else identified & second_choice)[search.rows]]
    books = target.periods.kept_books(now, target.phase.closed_at) if len(rows) else []
    return [(_measure(target, book, "seen"), rows) for book in books]


def _enrolments(events: Rows, digests: Rows, shift: int, search: Search) -> Jobs:
    target, periods = search.target, search.target.periods
    rows = search.rows[digests[search.rows] != 0]
    if not len(rows) or (shift and (target.per_request or not periods.length)):
        return []
    if not periods.length:
        return [(_measure(target, periods.book(0), "ledger"), rows)]
    # A draw's events are kept by when it was drawn, and a reshuffled user's by when they happened.
    times = _ticket_times(events["ticket"][rows]) if target.per_request else events["time"][rows]
    before, numbers = (np.maximum(times + by - periods.opened_at, 0) // periods.length for by in (0, shift))
    if shift:
        rows, numbers = rows[numbers != before], numbers[numbers != before]
    source = "ticket" if target.per_request else "ledger"
    return [
        (_measure(target, periods.book(n), source), rows[numbers == n]) for n in np.unique(numbers).tolist()
    ]


def _measure(target: Target, book: Book, source: str) -> Measure:
    return Measure(book, target.position, target.metric.type, target.metric.window_ms, source)


def _ticket_times(tickets: Rows) -> Rows:
    times: Rows = tickets.view([("time", ">u8"), ("rest", "V3")])["time"] >> np.uint64(16)
    return times.astype(np.int64)


def ledger_rows(events: Rows, positions: Rows, digests: Rows, measure: Measure) -> Rows:
    rows = np.empty(len(positions), EVENT)
    rows["digest"], rows["row"] = digests, events["ticket"][positions]
    rows["time"], rows["value"] = events["time"][positions], events["value"][positions]
    # A token names the event and its unit together, and lives in the unit's shard.
    tokens = (digests * _ODD + events["event_id"][positions]) & ~_SHARD | digests & _SHARD
    rows["token"] = tokens if measure.type == "value" else tokens * events["has_id"][positions]
    return rows


def last_chance(target: Target, times: Rows) -> Rows:
    """The latest time of an enrolment that events could still count in."""
    if target.per_request:
        return np.zeros_like(times)
    chances = times + CLOCK_SKEW
    latest: Rows = np.minimum(chances, target.phase.closed_at or chances)
    return latest


def parked_batch(events: Rows, kept: Rows, wanted: dict[str, Rows], tallied: Rows, wait: int) -> Batch:
    rows = events.view(f"V{ROW.itemsize}")[kept].view(ROW)
    rows["tallied"] = tallied[kept]
    bits = {}
    for name, positions in wanted.items():
        mask = np.zeros(len(events), bool)
        mask[positions] = True
        bits[name] = np.packbits(mask[kept]).tobytes()
    return Batch(rows.tobytes(), bits, wait)
