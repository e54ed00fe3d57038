"""The Redis that `serve` runs when it is given no other: persistent, and on a Unix socket only."""

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from allocator.core.errors import Refusal
from allocator.service.settings import Settings
from allocator.store.disk.datadir import REDIS_SOCKET, DataDir
from allocator.store.redis import versions

_NAMES = ("redis-server", "valkey-server")
_VERSION = re.compile(r" v=(\d[\w.]*)")


@cache
def program() -> str:
    """The first on PATH that is new enough. Redis comes first, for Valkey cannot read all its files."""
    unfit = []
    for path in _on_path():
        version = _version_of(path)
        if version and not versions.is_too_old(version):
            return path
        unfit.append(f"{path} is version {version}" if version else f"{path} does not tell its version")
    if unfit:
        raise Refusal(
            f"{unfit[0]}, and {versions.NEEDED}: put one on PATH, as `make run` does, or give --redis-url."
        )
    install = "brew install redis" if sys.platform == "darwin" else "sudo apt-get install redis-server"
    raise Refusal(f"Neither redis-server nor valkey-server is on PATH: run `{install}`, or give --redis-url.")


def _on_path() -> Iterator[str]:
    for name in _NAMES:
        for folder in os.get_exec_path():
            if path := shutil.which(name, path=folder):
                yield path


def _version_of(path: str) -> str | None:
    try:
        said = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = _VERSION.search(said)
    return found[1] if found else None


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
