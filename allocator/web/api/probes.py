"""Liveness and readiness, each answered by the worker that takes the call."""

from fastapi import APIRouter

from allocator.core.errors import Unavailable
from allocator.web.api.context import Here

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The worker is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(here: Here) -> dict[str, str]:
    """The worker has its definitions. It stays ready while Redis is down, for it can still assign."""
    here.node.snapshot.check_ready()
    if here.draining:
        raise Unavailable("This node is shutting down.", "draining")
    return {"status": "ready"}
