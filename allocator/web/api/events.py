"""`/events`."""

from functools import partial

from fastapi import APIRouter, Depends, Request, Response

from allocator.core.errors import Invalid
from allocator.web.api.bodies import in_turn
from allocator.web.api.context import Context, Here, Holder
from allocator.web.api.errors import Json
from allocator.web.api.parsing import parse_items

router = APIRouter(tags=["events"], dependencies=[Depends(Holder("events"))])


@router.post("/events")
async def post_events(request: Request, here: Here) -> Response:
    """Take one event, an array or NDJSON, plain or gzip. A bad event never fails the rest."""
    return await in_turn(request, here.event_turns, partial(_ingest, request, here))


async def _ingest(request: Request, here: Context, body: bytes) -> Response:
    try:
        batch = await parse_items(body)
    except Invalid as invalid:
        if not _is_lenient(request):
            raise
        batch = [invalid]
    receipt = await here.ingester.ingest(batch)
    if batch and len(receipt["rejected"]) == len(batch) and not _is_lenient(request):
        first = receipt["rejected"][0]["detail"]
        detail = first if len(batch) == 1 else f"Every event was rejected; the first because: {first}"
        return Json({"error": "invalid", "detail": detail, **receipt}, 422)
    return Json(receipt)


def _is_lenient(request: Request) -> bool:
    """Some senders retry every refusal, and one bad record alone in a batch would stop them for good."""
    return request.query_params.get("lenient") == "true"
