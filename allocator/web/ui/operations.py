"""The event pipeline's page, and the node's."""

from contextlib import suppress

from fastapi import Request, Response

from allocator.core.errors import Unavailable
from allocator.service.control.admin import Author
from allocator.service.control.status import event_health, status
from allocator.service.recovery.rebuilding import rebuild
from allocator.web.api.context import Here
from allocator.web.ui.access import Posted, SignedIn
from allocator.web.ui.pages import go_to, page_router, render

router = page_router()


@router.get("/events")
async def events_page(request: Request, here: Here, _: SignedIn) -> Response:
    health, events = await status(here.node), None
    with suppress(Unavailable):
        events = await event_health(here.node)
    experiments = [one for one in here.node.snapshot.experiments() if one.open_phase]
    names = sorted(
        {name for one in experiments for metric in one.definition.metrics for name in metric.event_names}
    )
    return render(request, "events", status=health, events=events, names=names)


@router.get("/status")
async def status_page(request: Request, here: Here, _: SignedIn) -> Response:
    return render(request, "status", status=await status(here.node))


@router.post("/rebuild")
async def rebuild_redis(here: Here, session: SignedIn, _: Posted) -> Response:
    await rebuild(here.node, Author(session.name))
    return go_to("/ui/status")
