"""`/admin`: the state of the node, the store and the event pipeline."""

from dataclasses import dataclass

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from allocator.service.control.status import event_health, forget_node, status
from allocator.service.recovery import rebuilding
from allocator.web.api.admin import Noted, Signed, admin_token, options_of
from allocator.web.api.context import Here
from allocator.web.api.errors import Json

router = APIRouter(prefix="/admin", tags=["operations"], dependencies=[Depends(admin_token)])


class Reset(Noted):
    force: bool = Field(
        default=False,
        description="Serve other experiments if Redis holds them, or do without a broken archive.",
    )


@dataclass(frozen=True)
class Done:
    """What was done, in a sentence."""

    detail: str


@router.get("/status")
async def get_status(here: Here) -> Response:
    """Redis, the nodes, the backlogs and the alarms. It answers while Redis is down."""
    return Json(await status(here.node))


@router.get("/events")
async def get_event_health(here: Here) -> Response:
    """What became of events in the last one to two hours and the last day, and the latest refused ones."""
    return Json(await event_health(here.node))


@router.delete("/nodes/{node}", status_code=204)
async def delete_node(node: str, here: Here) -> Response:
    """Stop waiting for the journal of a node that will not come back."""
    await forget_node(here.node, node)
    return Response(status_code=204)


@router.post("/rebuild")
async def rebuild(request: Request, here: Here, name: Signed) -> Response:
    """After Redis has lost its data: fill it again from the archive and the journals.

    It answers once Redis takes events again. The status then shows the ledger's and the counter's progress.
    """
    _, author = await options_of(request, Noted, name)
    return Json(Done(await rebuilding.rebuild(here.node, author)))


@router.post("/reset")
async def reset(request: Request, here: Here, name: Signed) -> Response:
    """Rebuild, and do without the archive if that has been lost too."""
    options, author = await options_of(request, Reset, name)
    return Json(Done(await rebuilding.reset(here.node, author, options.force)))
