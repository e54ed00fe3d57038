"""Commands that need no server. Each imports its libraries when it runs, to keep `--help` quick."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer
from typer import Argument, Option

from allocator.core.errors import Invalid

app = typer.Typer()
evaluate = typer.Typer(help="Judge a policy or a model from a log.", no_args_is_help=True)
app.add_typer(evaluate, name="evaluate")

_READING = "Reading the file"

Result = TypeVar("Result")


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text, show_default=False)


File = Annotated[Path, Argument(metavar="FILE", help="A CSV or Parquet file.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Alpha = Annotated[float, Option(help="The chance of a false winner that you accept.")]
Encoding = Annotated[
    str, Option(help="A CSV's encoding, such as cp1252 or utf-16.", rich_help_panel=_READING)
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="The decimal mark, where 1,234 or 1.234 could be read two ways.", rich_help_panel=_READING),
]
Missing = Annotated[
    Literal["refuse", "zero", "drop"],
    Option(help="For a blank cell: stop, count it as 0, or leave its row out.", rich_help_panel=_READING),
]


@app.command()
def analyze(
    file: File,
    variant: Annotated[str, _column("The variant of each row.")],
    metric: Annotated[
        list[str] | None, _column("A 0/1 or value column; repeat it, the primary first.")
    ] = None,
    users: Annotated[str | None, _column("For a row per variant: its users.")] = None,
    conversions: Annotated[str | None, _column("For a row per variant: its converted users.")] = None,
    control: Annotated[str | None, Option(metavar="NAME", help="The variant to compare against.")] = None,
    user: Annotated[str | None, _column("The user's id, to merge repeated rows.")] = None,
    epoch: Annotated[str | None, _column("The period, if the split changed over time.")] = None,
    weights: Annotated[
        str | None, Option(metavar="50,50", help="The intended split, control first, or as a=90,b=10.")
    ] = None,
    guardrail: Annotated[list[str] | None, _column("A metric that a winner may not harm.")] = None,
    lower: Annotated[list[str] | None, _column("A metric or guardrail on which lower is better.")] = None,
    alpha: Alpha = 0.05,
    margin: Annotated[float, Option(help="The percent within which variants count as alike.")] = 10,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    as_json: AsJson = False,
) -> None:
    """Report on a finished experiment, from a row per user or per variant."""
    from allocator.cli.report_view import print_report
    from allocator.offline import analyze as offline_analyze
    from allocator.offline.rows import Source

    request = offline_analyze.Request(
        variant=variant,
        metrics=tuple(metric or ()),
        guardrails=tuple(guardrail or ()),
        lower=tuple(lower or ()),
        users=users,
        conversions=conversions,
        control=control,
        user=user,
        epoch=epoch,
        weights=weights,
        alpha=alpha,
        margin=margin,
    )
    _show(offline_analyze.analyze(Source(file, encoding, decimal, missing), request), as_json, print_report)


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


@evaluate.command()
def policy(
    file: File,
    action: Annotated[str, _column("The action that was taken.")],
    reward: Annotated[str, _column("What it earned.")],
    propensity: Annotated[str, _column("The logging policy's chance of that action.")],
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
    as_json: AsJson = False,
) -> None:
    """Estimate what another policy would have earned, by replaying a log."""
    from allocator.cli.offline.view import print_policy
    from allocator.offline.evaluate import Replay, evaluate_policy
    from allocator.offline.rows import Source

    replay = Replay(action, reward, propensity, target, target_is, actions)
    _show(evaluate_policy(Source(file, encoding, decimal, missing), replay), as_json, print_policy)


@evaluate.command()
def model(
    file: File,
    label: Annotated[str, _column("What happened: 0 or 1.")],
    prediction: Annotated[str, _column("The model's probability of a 1.")],
    by: Annotated[str | None, _column("Also score each of this column's groups.")] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    as_json: AsJson = False,
) -> None:
    """Score a model's predictions: relative information gain, calibration and AUC."""
    from allocator.cli.offline.view import print_model
    from allocator.offline.evaluate import evaluate_model
    from allocator.offline.rows import Source

    _show(
        evaluate_model(Source(file, encoding, decimal, missing), label, prediction, by), as_json, print_model
    )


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
