"""`allocator serve`: one node's workers, back office, drainer, counter, updater and, if need be, Redis."""

import asyncio
import http.client
import ipaddress
import os
import resource
import secrets
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from allocator.core.errors import Invalid, Refusal
from allocator.core.fields import refusal
from allocator.runtime import private_redis
from allocator.runtime.locks import sole_use
from allocator.runtime.supervisor import Child, Supervisor
from allocator.service.settings import Settings
from allocator.service.tokens import Tokens
from allocator.store.disk.datadir import BACKOFFICE_SOCKET, DataDir, write_whole
from allocator.store.disk.segments import check_formats

_MOST_DEFAULT_WORKERS = 8
_WORKERS_PER_BACKOFFICE = 4
_WORKERS_PER_ARCHIVER = 8  # the updater's process is the first
_END_SECONDS = 15
_SLOW_START_SECONDS = 10
_MOST_FILES = 65_536


def serve(options: Mapping[str, object], on_ready: Callable[[str, Settings], None] | None = None) -> None:
    """Run until SIGTERM or Ctrl-C. `options` override the variables of the same names."""
    settings = settings_from(options)
    Tokens(settings)
    if settings.redis_url:
        _check_shared_redis(settings.redis_url.get_secret_value())
    else:
        private_redis.program()
    family, address = _address(settings)
    data = DataDir(settings.data_dir.expanduser().resolve())
    try:
        data.create()
        data.snapshot()
        check_formats(data.journal)
    except OSError as error:
        raise Invalid(f"The data directory {data.root} cannot be used: {error.strerror}.") from None
    os.environ["ALLOCATOR_DATA_DIR"] = str(data.root)

    with sole_use(data) as lock, closing(_listen(settings, family, address)) as listener:
        _empty(data.run)
        environment = _environment(settings, data)
        url = _url(listener)
        with suppress(OSError):  # a node must start on a full disk too
            data.url.write_text(url)
        with closing(
            socket.create_server(data.socket_path(BACKOFFICE_SOCKET), family=socket.AF_UNIX)
        ) as backoffice:
            supervisor = Supervisor(_stages(settings, data, lock, listener, backoffice), environment)
            try:
                _run(supervisor, data, url, lambda: (on_ready or _welcome)(url, Settings()))
            finally:
                # Else callers would queue for workers that are no longer taking connections.
                listener.close()
                supervisor.end(settings.drain_seconds + _END_SECONDS)
                data.url.unlink(missing_ok=True)


def settings_from(options: Mapping[str, object]) -> Settings:
    """The options become variables, which is how a node's other processes learn of them."""
    os.environ.update(
        {f"ALLOCATOR_{name.upper()}": str(value) for name, value in options.items() if value is not None}
    )
    try:
        settings = Settings()
    except ValidationError as error:
        raise refusal(
            [{**one, "loc": [f"ALLOCATOR_{str(one['loc'][0]).upper()}"]} for one in error.errors()]
        ) from None
    if settings.redis_url:
        from allocator.store.redis.topology import Topology

        Topology(settings.redis_url.get_secret_value())
    return settings


def _check_shared_redis(url: str) -> None:
    from allocator.store.redis.topology import Topology

    topology = Topology(url)
    # `asyncio.run` would also wait for a name server that hangs.
    with closing(asyncio.new_event_loop()) as loop:
        try:
            loop.run_until_complete(topology.refuse_if_too_old())
        finally:
            loop.run_until_complete(topology.close())


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _address(settings: Settings) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    with _listening(settings):
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    if not ipaddress.ip_address(address[0]).is_loopback:
        _require_tokens(settings)
    return family, address


def _listen(settings: Settings, family: socket.AddressFamily, address: tuple[Any, ...]) -> socket.socket:
    with _listening(settings):
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)


@contextmanager
def _listening(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Refusal(
            f"Cannot listen on {settings.host}:{settings.port} ({reason}): try another --port or --host."
        ) from None


def _require_tokens(settings: Settings) -> None:
    missing = [
        f"ALLOCATOR_{role.upper()}_TOKEN"
        for role in ("admin", "assign", "events")
        if not getattr(settings, f"{role}_token")
    ]
    if missing:
        raise Invalid(
            f"{settings.host} can be reached from other machines, so set {', '.join(missing)} first."
        )


def _environment(settings: Settings, data: DataDir) -> dict[str, str]:
    # Each process has one core's work, and a library's own threads would only take the workers' time.
    environment = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **os.environ}
    if settings.admin_token is None:
        if not data.admin_token.exists():
            write_whole(data.admin_token, secrets.token_hex(24).encode())
        environment["ALLOCATOR_ADMIN_TOKEN"] = data.admin_token.read_text().strip()
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))
    return environment


def _stages(
    settings: Settings, data: DataDir, lock: int, listener: socket.socket, backoffice: socket.socket
) -> list[list[Child]]:
    lifeline, _held_until_exit = os.pipe()

    def child(role: str, *sockets: socket.socket) -> Child:
        files = [lifeline, *(one.fileno() for one in sockets)]
        # -P keeps the working directory, which may hold anything, off the import path.
        return Child(
            role,
            [sys.executable, "-P", "-m", "allocator.runtime.child", role, *map(str, files)],
            [lock, *files],
        )

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = settings.workers or min(max(cores, 2), _MOST_DEFAULT_WORKERS)
    hint = f" Its log is {data.redis / 'redis.log'}."
    return [
        [child("worker", listener) for _ in range(workers)],
        [
            child("updater"),
            child("counter"),
            *(child("archiver") for _ in range((workers - 1) // _WORKERS_PER_ARCHIVER)),
            *(child("backoffice", backoffice) for _ in range(-(-workers // _WORKERS_PER_BACKOFFICE))),
        ],
        [child("drainer")],
        []
        if settings.redis_url
        else [Child("private Redis", private_redis.command(settings, data), [lock], hint)],
    ]


def _run(supervisor: Supervisor, data: DataDir, url: str, on_ready: Callable[[], None]) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=_when_ready, args=(url, on_ready), daemon=True).start()
    while not stop.is_set():
        supervisor.tend()
        # On a system without /proc, a deep directory's sockets are behind a link that may be cleaned away.
        with suppress(OSError):
            data.socket_path(BACKOFFICE_SOCKET)
        time.sleep(0.2)


def _when_ready(url: str, on_ready: Callable[[], None]) -> None:
    warn_at: float | None = time.monotonic() + _SLOW_START_SECONDS
    while True:
        with (
            suppress(OSError),
            closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection,
        ):
            connection.request("GET", "/readyz")
            if connection.getresponse().status == 200:
                break
        if warn_at and time.monotonic() > warn_at:
            print(f"Listening on {url}, but not ready until Redis answers.", file=sys.stderr, flush=True)
            warn_at = None
        time.sleep(0.05)
    on_ready()


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _welcome(url: str, settings: Settings) -> None:
    data = DataDir(settings.data_dir)
    program = "allocator" if shutil.which("allocator") == sys.argv[0] else os.path.relpath(sys.argv[0])
    print(
        f"""allocator is serving on {url}

  Dashboard    {url}/ui
  API          {url}/docs
  Metrics      {url}/metrics
  Data         {data.root}{"" if settings.redis_url else ", with a private Redis"}
  Admin token  {"from ALLOCATOR_ADMIN_TOKEN" if settings.admin_token else f"in {data.admin_token}"}

Try, in another terminal:

  {program} apply examples/checkout.yaml --start
  curl '{url}/assign?experiment=checkout&user_id=u1'
""",
        flush=True,
    )
