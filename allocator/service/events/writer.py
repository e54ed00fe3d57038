"""Storing checked events: in the log's stream first, and then in the journal."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from allocator.core.errors import Unavailable
from allocator.core.events import Event
from allocator.service.node import Node
from allocator.store.batches import Events
from allocator.store.disk.following import FollowingJournal
from allocator.store.disk.journal import EVENTS_SUFFIX
from allocator.store.redis.stream import Tallies

_EVENTS_PER_BATCH = 5_000
_NOTES = 100


class Delivery(NamedTuple):
    """One request's events, and what became of those that are not among them."""

    events: list[Event]
    arrival: int
    outcomes: Mapping[str, int]
    refused: Sequence[str]


class EventWriter:
    """Requests that overlap share a round trip."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._journal = FollowingJournal(node.data.journal, node.settings.journal_limit, EVENTS_SUFFIX)
        self._waiting: list[tuple[Delivery, asyncio.Future[None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def store(self, delivery: Delivery) -> None:
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((delivery, stored))
        self._task = self._task or asyncio.create_task(self._write_waiting())
        await stored

    def close(self) -> None:
        self._journal.seal()

    async def _write_waiting(self) -> None:
        while self._waiting:
            sizes = accumulate(len(delivery.events) for delivery, _ in self._waiting)
            count = max(sum(size <= _EVENTS_PER_BATCH for size in sizes), 1)
            some, self._waiting = self._waiting[:count], self._waiting[count:]
            failure = None
            try:
                await self._write([delivery for delivery, _ in some])
            except Exception as error:
                # Those behind would each wait out the same failure in turn.
                failure, some, self._waiting = error, some + self._waiting, []
            for _, stored in some:
                if stored.done():
                    continue
                if failure:
                    stored.set_exception(failure)
                else:
                    stored.set_result(None)
        self._task = None

    async def _write(self, deliveries: Sequence[Delivery]) -> None:
        events, outcomes = list[Event](), Counter[str]()
        for delivery in deliveries:
            events += delivery.events
            outcomes.update(delivery.outcomes)
        tallies = Tallies(
            len(events), outcomes, [note for one in deliveries for note in one.refused][-_NOTES:]
        )
        arrival = max(delivery.arrival for delivery in deliveries)
        batches = [
            msgspec.msgpack.encode(Events(arrival, events[start : start + _EVENTS_PER_BATCH]))
            for start in range(0, len(events), _EVENTS_PER_BATCH)
        ]
        while True:
            place = self._journal.place_for(batches) if batches else None
            limit = self._node.settings.events_limit
            result, _ = await self._node.stream.append(
                place, (("events", one) for one in batches), limit, tallies
            )
            if result != "misplaced":
                break
            # Redis has lost some of this segment, which the drainer will see to, or has had a write that
            # seemed to fail.
            self._journal.seal()
        if result == "full":
            raise Unavailable("Events are arriving faster than they can be archived: retry.", "inbox_full")
        if place:
            self._journal.write(batches)
