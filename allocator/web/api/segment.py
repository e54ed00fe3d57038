"""Segment's tracking API, mapped onto the same ingestion as `/events`."""

import asyncio
import base64
import re
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from allocator.core import limits
from allocator.core.errors import Invalid, TooLarge
from allocator.core.events import instant
from allocator.core.ids import json_kind
from allocator.service import clock
from allocator.service.tokens import bearer
from allocator.web.api.bodies import in_turn
from allocator.web.api.context import Context, authorization, context_of
from allocator.web.api.errors import Json, error_response
from allocator.web.api.parsing import parse_large_json

router = APIRouter(prefix="/v1", tags=["Segment"])

# A key in the body cannot be checked until the body is read. This is twice Segment's own limit on a batch.
STRANGERS_BYTES = 1 << 20
_OTHER_CALLS = ("identify", "page", "screen", "group", "alias")
_TRANSIT_MS = 2_000
_BETWEEN_YIELDS = 500
_AMOUNT = re.compile(r"(-?\$?|\$-)([0-9]{1,20}|[1-9][0-9]{0,2}(,[0-9]{3}){1,6})(\.[0-9]{1,20})?")
_ORDER_COMPLETED = re.compile(r"order[ _-]?completed|completed[ _-]?order", re.IGNORECASE)


@router.post("/track")
async def segment_track(request: Request) -> Response:
    """Take one `track` call. The write key is the events token."""
    return await _receive(request, batched=False)


@router.post("/batch")
async def segment_batch(request: Request) -> Response:
    """Take a batch, and pass over the calls that are not `track`. The write key is the events token."""
    return await _receive(request, batched=True)


async def _receive(request: Request, batched: bool) -> Response:
    here, arrived = await context_of(request), clock.now()
    key = _write_key(authorization(request))
    key_in_body = not key and "events" not in here.tokens.open
    if not key_in_body:
        here.tokens.admit("events", key)

    async def work(body: bytes) -> Response:
        envelope = await parse_large_json(body)
        if key_in_body:
            here.tokens.admit("events", _key_in(envelope))
        return await _ingest(here, _messages(envelope, batched), _instant(envelope.get("sentAt")), arrived)

    try:
        limit = STRANGERS_BYTES if key_in_body else limits.BODY_BYTES
        return await in_turn(request, here.event_turns, work, limit)
    except Invalid as invalid:
        # Of the refusals, only 400 stops every Segment client from retrying.
        return error_response(invalid, status=400)


def _messages(envelope: Any, batched: bool) -> list[Any]:
    if type(envelope) is not dict:
        raise Invalid(f"The body must be an object, not {json_kind(envelope)}.")
    messages = envelope.get("batch") if batched else [envelope]
    if type(messages) is not list:
        raise Invalid("batch is required, as an array of calls.")
    if len(messages) > limits.EVENTS:
        raise TooLarge(f"The batch has {len(messages)} calls; the limit is {limits.EVENTS}.")
    return messages


async def _ingest(here: Context, messages: list[Any], sent: int | None, arrived: int) -> Response:
    tracked: list[int] = []
    events: list[Any] = []
    for start in range(0, len(messages), _BETWEEN_YIELDS):
        if start:
            await asyncio.sleep(0)
        some = enumerate(messages[start : start + _BETWEEN_YIELDS], start)
        places = [at for at, one in some if type(one) is not dict or one.get("type") not in _OTHER_CALLS]
        mapped = [_event(messages[at]) for at in places]
        _correct_clock(mapped, sent, arrived)
        tracked += places
        events += mapped
    receipt = await here.ingester.ingest(events)
    for rejection in receipt["rejected"]:
        rejection["index"] = tracked[rejection["index"]]
    # 200 even if every event was rejected, for a client would send them again.
    return Json({"success": True, **receipt, "skipped": len(messages) - len(tracked)})


def _key_in(envelope: Any) -> bytes:
    given = envelope.get("writeKey") if type(envelope) is dict else None
    return given.encode(errors="replace") if type(given) is str else b""


def _write_key(header: bytes) -> bytes:
    if header[:6].lower() == b"basic ":
        with suppress(ValueError):
            return base64.b64decode(header[6:]).removesuffix(b":")
    return bearer(header)


def _event(message: Any) -> Any:
    """The message itself, with an event's fields added: that is cheaper than a copy."""
    if type(message) is not dict:
        return message
    get = message.get
    properties = get("properties")
    value = assignment = None
    if "currency" in message:
        del message["currency"]
    if type(properties) is dict:
        value, assignment = properties.get("revenue"), properties.get("assignment_id")
        if type(value) is not float and type(value) is not int:
            value = _value(properties, get("event"))
        if "currency" in properties:
            # Moved, so that `where` finds it in capitals, as it does at `/events`.
            message["currency"] = properties.pop("currency")
    message["user_id"], message["anonymous_id"] = get("userId"), get("anonymousId")
    message["event_id"] = get("messageId")
    message["value"], message["assignment_id"] = value, assignment
    return message


def _value(properties: dict[str, Any], event: object) -> float | None:
    """The first amount that can be read. With none, the event still counts as a conversion."""
    for name in ("revenue", "value"):
        if name in properties and (amount := _amount(properties[name])) is not None:
            return amount
    # Elsewhere a total may be of anything, such as search results.
    if "total" in properties and type(event) is str and _ORDER_COMPLETED.fullmatch(event):
        return _amount(properties["total"])
    return None


def _amount(given: object) -> float | None:
    if type(given) is float or type(given) is int:
        return given
    if type(given) is str and _AMOUNT.fullmatch(given.strip()):
        return float(given.replace("$", "").replace(",", ""))
    return None


def _correct_clock(events: list[Any], sent: int | None, arrived: int) -> None:
    """As Segment does, take `sentAt` to be now. Else a slow phone dates a purchase before its enrolment."""
    if sent is None or abs(arrived - sent) <= _TRANSIT_MS:
        return
    for event in events:
        # One with `receivedAt` has been through Segment, and was corrected there.
        if type(event) is dict and "receivedAt" not in event:
            time = _instant(event.get("timestamp"))
            # A time after `sentAt` was not read from the same clock.
            if time is not None and time <= sent + _TRANSIT_MS:
                event["timestamp"] = time + arrived - sent


def _instant(timestamp: object) -> int | None:
    try:
        return None if timestamp is None else instant(timestamp)
    except Invalid:
        return None
