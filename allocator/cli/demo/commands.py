"""`allocator demo`: a throwaway server, with simulated visitors."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
) -> None:
    """Watch a split, a ramp and a bandit run on simulated visitors. Nothing is kept."""
    from allocator.cli.demo.server import run_demo

    run_demo(port)
