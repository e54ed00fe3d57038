"""Counting events: from the inbox into the sums, once the enrolments before them are in the ledger.

An event that finds no enrolment is parked for as long as one could still turn up: until every node, silent
ones too, has drained its journals past the event's time and the allowance for clock skew.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from allocator.core.cells import CLOCK_SKEW
from allocator.service import clock
from allocator.service.node import Node, alive
from allocator.service.targets import Target, Targets
from allocator.store.inbox import ROW, Batch, Queue
from allocator.store.ledger import DUPLICATE, EVENT, MATCHED, UNMATCHED, Measure, Rows
from allocator.store.recent import Recent

_EVENTS_AT_ONCE = 10_000
_ROWS_AT_ONCE = 100_000  # an event is a row for every metric that listens to it
_IDS = ("user", "anonymous")
_FIRST_WAIT_MS = CLOCK_SKEW // 2
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SHARD = np.uint64(15)


@dataclass
class _Search:
    """The events that one target has yet to find an enrolment for."""

    target: Target
    rows: Rows  # positions in the batch


class Folder:
    def __init__(self, node: Node, recent: Recent) -> None:
        self._node = node
        self._recent = recent

    async def step(self) -> bool:
        """Whether there was so much to do that more is probably waiting."""
        inbox, nodes = self._node.inbox, await self._node.presence.nodes.members()
        if not alive(nodes) or not self._node.snapshot.revision:
            return False
        live, settled = min(node.value for node in alive(nodes)), min(node.value for node in nodes.values())
        fresh = await inbox.take("fresh", live, _EVENTS_AT_ONCE)
        if fresh:
            merged = Batch(b"".join(batch.rows for batch in fresh.values()))
            await self._count("fresh", list(fresh), merged, live, settled)
        parked = await inbox.take("parked", settled, _EVENTS_AT_ONCE)
        for name, batch in parked.items():
            await self._count("parked", [name], batch, live, settled)
        taken = [*fresh.values(), *parked.values()]
        return (
            len(taken) >= 1_000 or sum(len(batch.rows) for batch in taken) >= _EVENTS_AT_ONCE * ROW.itemsize
        )

    async def _count(self, queue: Queue, names: list[bytes], batch: Batch, live: int, settled: int) -> None:
        events, logged = batch.events, (await self._node.stream.state()).last
        searches = _searches(self._node.snapshot.view(Targets), batch)
        ids = np.stack([events[field] for field in _IDS])
        if batch.wait:
            ids *= self._recent.may_hold(batch.logged, logged, ids)
        found = np.zeros((3, len(events)), bool)  # by status
        # Each experiment credits user_id if it can, else anonymous_id. The skew can reach the next period.
        at_once = max(_ROWS_AT_ONCE // len(events), 1)
        for start, digests, shift in product(range(0, len(searches), at_once), ids, (0, CLOCK_SKEW)):
            await self._look(searches[start : start + at_once], batch, digests, shift, found)

        wanted = {}
        for search in searches:
            hopeful = search.rows[_last_chance(search.target, events["time"][search.rows]) >= settled]
            if len(hopeful):
                wanted[search.target.name] = hopeful
        kept = np.zeros(len(events), bool)
        for rows in wanted.values():
            kept[rows] = True

        new, any_found = ~events["tallied"], found[MATCHED] | found[DUPLICATE]
        tallies = {
            "matched": int((new & found[MATCHED]).sum()),
            "duplicate": int((new & any_found & ~found[MATCHED]).sum()),
            "unmatched": int((new & ~any_found & ~kept).sum()),
        }
        parked, due = None, 0
        if wanted:
            parked = _parked(events, kept, wanted, ~new | any_found, 2 * batch.wait or _FIRST_WAIT_MS)
            parked.logged = logged
            due = min(int(events["time"][kept].max()) + CLOCK_SKEW + 1, live + parked.wait)
        await self._node.inbox.finish(queue, names, tallies, parked, due)
        for outcome, count in tallies.items():
            self._node.meter.count("events", outcome, by=count)

    async def _look(
        self, searches: list[_Search], batch: Batch, digests: Rows, shift: int, found: Rows
    ) -> None:
        events, now = batch.events, clock.now()
        jobs = [
            (search, measure, rows)
            for search in searches
            for measure, rows in _by_book(search, events, digests, shift)
            if not 0 < measure.book.expires_at <= now
        ]
        replies = await self._node.ledger.fold(
            ((measure, _ledger_rows(events, rows, digests[rows], measure)) for _, measure, rows in jobs),
            bool(batch.wait),
        )
        for (search, _, rows), statuses in zip(jobs, replies, strict=True):
            found[statuses, rows] = True
            wanted = np.ones(len(events), bool)
            wanted[rows] = statuses == UNMATCHED
            search.rows = search.rows[wanted[search.rows]]


def _searches(targets: Targets, batch: Batch) -> list[_Search]:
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
                searches.append(_Search(target, rows[within]))
    return searches


def _by_book(search: _Search, events: Rows, digests: Rows, shift: int) -> list[tuple[Measure, Rows]]:
    target, periods = search.target, search.target.periods
    if not len(search.rows) or (shift and (target.per_request or not periods.length)):
        return []
    rows = search.rows[digests[search.rows] != 0]
    numbers = np.zeros(len(rows), np.int64)
    if periods.length:
        # A draw's events are kept by when it was drawn, and a reshuffled user's by when they happened.
        times = _ticket_times(events["ticket"][rows]) if target.per_request else events["time"][rows]
        before, numbers = (
            np.maximum(times + by - periods.opened_at, 0) // periods.length for by in (0, shift)
        )
        if shift:
            rows, numbers = rows[numbers != before], numbers[numbers != before]
    metric, source = target.metric, "ticket" if target.per_request else "ledger"
    return [
        (
            Measure(periods.book(number), target.position, metric.type, metric.window_ms, source),
            rows[numbers == number],
        )
        for number in (np.unique(numbers).tolist() if periods.length else [0] * bool(len(rows)))
    ]


def _ticket_times(tickets: Rows) -> Rows:
    times: Rows = tickets.view([("time", ">u8"), ("rest", "V3")])["time"] >> np.uint64(16)
    return times.astype(np.int64)


def _ledger_rows(events: Rows, positions: Rows, digests: Rows, measure: Measure) -> Rows:
    rows = np.empty(len(positions), EVENT)
    rows["digest"], rows["row"] = digests, events["ticket"][positions]
    rows["time"], rows["value"] = events["time"][positions], events["value"][positions]
    # A token names the event and its unit together, and lives in the unit's shard.
    tokens = (digests * _ODD + events["event_id"][positions]) & ~_SHARD | digests & _SHARD
    rows["token"] = tokens if measure.type == "value" else tokens * events["has_id"][positions]
    return rows


def _last_chance(target: Target, times: Rows) -> Rows:
    """The latest time of an enrolment that events could still count in."""
    if target.per_request:
        return np.zeros_like(times)
    chances = times + CLOCK_SKEW
    latest: Rows = np.minimum(chances, target.phase.closed_at or chances)
    return latest


def _parked(events: Rows, kept: Rows, wanted: dict[str, Rows], tallied: Rows, wait: int) -> Batch:
    rows = events.view(f"V{ROW.itemsize}")[kept].view(ROW)
    rows["tallied"] = tallied[kept]
    bits = {}
    for name, positions in wanted.items():
        mask = np.zeros(len(events), bool)
        mask[positions] = True
        bits[name] = np.packbits(mask[kept]).tobytes()
    return Batch(rows.tobytes(), bits, wait)
