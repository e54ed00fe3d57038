"""One uvicorn server on a socket that `serve` has opened."""

import asyncio
import gc
import socket

import uvicorn
from starlette.types import ASGIApp

from allocator.core.fields import seconds
from allocator.service.settings import Settings
from allocator.web.transport.guard import GuardedProtocol
from allocator.web.transport.lane import FastLane

_TICKS_PER_SECOND = 10
_FINISH_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: Settings, stop: asyncio.Event, drain_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            http=FastLane,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=socket.SOMAXCONN,
            timeout_keep_alive=seconds(settings.keep_alive),
            timeout_lame_duck=drain_seconds,
            timeout_graceful_shutdown=_FINISH_SECONDS,
        )
        super().__init__(config)
        self._stop = stop
        FastLane.set_headers([])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # What exists by now lasts, and a full collection over it would stall every waiting request.
        gc.freeze()
        gc.set_threshold(20_000)

    async def on_tick(self, counter: int) -> bool:
        finished = await super().on_tick(counter) or self._stop.is_set()
        if counter % _TICKS_PER_SECOND == 0:
            FastLane.set_headers(self.server_state.default_headers)
            for connection in list(self.server_state.connections):
                if isinstance(connection, GuardedProtocol):
                    connection.sweep()
        self.lifespan.state["context"].draining = finished
        return finished
