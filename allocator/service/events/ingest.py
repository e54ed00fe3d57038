"""Taking events in. They are checked, stored whole in the inbox, and counted from there a moment later."""

import asyncio
import struct
from collections import Counter
from collections.abc import Sequence
from random import getrandbits
from typing import Any, TypedDict

from xxhash import xxh3_64_intdigest

from allocator.core import events, limits
from allocator.core.errors import Invalid, TooLarge, Unavailable
from allocator.core.ids import digest_in, quoted, ticket_in
from allocator.service import clock
from allocator.service.events.targets import Targets, channel
from allocator.service.node import Node
from allocator.store.redis.inbox import MOST_FRESH, Delivery

_pack = struct.Struct("<QqdQQQ??11s").pack  # as the inbox's `ROW`
_BETWEEN_YIELDS = 250
_BUSY_SECONDS = 10.0
_NOTES = 20


class Rejection(TypedDict):
    index: int
    detail: str


class Receipt(TypedDict):
    accepted: int
    ignored: dict[str, int]
    rejected: list[Rejection]


async def ingest(node: Node, batch: Sequence[Any]) -> Receipt:
    """An item may already be an `Invalid`, such as a line that was not JSON."""
    if len(batch) > limits.EVENTS:
        raise TooLarge(f"The batch has {len(batch)} events; the limit is {limits.EVENTS}.")
    # After an outage, this process may not have heard of the metric that an event is for.
    if node.snapshot.stale:
        await node.snapshot.refresh()
    targets, now = node.snapshot.view(Targets), clock.now()
    rows: list[bytes] = []
    ignored: Counter[str] = Counter()
    rejected: list[Rejection] = []
    for index, event in enumerate(batch):
        if index % _BETWEEN_YIELDS == _BETWEEN_YIELDS - 1:
            await asyncio.sleep(0)
        try:
            name = events.event_name(event)
            time, value, user, anonymous, event_id = checked = events.check(event, now)
            shared = targets.by_user.get(name)
            if shared and not event.get("assignment_id"):
                rows.append(
                    _pack(shared, time, value, user, anonymous, event_id or getrandbits(64), event_id, 0, b"")
                )
            elif shared or name in targets.by_ticket:
                rows += _rows_by_assignment(targets, name, checked, event.get("assignment_id"))
            else:
                events.check_unknown_name(name)
                ignored[name] += 1
        except Invalid as invalid:
            rejected.append({"index": index, "detail": invalid.detail})

    tallies = {"ignored": ignored.total(), "rejected": len(rejected)}
    tallies["accepted"] = len(batch) - sum(tallies.values())
    try:
        await _store(node, Delivery(b"".join(rows), now, tallies, _notes(batch, ignored, rejected, now)))
    except Unavailable:
        # A batch that is all rejected gains nothing by a retry.
        if rows or ignored:
            raise
    for outcome, count in tallies.items():
        node.meter.count("events", outcome, by=count)
    return {"accepted": tallies["accepted"], "ignored": dict(ignored), "rejected": rejected}


def _rows_by_assignment(
    targets: Targets, name: str, checked: events.Checked, assignment: object
) -> list[bytes]:
    time, value, user, anonymous, event_id = checked
    identity = (event_id or getrandbits(64), event_id, 0)
    text = assignment if isinstance(assignment, str) and assignment.isascii() else ""
    rows = []
    if ticket := ticket_in(text):
        secret = targets.secrets.get(ticket.generation)
        if secret and ticket.is_signed(text, secret):
            own = channel(name, ticket.generation.hex(), ticket.phase)
            enrolment = ticket.time.to_bytes(6) + ticket.cell
            rows.append(_pack(own, time, value, xxh3_64_intdigest(text.encode()), 0, *identity, enrolment))
    elif digest := digest_in(text):
        assigned = int.from_bytes(digest)
        user, anonymous = user or assigned, anonymous or (assigned if user and user != assigned else 0)
    if name in targets.by_user and (user or anonymous):
        rows.append(_pack(targets.by_user[name], time, value, user, anonymous, *identity, b""))
    if rows:
        return rows
    if digest_in(text):
        # That answer was no draw, as outside the traffic: its event is one that matches no enrolment.
        return [_pack(channel(name), time, value, user, anonymous, *identity, b"")]
    if not assignment:
        raise Invalid(f"{quoted(name)} is counted per request, so it needs the assignment_id of such a draw.")
    raise Invalid("assignment_id is not one that this service gave out.")


async def _store(node: Node, delivery: Delivery) -> None:
    async def has_room() -> bool:
        return (await node.inbox.backlog()).fresh <= MOST_FRESH

    while (status := await node.inbox.put(delivery)) != "stored":
        patience = _BUSY_SECONDS - (clock.now() - delivery.arrival) / 1000
        if status == "full" or patience < 0 or not await clock.wait_until(has_room, patience):
            raise Unavailable("Events are arriving faster than they can be counted: retry.", "inbox_full")


def _notes(
    batch: Sequence[Any], ignored: Counter[str], rejected: list[Rejection], now: int
) -> list[dict[str, Any]]:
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
    return notes
