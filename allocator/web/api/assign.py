"""`/assign`. The fast lane answers most of these calls itself, through the same functions."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from allocator.core import limits
from allocator.core.errors import Invalid, Refusal, TooLarge
from allocator.core.ids import json_kind
from allocator.service.assign.assigner import Answer, Ask, Assigner
from allocator.web.api import asks
from allocator.web.api.bodies import in_turn, read_body
from allocator.web.api.context import Context, Here, Holder
from allocator.web.api.errors import Json, error_body
from allocator.web.api.parsing import parse_json, parse_large_json

router = APIRouter(tags=["assign"], dependencies=[Depends(Holder("assign"))])

NO_STORE = {"Cache-Control": "no-store"}
_SLICE = 100  # of a batch, answered between turns of the event loop


@router.get("/assign")
async def assign_by_query(request: Request, here: Here) -> Response:
    """Assign a user. Attributes go as `attr.country=KR`."""
    return await _answer(here.assigner, asks.from_query(request.scope["query_string"]))


@router.post("/assign")
async def assign_by_body(request: Request, here: Here) -> Response:
    """Assign a user."""
    item = parse_json(await read_body(request, asks.BODY_BYTES))
    return await _answer(here.assigner, asks.from_json(item, asks.peek_in(request.scope["query_string"])))


@router.post("/assign/batch")
async def assign_batch(request: Request, here: Here) -> Response:
    """Assign up to 10,000 users: an array of answers or errors, in order."""
    peek = asks.peek_in(request.scope["query_string"])
    answers = await in_turn(request, here.batch_turns, partial(_assign_all, here, peek))
    if len(answers) <= _SLICE:
        return Json(b"[%s]" % _rendered(answers), headers=NO_STORE)

    # Streamed, for with large payloads the whole could run to hundreds of megabytes. The turn is over by
    # then, so a slow reader holds up nobody.
    async def slices() -> AsyncIterator[bytes]:
        for start in range(0, len(answers), _SLICE):
            yield (b"," if start else b"[") + _rendered(answers[start : start + _SLICE])
            await asyncio.sleep(0)
        yield b"]"

    return StreamingResponse(slices(), headers=NO_STORE, media_type=Json.media_type)


async def _answer(assigner: Assigner, ask: Ask) -> Response:
    outcome, user, assignment_id = await assigner.assign(ask)
    return Json(outcome.json(user, assignment_id), headers=NO_STORE)


async def _assign_all(here: Context, peek: bool, body: bytes) -> list[Answer | Refusal]:
    items = await parse_large_json(body)
    if not isinstance(items, list):
        raise Invalid(f"The body must be an array of requests, not {json_kind(items)}.")
    if len(items) > limits.BATCH:
        raise TooLarge(f"The batch has {len(items)} requests; the limit is {limits.BATCH}.")
    here.node.snapshot.check_ready()
    answers: list[Answer | Refusal] = []
    for start in range(0, len(items), _SLICE):
        if start:
            await asyncio.sleep(0)  # a slice that is all refused waits for nothing
        some = items[start : start + _SLICE]
        answers += await here.assigner.assign_many([_ask(item, peek) for item in some])
    return answers


def _rendered(answers: list[Answer | Refusal]) -> bytes:
    return b",".join(
        [
            msgspec.json.encode(error_body(answer))
            if isinstance(answer, Refusal)
            else answer[0].json(*answer[1:])
            for answer in answers
        ]
    )


def _ask(item: Any, peek: bool) -> Ask | Refusal:
    try:
        return asks.from_json(item, peek)
    except Refusal as refusal:
        return refusal
