"""`allocator plan`. It imports its libraries when it runs, to keep `--help` quick."""

from typing import Annotated, Literal

import typer
from typer import Option

from allocator.cli.offline.commands import Alpha, AsJson, _show
from allocator.core.errors import Invalid

app = typer.Typer()


@app.command()
def plan(
    baseline: Annotated[
        float | None, Option(help="The control's rate, such as 0.04, or with --sd its mean.")
    ] = None,
    target: Annotated[float | None, Option(help="The better level that the test should detect.")] = None,
    lift: Annotated[
        float | None, Option(metavar="PERCENT", help="In place of --target: the change, such as 5 or -5.")
    ] = None,
    sd: Annotated[
        float | None, Option(help="For a value or a count: the standard deviation of one user's total.")
    ] = None,
    correlation: Annotated[
        float | None, Option(help="Of a user's total with their own before enrolment.", show_default="0")
    ] = None,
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
    from allocator.cli.offline.plan_view import print_plan
    from allocator.stats import plan as planning

    if baseline is None:
        raise Invalid("Give --baseline, the control's rate or mean.")
    question = planning.Question(
        baseline,
        _target(baseline, target, lift),
        power,
        alpha,
        one_sided,
        variants,
        daily_users,
        need,
        sd=sd,
        correlation=correlation or 0.0,
    )
    _show(planning.plan(question), as_json, print_plan)


def _target(baseline: float, target: float | None, lift: float | None) -> float:
    if lift is None and target is not None:
        return target
    if lift is None or target is not None:
        raise Invalid("Give either --target, the level to detect, or --lift, the change in percent.")
    if baseline == 0:
        raise Invalid("--lift is a percent of the baseline, which is 0: give --target.")
    return baseline + abs(baseline) * lift / 100
