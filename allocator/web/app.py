"""The application that a worker runs: the calls that are quick to answer."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from allocator.service.assign.assigner import Assigner
from allocator.service.events.ingest import Ingester
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.service.tokens import Tokens
from allocator.web.api import assign, events, ofrep, probes, segment
from allocator.web.api.browsers import Browsers
from allocator.web.api.context import Context
from allocator.web.api.errors import handle_errors
from allocator.web.api.spool import Room


def front_app(settings: Settings, more_state: Callable[[Node], dict[str, Any]] = lambda _: {}) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        node = Node(settings)
        assigner, ingester = Assigner(node), Ingester(node)
        async with node.running(serving=True), assigner.running():
            with closing(ingester):
                context = Context(node, Tokens(settings), assigner, ingester, Room(node.data.run))
                yield {"context": context, **more_state(node)}

    app = FastAPI(
        title="allocator",
        version=version("traffic-allocator"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    handle_errors(app)
    app.add_middleware(Browsers)
    for module in (assign, events, segment, ofrep, probes):
        app.include_router(module.router)
    return app
