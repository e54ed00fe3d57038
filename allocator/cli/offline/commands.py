"""Commands that need no server. Each imports its libraries when it runs, to keep `--help` quick."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer
from typer import Option

from allocator.core.errors import Invalid

app = typer.Typer()

Result = TypeVar("Result")


AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Alpha = Annotated[float, Option(help="The chance of a false winner that you accept.")]


@app.command()
def simulate(
    rates: Annotated[str, Option(metavar="0.04,0.05", help="Each variant's true rate, the control's first.")],
    users: Annotated[int, Option(help="Users in each run, over all variants.")],
    batch: Annotated[int, Option(help="Users between updates and between looks at the verdict.")] = 50,
    runs: Annotated[int, Option(help="How many experiments to simulate.")] = 2000,
    strategy: Annotated[Literal["split", "bandit"], Option(help="How users are allocated.")] = "bandit",
    floor: Annotated[
        float | None, Option(help="A bandit's least percent for any variant.", show_default="20 / variants")
    ] = None,
    min_users: Annotated[int, Option(help="Users in each variant before a bandit's weights move.")] = 100,
    trend: Annotated[float, Option(help="How much every rate rises from the first user to the last.")] = 0,
    delays: Annotated[
        str | None, Option(metavar="0,60", help="Each variant's mean delay to convert, in batches.")
    ] = None,
    goal: Annotated[Literal["higher", "lower"], Option(help="Which rate is better.")] = "higher",
    alpha: Alpha = 0.05,
    seed: Annotated[int, Option(help="The same seed gives the same result.")] = 0,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw regret and the estimates, as .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run many experiments through the service's own weights and tests."""
    from rich.console import Console
    from rich.progress import Progress

    from allocator.cli.offline.view import print_simulation
    from allocator.stats import simulate as simulation

    scenario = simulation.Scenario(
        rates=_numbers(rates, "--rates"),
        users=users,
        batch=batch,
        strategy=strategy,
        floor=floor,
        min_users=min_users,
        trend=trend,
        delays=None if delays is None else _numbers(delays, "--delays"),
        goal=goal,
        alpha=alpha,
    )
    if plot:
        from allocator.cli.offline import plot as offline_plot

        offline_plot.check_destination(plot)
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Simulating", total=runs)
        outcome = simulation.simulate(scenario, runs, seed, lambda done: progress.advance(task, done))
    _show(outcome.summary(), as_json, print_simulation)
    if plot:
        offline_plot.plot(outcome, plot)


def _numbers(text: str, option: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise Invalid(f"{option} must be numbers with commas between them, not {text!r}.") from None


def _show(result: Result, as_json: bool, view: Callable[[Result], None]) -> None:
    if as_json:
        typer.echo(json.dumps(result, indent=2, allow_nan=False, default=asdict))
    else:
        view(result)
