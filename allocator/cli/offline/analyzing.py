"""`allocator analyze`. It imports its libraries when it runs, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from allocator.cli.offline.commands import Alpha, AsJson, _show
from allocator.cli.offline.options import Decimal, Encoding, Missing, Sheet, Totals, column
from allocator.cli.offline.startup import lean
from allocator.core.defaults import DEFAULT_MARGIN
from allocator.core.errors import Invalid

app = typer.Typer()

_METRICS, _COUNTS, _USERS = (
    "Metrics: the first one given decides",
    "A row per variant",
    "Several rows per user",
)
_ORDER = "allocator.option_order"


class _KeepingOrder(TyperCommand):
    """Each option's values come in a list of their own, which loses the order between options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[_ORDER] = [parameter.name for parameter in given]
        return super().parse_args(ctx, args)


def _of_metrics(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=_METRICS)


@app.command(cls=_KeepingOrder)
@lean()
def analyze(
    context: typer.Context,
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="CSV, Parquet or Excel.", show_default=False)
    ],
    variant: Annotated[str | None, column("The variant of each row. Without it, each file is one.")] = None,
    control: Annotated[str | None, Option(metavar="NAME", help="The variant to compare against.")] = None,
    epoch: Annotated[str | None, column("The period, if the split changed over time.")] = None,
    by: Annotated[str | None, column("Also report on each of this column's segments.")] = None,
    weights: Annotated[
        str | None, Option(metavar="50,50", help="The intended split, control first, or as a=90,b=10.")
    ] = None,
    alpha: Alpha = 0.05,
    margin: Annotated[
        float, Option(help="The percent within which variants count as alike.")
    ] = DEFAULT_MARGIN,
    tolerance: Annotated[float, Option(help="The percent of harm that guardrails accept.")] = 0,
    metric: Annotated[list[str] | None, _of_metrics("COL", "A 0/1 or value column.")] = None,
    count: Annotated[
        list[str] | None, _of_metrics("COL", "A column of events, which add up by user.")
    ] = None,
    ratio: Annotated[list[str] | None, _of_metrics("COL/COL", "One column's total over another's.")] = None,
    guardrail: Annotated[list[str] | None, _of_metrics("METRIC", "One that a winner may not harm.")] = None,
    lower: Annotated[list[str] | None, _of_metrics("METRIC", "One on which lower is better.")] = None,
    covariate: Annotated[
        list[str] | None, _of_metrics("METRIC=COL", "The metric before the experiment; COL/COL for a ratio.")
    ] = None,
    cap: Annotated[list[str] | None, _of_metrics("METRIC=N", "Cut each user's total at N and -N.")] = None,
    users: Annotated[str | None, column("Its users.", _COUNTS)] = None,
    conversions: Annotated[str | None, column("Its converted users.", _COUNTS)] = None,
    user: Annotated[str | None, column("The user's id, to merge their rows.", _USERS)] = None,
    duplicates: Annotated[
        Literal["keep", "drop"] | None,
        Option(help="For identical rows: count each, or only the first.", rich_help_panel=_USERS),
    ] = None,
    mixed_users: Annotated[
        Literal["refuse", "drop"],
        Option(help="For users in two variants: stop, or leave them out.", rich_help_panel=_USERS),
    ] = "refuse",
    independent_rows: Annotated[
        bool, Option("--independent-rows", help="Do not look for users' ids.", rich_help_panel=_USERS)
    ] = False,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    missing: Missing = "refuse",
    sheet: Sheet = None,
    totals: Totals = "drop",
    as_json: AsJson = False,
) -> None:
    """Report on a finished experiment, from a row per user or per variant."""
    from allocator.cli.report_view import print_report
    from allocator.offline.analyze import analyze
    from allocator.offline.request import Asked, Request
    from allocator.offline.source import Source

    keys = {"metric": iter(metric or ()), "count": iter(count or ()), "ratio": iter(ratio or ())}
    request = Request(
        variant=variant,
        metrics=[Asked(option, next(keys[option])) for option in context.meta[_ORDER] if option in keys],
        guardrails=guardrail or (),
        lower=lower or (),
        covariates=_by_metric(covariate, "--covariate", "revenue=revenue_last_month"),
        caps=_caps(cap),
        users=users,
        conversions=conversions,
        control=control,
        user=user,
        epoch=epoch,
        by=by,
        weights=weights,
        duplicates=duplicates,
        mixed_users=mixed_users,
        independent_rows=independent_rows,
        alpha=alpha,
        margin=margin,
        tolerance=tolerance,
    )
    _show(analyze(Source(files, encoding, decimal, missing, sheet, totals), request), as_json, print_report)


def _by_metric(pairs: list[str] | None, option: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        key, _, value = (part.strip() for part in pair.rpartition("="))
        if not (key and value):
            raise Invalid(f"{option} must name its metric, as in {option} {example}, not {pair!r}.")
        if found.setdefault(key, value) != value:
            raise Invalid(f"{option} is given twice for {key!r}.")
    return found


def _caps(pairs: list[str] | None) -> dict[str, float]:
    caps = {}
    for key, text in _by_metric(pairs, "--cap", "revenue=500").items():
        try:
            caps[key] = float(text)
        except ValueError:
            raise Invalid(f"--cap for {key!r} must be a number above 0, not {text!r}.") from None
    return caps
