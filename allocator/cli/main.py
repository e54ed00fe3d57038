"""The `allocator` command. Each subcommand imports what it needs when it runs, to keep `--help` quick."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from allocator.cli import operating
from allocator.cli.demo import commands as demo
from allocator.cli.offline import analyzing, evaluating, planning
from allocator.cli.offline import commands as offline
from allocator.cli.remote import commands as remote
from allocator.cli.terminal import inert
from allocator.core.errors import Refusal

app = typer.Typer(
    help="Online traffic allocation: splits, staged ramps, holdouts and Thompson sampling.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def serve(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="0 takes any free one.", show_default="8000")] = None,
    workers: Annotated[
        int | None, Option(help="Serving processes.", show_default="one a core, 2 to 8")
    ] = None,
    data_dir: Annotated[Path | None, Option(help="This node's own files.", show_default=".allocator")] = None,
    redis_url: Annotated[str | None, Option(help="Redis to use.", show_default="a private one")] = None,
    archive: Annotated[
        str | None, Option(help="A folder or s3:// URI for the log.", show_default="in the data directory")
    ] = None,
) -> None:
    """Run the service. Each option is also a variable, such as ALLOCATOR_REDIS_URL."""
    options = dict(locals())
    from allocator.runtime.serve import serve

    serve(options)


for commands in (demo, remote, analyzing, planning, offline, evaluating, operating):
    app.add_typer(commands.app)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Refusal as refusal:
        sys.exit(f"Error: {inert(refusal.detail)}")
