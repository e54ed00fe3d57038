"""Taking events in. They are checked and stored whole, and counted from the log a moment later."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec
from xxhash import xxh3_64_intdigest

from allocator.core import events, limits
from allocator.core.errors import Invalid, TooLarge, Unavailable
from allocator.core.event_details import add_details, wanted_properties
from allocator.core.events import Event
from allocator.core.experiment import Experiment
from allocator.core.ids import assignment_in, quoted, ticket_in
from allocator.core.metric import Metric
from allocator.service import clock
from allocator.service.events.writer import Delivery, EventWriter
from allocator.service.node import Node

_BETWEEN_YIELDS = 250
_NOTES = 20
# These pass in a moment unless something is wrong, so a request waits for them rather than fail.
_PASSING, _PATIENCE_MS, _RETRY_SECONDS = ("inbox_full", "not_ready"), 5_000, 0.25


class Rejection(TypedDict):
    index: int
    detail: str


class Receipt(TypedDict):
    accepted: int
    ignored: dict[str, int]
    rejected: list[Rejection]


class Listeners:
    """The events that some metric uses, and what else is wanted of them."""

    def __init__(self, experiments: list[Experiment]) -> None:
        self.by_user: set[str] = set()
        self.by_draw: set[str] = set()
        self.secrets: dict[bytes, bytes] = {}  # by generation
        particular: defaultdict[str, list[Metric]] = defaultdict(list)
        for experiment in experiments:
            names: set[str] = set()
            for metric in experiment.definition.metrics:
                names |= metric.event_names
                if metric.properties:
                    particular[metric.event_name].append(metric)
            if experiment.definition.unit == "request":
                self.by_draw |= names
                self.secrets[bytes.fromhex(experiment.generation)] = bytes.fromhex(experiment.secret)
            else:
                self.by_user |= names
        self.used = self.by_user | self.by_draw
        self.wanted = {name: wanted_properties(metrics) for name, metrics in particular.items()}


class Ingester:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._writer = EventWriter(node)

    def close(self) -> None:
        self._writer.close()

    async def ingest(self, batch: Sequence[Any]) -> Receipt:
        """An item may already be an `Invalid`, such as a line that was not JSON."""
        if len(batch) > limits.EVENTS:
            raise TooLarge(f"The batch has {len(batch)} events; the limit is {limits.EVENTS}.")
        # After an outage, this process may not have heard of the metric that an event is for.
        if self._node.snapshot.stale:
            await self._node.snapshot.refresh()
        listeners, now = self._node.snapshot.view(Listeners), clock.now()
        used, wanted = listeners.used, listeners.wanted
        kept: list[Event] = []
        ignored: Counter[str] = Counter()
        rejected: list[Rejection] = []
        for index, sent in enumerate(batch):
            if index % _BETWEEN_YIELDS == _BETWEEN_YIELDS - 1:
                await asyncio.sleep(0)
            try:
                name = events.event_name(sent)
                event, assignment = events.check(name, sent, now), sent.get("assignment_id")
                if assignment:
                    _read_assignment(event, assignment, listeners)
                if name in wanted or "currency" in sent:
                    add_details(event, sent, wanted.get(name, ()))
                if name not in used:
                    events.check_unknown_name(name)
                    ignored[name] += 1
                elif not event.assignment_id:
                    _check_countable(event, bool(assignment), listeners)
                kept.append(event)
            except Invalid as invalid:
                rejected.append({"index": index, "detail": invalid.detail})

        outcomes = {"ignored": ignored.total(), "rejected": len(rejected)}
        outcomes["accepted"] = len(batch) - sum(outcomes.values())
        await self._store(Delivery(kept, now, outcomes, _notes(batch, ignored, rejected, now)))
        for outcome, count in outcomes.items():
            self._node.meter.count("events", outcome, by=count)
        return {"accepted": outcomes["accepted"], "ignored": dict(ignored), "rejected": rejected}

    async def _store(self, delivery: Delivery) -> None:
        while True:
            try:
                return await self._writer.store(delivery)
            except Unavailable as failure:
                if not delivery.events:
                    return None  # a batch that is all rejected gains nothing by a retry
                if failure.code not in _PASSING or clock.now() > delivery.arrival + _PATIENCE_MS:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)


def _read_assignment(event: Event, assignment: object, listeners: Listeners) -> None:
    """Add what its assignment id tells, if this service gave that out."""
    text = assignment if isinstance(assignment, str) and assignment.isascii() else ""
    if ticket := ticket_in(text):
        secret = listeners.secrets.get(ticket.generation)
        if secret and ticket.is_signed(text, secret):
            event.assignment_id, event.draw_digest = text, xxh3_64_intdigest(text.encode())
    elif answer := assignment_in(text):
        event.assignment_id = text
        if not event.user_id and not event.anonymous_id:
            event.generation = answer.generation
        if not event.user_id:
            event.user_digest = answer.digest
        elif not event.anonymous_id:
            # The answer may have gone to an anonymous id that has logged in since.
            event.anonymous_digest = answer.digest


def _check_countable(event: Event, has_assignment: bool, listeners: Listeners) -> None:
    """For one that names no answer."""
    if event.event in listeners.by_user and (event.user_id or event.anonymous_id):
        return
    if has_assignment:
        raise Invalid("assignment_id is not one that this service gave out.")
    raise Invalid(
        f"{quoted(event.event)} is counted per request, so it needs the assignment_id of such a draw."
    )


def _notes(batch: Sequence[Any], ignored: Counter[str], rejected: list[Rejection], now: int) -> list[str]:
    """A few of the events that will not count, for an operator to look at."""
    time = clock.iso(now) if ignored or rejected else ""
    notes = [
        {"time": time, "outcome": "ignored", "event": name, "detail": "No metric uses this event."}
        for name, _ in ignored.most_common(_NOTES)
    ]
    for rejection in rejected[:_NOTES]:
        event = batch[rejection["index"]]
        name = event.get("event") if isinstance(event, dict) else None
        shown = name[:80] if isinstance(name, str) and name.isprintable() else ""
        notes.append({"time": time, "outcome": "rejected", "event": shown, "detail": rejection["detail"]})
    return [msgspec.json.encode(note).decode() for note in notes]
