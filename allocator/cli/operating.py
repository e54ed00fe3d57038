"""The operator's commands: `status`, `backup`, `restore`, `rebuild`, `reset` and `forget-node`."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from allocator.cli.remote.connection import AsJson, Connection, DataDirOption, Url
from allocator.core.errors import Refusal, Unavailable

if TYPE_CHECKING:
    from allocator.service.settings import Settings

app = typer.Typer()

_FOLLOW_SECONDS = 0.5
_PANEL = "Operating a node"
RedisUrl = Annotated[
    str | None,
    Option(envvar="ALLOCATOR_REDIS_URL", metavar="URL", help="As for serve.", show_default="the private one"),
]


@app.command(rich_help_panel=_PANEL)
def status(url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """Show Redis, the nodes, the backlogs and the alarms. The exit status is 1 if there is a problem."""
    found = Connection(url, data_dir).call("GET", "/admin/status")
    print(json.dumps(found, indent=2) if as_json else "\n".join(_status_lines(found)))
    raise typer.Exit(1 if found["problems"] else 0)


@app.command(rich_help_panel=_PANEL)
def backup(
    file: Annotated[Path, Argument(help="Where to write it.", dir_okay=False)],
    data_dir: DataDirOption = None,
    redis_url: RedisUrl = None,
) -> None:
    """Copy one instant's state to a file, while the service goes on answering."""
    import asyncio
    from contextlib import aclosing

    from allocator.service import clock
    from allocator.service.node import connect
    from allocator.service.recovery import backups
    from allocator.store.disk.backup_file import Summary

    settings = _settings(data_dir=data_dir, redis_url=redis_url)
    own_archive = settings.model_copy(update={"archive": None}).archive_uri

    async def run() -> Summary:
        async with aclosing(connect(settings)) as client:
            return await backups.back_up(client, file, own_archive)

    with _refusing(f"{file} cannot be written"):
        taken = asyncio.run(run())
    print(f"Wrote {file}: {_experiments(len(taken.generations))}, as of {clock.iso(taken.taken_at)}.")
    if taken.archive and not taken.with_archive:
        print("The log's older part is in the archive, which is not in this file: keep that too.")


@app.command(rich_help_panel=_PANEL)
def restore(
    file: Annotated[Path, Argument(help="A backup.", exists=True, dir_okay=False)],
    force: Annotated[bool, Option("--force", help="Replace the data that Redis holds.")] = False,
    data_dir: DataDirOption = None,
    redis_url: RedisUrl = None,
    archive: Annotated[
        str | None, Option(metavar="URI", help="As for serve.", show_default="in the data directory")
    ] = None,
) -> None:
    """Load a backup into Redis, and catch it up from the archive and the journals. Run it on a node."""
    import asyncio
    from contextlib import aclosing

    from allocator.service import clock
    from allocator.service.node import Node
    from allocator.service.recovery import backups

    settings = _settings(data_dir=data_dir, redis_url=redis_url, archive=archive)
    if not (settings.data_dir / "node-id").exists():
        raise Refusal(f"{settings.data_dir} is no node's data directory: start one, and give its --data-dir.")

    async def run() -> backups.Restored:
        node = Node(settings)
        async with aclosing(node.client):
            restored = await backups.restore(node, file, force)
            await backups.wait_for_ledger(node)
            return restored

    with _refusing("The restore failed"):
        taken, kept, is_read_only = asyncio.run(run())
    when = clock.iso(taken.taken_at)
    print(f"Restored {_experiments(len(taken.generations))}, as of {when}.")
    if kept:
        print(f"Kept the newer definitions of {_experiments(kept)}.")
    print("What came later follows from the archive and the journals, as far as they have it.")
    if is_read_only:
        print("Another Redis may be using the archive, so this one only reads it: see `allocator status`.")


@app.command(rich_help_panel=_PANEL)
def rebuild(
    note: Annotated[str | None, Option(help="Why, for the history.")] = None,
    no_wait: Annotated[bool, Option("--no-wait", help="Return as soon as events are taken again.")] = False,
    url: Url = None,
    data_dir: DataDirOption = None,
) -> None:
    """After Redis has lost its data: fill it again from the archive and the journals."""
    connection = Connection(url, data_dir)
    print(connection.call("POST", "/admin/rebuild", {"note": note})["detail"], flush=True)
    if not no_wait:
        _follow_rebuild(connection)


