"""Counting events: from the inbox into the sums, once the enrolments before them are in the ledger.

An event that finds no enrolment is parked for as long as one could still turn up: until every node, silent
ones too, has drained its journals past the event's time and the allowance for clock skew.
"""

from itertools import product

import numpy as np

from allocator.core.cells import CLOCK_SKEW
from allocator.service import clock
from allocator.service.events.searches import (
    Look,
    Search,
    last_chance,
    ledger_rows,
    looks,
    parked_batch,
    searches_in,
)
from allocator.service.events.targets import Targets
from allocator.service.node import Node, alive
from allocator.store.redis.inbox import ROW, Batch, Queue
from allocator.store.redis.ledger import DUPLICATE, MATCHED, UNMATCHED, Rows
from allocator.store.redis.recent import Recent

_EVENTS_AT_ONCE = 10_000
_ROWS_AT_ONCE = 100_000  # an event is a row for every metric that listens to it
_IDS = ("user", "anonymous")
_FIRST_WAIT_MS = CLOCK_SKEW // 2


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
        searches = searches_in(self._node.snapshot.view(Targets), batch)
        ids = np.stack([events[field] for field in _IDS])
        if batch.wait:
            ids *= self._recent.may_hold(batch.logged, logged, ids)
        found = np.zeros((3, len(events)), bool)  # by status
        at_once = max(_ROWS_AT_ONCE // len(events), 1)
        for start, look in product(
            range(0, len(searches), at_once), looks(batch, ids[0], ids[1], clock.now())
        ):
            await self._look(searches[start : start + at_once], batch, look, found)

        wanted = {}
        for search in searches:
            hopeful = search.rows[last_chance(search.target, events["time"][search.rows]) >= settled]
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
            parked = parked_batch(events, kept, wanted, ~new | any_found, 2 * batch.wait or _FIRST_WAIT_MS)
            parked.logged = logged
            due = min(int(events["time"][kept].max()) + CLOCK_SKEW + 1, live + parked.wait)
        await self._node.inbox.finish(queue, names, tallies, parked, due)
        for outcome, count in tallies.items():
            self._node.meter.count("events", outcome, by=count)

    async def _look(self, searches: list[Search], batch: Batch, look: Look, found: Rows) -> None:
        events, now = batch.events, clock.now()
        jobs = [
            (search, measure, rows)
            for search in searches
            for measure, rows in look.jobs(search)
            if not 0 < measure.book.expires_at <= now
        ]
        replies = await self._node.ledger.fold(
            ((measure, ledger_rows(events, rows, look.digests[rows], measure)) for _, measure, rows in jobs),
            bool(batch.wait),
        )
        for (search, _, rows), statuses in zip(jobs, replies, strict=True):
            found[statuses, rows] = True
            wanted = np.ones(len(events), bool)
            wanted[rows] = statuses == UNMATCHED
            search.rows = search.rows[wanted[search.rows]]
