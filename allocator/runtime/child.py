"""One of a node's processes, started as `python -m allocator.runtime.child ROLE LIFELINE [SOCKET]`.

Each role imports only what it uses, which keeps workers small and starts quick.
"""

import asyncio
import logging
import os
import signal
import socket
import sys

import uvloop

from allocator.service.settings import Settings
from allocator.store.disk.datadir import BACKOFFICE_SOCKET, DataDir

_NICENESS = 10  # workers come first, yet on a saturated core a tenth is left for a pause or a guardrail


async def _run(role: str, lifeline: int, listener: int | None) -> None:
    settings, stop, loop = Settings(), asyncio.Event(), asyncio.get_running_loop()

    def orphaned() -> None:
        loop.remove_reader(lifeline)
        stop.set()

    # Only `serve` holds the pipe's other end, so it closes however `serve` dies.
    loop.add_reader(lifeline, orphaned)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    if listener is not None:
        await _serve_http(role, settings, socket.socket(fileno=listener), stop)
    elif role == "drainer":
        from allocator.runtime.drainer_process import run_drainer

        await run_drainer(settings, stop)
    elif role == "counter":
        from allocator.runtime.counter_process import run_counter

        os.nice(_NICENESS)
        await run_counter(settings, stop)
    elif role == "archiver":
        from allocator.runtime.archiver_process import run_archiver

        os.nice(_NICENESS)
        await run_archiver(settings, stop)
    else:
        from allocator.runtime.updater_process import run_updater

        os.nice(_NICENESS)
        await run_updater(settings, stop)


async def _serve_http(role: str, settings: Settings, listener: socket.socket, stop: asyncio.Event) -> None:
    from allocator.web.transport.server import Server

    if role == "worker":
        from allocator.web.app import front_app
        from allocator.web.transport.relay import Relay

        relay = Relay(front_app(settings), DataDir(settings.data_dir).socket_path(BACKOFFICE_SOCKET))
        await Server(relay, settings, stop, settings.drain_seconds).serve([listener])
    else:
        from allocator.web.backoffice import whole_app

        os.nice(_NICENESS)
        await Server(whole_app(settings), settings, stop, 0).serve([listener])


def main() -> None:
    role, lifeline, *listener = sys.argv[1:]
    logging.basicConfig(format=f"%(asctime)s {role} %(levelname)s %(message)s", level=logging.WARNING)
    uvloop.run(_run(role, int(lifeline), int(listener[0]) if listener else None))


if __name__ == "__main__":
    main()
