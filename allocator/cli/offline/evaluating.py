"""`allocator evaluate`. It imports its libraries when it runs, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from allocator.cli.offline.commands import AsJson, _show
from allocator.cli.offline.options import Decimal, Encoding, Missing, Sheet, Totals, column
from allocator.cli.offline.startup import lean

app = typer.Typer()
evaluate = typer.Typer(help="Judge a policy or a model from a log.", no_args_is_help=True)
app.add_typer(evaluate, name="evaluate")

File = Annotated[Path, Argument(metavar="FILE", help="CSV, Parquet or Excel.", show_default=False)]


@evaluate.command()
@lean()
def policy(
    file: File,
    action: Annotated[str, column("The action that was taken.")],
    reward: Annotated[str, column("What it earned.")],
    propensity: Annotated[str, column("The logging policy's chance of that action.")],
    target: Annotated[
        str,
        Option(
            metavar="uniform|COL", help="The policy to judge: its chance of that action, or its own action."
        ),
    ],
    target_is: Annotated[
        Literal["probability", "action"] | None, Option(help="What the target column holds, if unclear.")
    ] = None,
    actions: Annotated[
        int | None, Option(help="How many actions a uniform target has.", show_default="those in the log")
    ] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    sheet: Sheet = None,
    totals: Totals = "drop",
    as_json: AsJson = False,
) -> None:
    """Estimate what another policy would have earned, by replaying a log."""
    from allocator.cli.offline.view import print_policy
    from allocator.offline.evaluate import Replay, evaluate_policy
    from allocator.offline.source import Source

    replay = Replay(action, reward, propensity, target, target_is, actions)
    source = Source([file], encoding, decimal, missing, sheet, totals)
    _show(evaluate_policy(source, replay), as_json, print_policy)


@evaluate.command()
@lean()
def model(
    file: File,
    label: Annotated[str, column("What happened: 0 or 1.")],
    prediction: Annotated[str, column("The model's probability of a 1.")],
    by: Annotated[str | None, column("Also score each of this column's groups.")] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    sheet: Sheet = None,
    totals: Totals = "drop",
    as_json: AsJson = False,
) -> None:
    """Score a model's predictions: relative information gain, calibration and AUC."""
    from allocator.cli.offline.view import print_model
    from allocator.offline.evaluate import evaluate_model
    from allocator.offline.source import Source

    source = Source([file], encoding, decimal, missing, sheet, totals)
    _show(evaluate_model(source, label, prediction, by), as_json, print_model)
