"""`allocator plan`. It imports its libraries when it runs, to keep `--help` quick."""

from typing import Annotated, Literal

import typer
from typer import Option

from allocator.cli.offline.commands import Alpha, AsJson, _show

app = typer.Typer()


@app.command()
def plan(
    baseline: Annotated[float, Option(help="The control's rate, such as 0.04.")],
    target: Annotated[float, Option(help="The better rate that the test should detect.")],
    power: Annotated[float, Option(help="The chance of detecting it.")] = 0.8,
    alpha: Alpha = 0.05,
    one_sided: Annotated[bool, Option("--one-sided", help="Only an improvement matters.")] = False,
    variants: Annotated[int, Option(help="How many, the control included.")] = 2,
    daily_users: Annotated[float | None, Option(help="New users a day, over all variants.")] = None,
    need: Annotated[
        Literal["size", "winner"], Option(help="The size of the effect, or only the winner.")
    ] = "size",
    as_json: AsJson = False,
) -> None:
    """Size a test, and choose between a split and a bandit."""
    from allocator.cli.offline.view import print_plan
    from allocator.stats import plan as planning

    question = planning.Question(baseline, target, power, alpha, one_sided, variants, daily_users, need)
    _show(planning.plan(question), as_json, print_plan)
