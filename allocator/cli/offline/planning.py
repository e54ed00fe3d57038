"""`allocator plan`. It imports its libraries when it runs, to keep `--help` quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from allocator.cli.offline.commands import Alpha, AsJson, _show
from allocator.cli.offline.options import Decimal, Encoding, Missing, Sheet, Totals
from allocator.core.errors import Invalid

if TYPE_CHECKING:
    from allocator.offline.request import Asked, MetricOption

app = typer.Typer()


def _typed(text: str) -> Any:
    return Option(help=text, rich_help_panel="The metric, from figures")


def _of_file(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="The metric, from past users")


@app.command()
def plan(
    target: Annotated[float | None, Option(help="The better level that the test should detect.")] = None,
    lift: Annotated[
        float | None, Option(metavar="PERCENT", help="In place of --target: the change, such as 5 or -5.")
    ] = None,
    power: Annotated[float, Option(help="The chance of detecting it.")] = 0.8,
    alpha: Alpha = 0.05,
    one_sided: Annotated[bool, Option("--one-sided", help="Only an improvement matters.")] = False,
    variants: Annotated[int, Option(help="How many, the control included.")] = 2,
    daily_users: Annotated[float | None, Option(help="New users a day, over all variants.")] = None,
    need: Annotated[
        Literal["size", "winner"], Option(help="The size of the effect, or only the winner.")
    ] = "size",
    baseline: Annotated[
        float | None, _typed("The control's rate, such as 0.04, or with --sd its mean.")
    ] = None,
    sd: Annotated[float | None, _typed("For a value or a count: one user's standard deviation.")] = None,
    correlation: Annotated[float | None, _typed("Of a user's total with their own before enrolment.")] = None,
    file: Annotated[
        Path | None, _of_file("FILE", "CSV, Parquet or Excel, over one window.", "--from")
    ] = None,
    metric: Annotated[str | None, _of_file("COL", "A 0/1 or value column.")] = None,
    count: Annotated[str | None, _of_file("COL", "A column of events, which add up by user.")] = None,
    ratio: Annotated[str | None, _of_file("COL/COL", "One column's total over another's.")] = None,
    covariate: Annotated[
        str | None, _of_file("COL", "The metric a window earlier; COL/COL for a ratio.")
    ] = None,
    cap: Annotated[str | None, _of_file("N", "Cut each user's total at N and -N.")] = None,
    user: Annotated[str | None, _of_file("COL", "The user's id, to merge their rows.")] = None,
    duplicates: Annotated[
        Literal["keep", "drop"] | None, _of_file("keep|drop", "For identical rows: count each, or the first.")
    ] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    sheet: Sheet = None,
    totals: Totals = "drop",
    as_json: AsJson = False,
) -> None:
    """Size a test, and choose between a split and a bandit."""
    from allocator.cli.offline.plan_view import print_plan
    from allocator.stats import plan as planning

    notes: list[str] = []
    past = None
    if file:
        from allocator.offline.metrics import NO_COVARIATE
        from allocator.offline.past import read_baseline
        from allocator.offline.request import Request
        from allocator.offline.source import Source

        _refuse("is measured from the file, so it cannot go with --from", baseline=baseline, sd=sd)
        if covariate and correlation is not None:
            raise Invalid("--covariate measures the correlation: give it or --correlation.")
        asked = _asked({"metric": metric, "count": count, "ratio": ratio})
        covariate = covariate if correlation is None else NO_COVARIATE
        request = Request(
            metrics=[asked],
            # As in `analyze`, these two may name their metric.
            covariates={asked.key: covariate.removeprefix(f"{asked.key}=")} if covariate else {},
            caps={asked.key: _cap(cap.removeprefix(f"{asked.key}="))} if cap else {},
            user=user,
            duplicates=duplicates,
        )
        past = read_baseline(Source([file], encoding, decimal, missing, sheet, totals), request, notes)
        baseline, sd = past.mean, past.sd
        correlation = past.correlation if correlation is None else correlation
        notes += past.notes(asked.key)
    else:
        columns = {"metric": metric, "count": count, "ratio": ratio, "covariate": covariate, "user": user}
        _refuse("needs --from, a file of past users", **columns, cap=cap, duplicates=duplicates)
    if baseline is None:
        raise Invalid("Give --baseline, the control's rate or mean, or --from, a file of past users.")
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
        nonzero_share=past.nonzero_share if past else 1.0,
        spread_grows=past is not None and past.is_never_negative,
    )
    _show(planning.plan(question, notes), as_json, print_plan)


def _refuse(reason: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise Invalid(f"--{given[0]} {reason}.")


def _asked(keys: "dict[MetricOption, str | None]") -> "Asked":
    from allocator.offline.request import Asked

    given = [Asked(option, key) for option, key in keys.items() if key]
    if len(given) != 1:
        raise Invalid("--from needs one of --metric, --count and --ratio, to say what the test measures.")
    return given[0]


def _cap(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Invalid(f"--cap must be a number above 0, not {text!r}.") from None


def _target(baseline: float, target: float | None, lift: float | None) -> float:
    if lift is None and target is not None:
        return target
    if lift is None or target is not None:
        raise Invalid("Give either --target, the level to detect, or --lift, the change in percent.")
    if baseline == 0:
        raise Invalid("--lift is a percent of the baseline, which is 0: give --target.")
    return baseline + abs(baseline) * lift / 100
