"""The Redis that `serve` runs when it is given no other: persistent, and on a Unix socket only."""

import os
import shutil
import socket
import sys
from contextlib import suppress

from allocator.core.errors import Refusal
from allocator.service.settings import Settings
from allocator.store.disk.datadir import REDIS_SOCKET, DataDir


def program() -> str:
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if found is None:
        install = "brew install redis" if sys.platform == "darwin" else "sudo apt-get install redis-server"
        raise Refusal(
            f"Neither redis-server nor valkey-server is on PATH: run `{install}`, or give --redis-url."
        )
    return found


def command(settings: Settings, data: DataDir) -> list[str]:
    data.redis.mkdir(mode=0o700, exist_ok=True)
    options = {
        "port": "0",
        # From `dir`, so that it is short enough however deep the data directory is.
        "unixsocket": os.path.relpath((data.run / REDIS_SOCKET).resolve(), data.redis.resolve()),
        "unixsocketperm": "600",
        "dir": str(data.redis),
        "logfile": "redis.log",
        "loglevel": "warning",
        "maxmemory-policy": "noeviction",
        "save": "",
        "appendonly": "yes",
        # With `everysec`, Redis acknowledges writes that it is holding back during a slow fsync.
        "appendfsync": settings.redis_fsync,
        "auto-aof-rewrite-min-size": "512mb",
    }
    return [program(), *(word for name, value in options.items() for word in (f"--{name}", value))]


def shut_down(data: DataDir) -> None:
    """Ask the Redis of a `serve` that was killed to finish, if there is one."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(data.socket_path(REDIS_SOCKET))
        connection.sendall(b"SHUTDOWN\r\n")
        connection.recv(100)
