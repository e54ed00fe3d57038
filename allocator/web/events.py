"""`/events`."""

from fastapi import APIRouter, Depends, Request, Response

from allocator.service.ingest import ingest
from allocator.web.bodies import parse_items, read_body
from allocator.web.context import Here, Holder
from allocator.web.errors import Json

router = APIRouter(tags=["events"], dependencies=[Depends(Holder("events"))])


@router.post("/events")
async def post_events(request: Request, here: Here) -> Response:
    """Take one event, an array or NDJSON, plain or gzip. A bad event never fails the rest."""
    batch = parse_items(await read_body(request))
    receipt = await ingest(here.node, batch)
    if batch and len(receipt["rejected"]) == len(batch):
        first = receipt["rejected"][0]["detail"]
        detail = first if len(batch) == 1 else f"Every event was rejected; the first because: {first}"
        return Json({"error": "invalid", "detail": detail, **receipt}, 422)
    return Json(receipt)