@app.command(rich_help_panel=_PANEL)
def reset(
    force: Annotated[
        bool, Option("--force", help="Serve another Redis's experiments, or do without a broken archive.")
    ] = False,
    note: Annotated[str | None, Option(help="Why, for the history.")] = None,
    url: Url = None,
    data_dir: DataDirOption = None,
) -> None:
    """Rebuild, and do without the archive if that has been lost too."""
    print(Connection(url, data_dir).call("POST", "/admin/reset", {"force": force, "note": note})["detail"])


@app.command(rich_help_panel=_PANEL)
def forget_node(
    node: Annotated[str, Argument(help="Its id, as status shows it.")],
    url: Url = None,
    data_dir: DataDirOption = None,
) -> None:
    """Stop waiting for the journal of a node that will not come back."""
    Connection(url, data_dir).call("DELETE", f"/admin/nodes/{quote(node, safe='')}")
    print(f"No longer waiting for node {node}.")


def _follow_rebuild(connection: Connection) -> None:
    """It goes on if this is interrupted."""
    shown, problems = "", set[str]()
    while True:
        found = connection.call("GET", "/admin/status")
        if found["store_lost"]:
            raise Refusal("Redis has lost the data again.")
        if found["ledger_stuck"]:
            raise Refusal(" ".join(found["problems"]))
        if found["redis_up"] and not (line := ", ".join(_progress(found))):
            print("The ledger and the reports are complete.")
            return
        if found["redis_up"] and line != shown:
            print(shown := line, flush=True)
        for problem in sorted(set(found["problems"]) - problems):
            print(problem, flush=True)
        problems |= set(found["problems"])
        time.sleep(_FOLLOW_SECONDS)


def _progress(found: dict[str, Any]) -> Iterator[str]:
    if found["ledger_percent"] is not None:
        yield f"ledger {found['ledger_percent']}% refilled"
    if found["counter_percent"] is not None:
        yield f"log {found['counter_percent']}% read for counting"


def _settings(**options: object) -> "Settings":
    from allocator.runtime.serve import settings_from
    from allocator.store.disk.datadir import REDIS_SOCKET, DataDir

    settings = settings_from(options)
    if not settings.redis_url and not (DataDir(settings.data_dir).run / REDIS_SOCKET).exists():
        raise Unavailable(
            f"No private Redis is running in {settings.data_dir}: start `allocator serve`, or give "
            "--data-dir or --redis-url."
        )
    return settings


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{what}: {error.strerror or error}.") from None


def _experiments(count: int) -> str:
    return f"{count:,} experiment{'s' * (count != 1)}"


def _status_lines(found: dict[str, Any]) -> Iterator[str]:
    def figure(name: str, unit: str) -> str:
        return "unknown" if found[name] is None else f"{found[name]:,.0f} {unit}"

    yield f"Redis    {'has lost the data' if found['store_lost'] else 'up' if found['redis_up'] else 'down'}"
    yield f"Journal  {figure('journal_backlog_bytes', 'bytes not yet in Redis')}"
    yield f"Stream   {figure('stream_bytes', 'bytes not yet archived')}"
    yield f"Inbox    {figure('inbox_events', 'events not yet counted')}"
    yield f"Counter  {figure('counter_age_seconds', 's behind')}"
    if progress := ", ".join(_progress(found)):
        yield f"Rebuild  {progress}"
    yield f"Updater  {figure('updater_age_seconds', 's since its last pass')}"
    for node in found["nodes"]:
        which = " (this one)" * (node["id"] == found["node"])
        # A node that has drained nothing since it started gives no time at all.
        lag = f"{node['lag_seconds']:,.1f} s behind" if node["lag_seconds"] < 1e9 else "catching up"
        yield f"Node     {node['id']}{which}: heard {node['silent_seconds']:,.1f} s ago, {lag}"
    for key, alarms in found["alarms"].items():
        yield f"Alarm    {key}: {', '.join(alarms)}"
    yield ""
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        yield "No problems."
