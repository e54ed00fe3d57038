"""Commands that call a node's admin API. Each imports what it needs when it runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from allocator.cli.remote import view
from allocator.cli.remote.connection import AsJson, Connection, DataDirOption, Url, experiment_path
from allocator.cli.terminal import inert, print_json, say
from allocator.core.errors import Conflict, Invalid

app = typer.Typer()

_CHANGING, _READING = "Change an experiment", "Look at experiments"

Key = Annotated[str, Argument(metavar="KEY", help="The experiment.", show_default=False)]
Note = Annotated[str | None, Option(metavar="TEXT", help="Why, for the history.")]
Phase = Annotated[Literal["shadow", "live", "holdback"], Option(help="Each phase enrols afresh.")]
Format = Annotated[Literal["csv", "ndjson"], Option(help="How rows are written.")]
AsNdjson = Annotated[bool, Option("--json", help="The same as --format ndjson.")]
Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="Write here, and only if every row arrives.", dir_okay=False
    ),
]
Time = Annotated[str | None, Option(metavar="TIME", help="ISO 8601 with an offset, or Unix seconds.")]


@app.command(rich_help_panel=_CHANGING)
def apply(
    file: Annotated[Path, Argument(metavar="FILE", help="YAML or JSON. The key is its `key`, or its name.")],
    start: Annotated[bool, Option("--start", help="Start a draft or a shadow. A pause stands.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show and check the changes, but make none.")] = False,
    resume_hold: Annotated[
        bool, Option("--resume-hold", help="Turn the file's hold on again after a step down.")
    ] = False,
    note: Note = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """Create or edit an experiment from its file. It is safe to run again."""
    from allocator.cli.remote import apply as remote_apply

    wanted, options = remote_apply.read_wanted(file, note), remote_apply.Options(start, dry_run, resume_hold)
    _show(remote_apply.apply(Connection(url, data_dir), wanted, options), as_json, view.print_applied)


@app.command(rich_help_panel=_CHANGING)
def shadow(
    key: Key, note: Note = None, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False
) -> None:
    """Enter the zero bucket: draw and log everyone, but serve the control."""
    _change(Connection(url, data_dir), key, "shadow", as_json, note=note)


@app.command(rich_help_panel=_CHANGING)
def start(
    key: Key, note: Note = None, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False
) -> None:
    """Start an experiment, or resume it after a pause."""
    _change(Connection(url, data_dir), key, "start", as_json, note=note)


@app.command(rich_help_panel=_CHANGING)
def pause(
    key: Key, note: Note = None, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False
) -> None:
    """Serve everyone the control, until `start`."""
    node = Connection(url, data_dir)
    with node.open("POST", experiment_path(key, "pause"), {"note": note}) as response:
        _show(node.parsed(response), as_json, view.print_state)
        if response.status == 202:
            _warn(
                "Redis is down, so only this node has paused: run this against each other node's --url too."
            )


@app.command(rich_help_panel=_CHANGING)
def ramp(
    key: Key,
    percent: Annotated[str, Argument(metavar="PERCENT", help="The percent of users who see a treatment.")],
    note: Note = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """Move a ramp up or down. A step down turns `hold` off."""
    _change(Connection(url, data_dir), key, "ramp", as_json, percent=_percent(percent, "PERCENT"), note=note)


@app.command(rich_help_panel=_CHANGING)
def ship(
    key: Key,
    variant: Annotated[str, Argument(metavar="VARIANT", help="The winner.")],
    holdback: Annotated[
        str | None, Option(metavar="PERCENT", help="Keep so many on the control. Later, 0 ends that.")
    ] = None,
    note: Note = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """End the test and serve the winner."""
    node = Connection(url, data_dir)
    if holdback is None:
        shipped = node.call("GET", experiment_path(key))["allocation"]["shipped"]
        if shipped and shipped["holdback"]:
            raise Conflict(f"{key} is shipped with a holdback: to end that for good, give --holdback 0.")
    _change(
        node,
        key,
        "ship",
        as_json,
        variant=variant,
        holdback=_percent(holdback or "0", "--holdback"),
        note=note,
    )


@app.command(rich_help_panel=_CHANGING)
def stop(
    key: Key,
    force: Annotated[bool, Option("--force", help="Needed after `ship`, to take the winner away.")] = False,
    note: Note = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """End an experiment for good, and serve everyone the control."""
    _change(Connection(url, data_dir), key, "stop", as_json, force=force, note=note)


@app.command(rich_help_panel=_CHANGING)
def delete(key: Key, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """Delete a draft or a stopped experiment, with its report and history."""
    Connection(url, data_dir).call("DELETE", experiment_path(key))
    _show({"key": key, "deleted": True}, as_json, lambda _: say(f"Deleted {key}."))


@app.command("list", rich_help_panel=_READING)
def list_experiments(url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """List the experiments."""
    _show(Connection(url, data_dir).call("GET", "/admin/experiments"), as_json, view.print_list)


@app.command(rich_help_panel=_READING)
def show(key: Key, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """Show an experiment, and what it is waiting for or why it stopped."""
    _show(Connection(url, data_dir).call("GET", experiment_path(key)), as_json, view.print_experiment)


@app.command(rich_help_panel=_READING)
def results(
    key: Key,
    phase: Phase = "live",
    by: Annotated[
        str | None, Option(metavar="NAME", help="Also split it by a dimension, or by `day` of enrolment.")
    ] = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the report."""
    import msgspec

    from allocator.cli.report_view import print_report
    from allocator.stats.results import Report, SegmentedReport

    query = {"phase": phase, "by": by}
    report = Connection(url, data_dir).call("GET", experiment_path(key, "results"), query=query)
    shape = Report if by is None else SegmentedReport
    _show(report, as_json, lambda answer: print_report(msgspec.convert(answer, shape)))


@app.command(rich_help_panel=_READING)
def history(key: Key, url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """Who or what changed what, when and why."""
    _show(Connection(url, data_dir).call("GET", experiment_path(key, "history")), as_json, view.print_history)


@app.command(rich_help_panel=_READING)
def peek(
    key: Key,
    user: Annotated[str, Argument(metavar="USER", help="The user's id.")],
    attr: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An attribute; repeat it.")] = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsJson = False,
) -> None:
    """Look up what one user gets and why, without enrolling or logging them."""
    if bare := [pair for pair in attr or [] if "=" not in pair]:
        raise Invalid(f"--attr {bare[0]} needs a value, as in country=KR.")
    ask = {"experiment": key, "user_id": user, "attributes": dict(pair.split("=", 1) for pair in attr or [])}
    answer = Connection(url, data_dir).call("POST", "/assign", ask, query={"peek": "true"})
    _show(answer, as_json, view.print_answer)


@app.command(rich_help_panel=_READING)
def export(
    key: Key,
    phase: Phase = "live",
    format: Format = "csv",
    output: Output = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsNdjson = False,
) -> None:
    """Write a row for each enrolled unit, with a column for each metric."""
    query = {"phase": phase, "format": "ndjson" if as_json else format}
    _download(Connection(url, data_dir), experiment_path(key, "export"), query, output)


@app.command(rich_help_panel=_READING)
def log(
    key: Key,
    since: Time = None,
    until: Time = None,
    format: Format = "ndjson",
    output: Output = None,
    url: Url = None,
    data_dir: DataDirOption = None,
    as_json: AsNdjson = False,
) -> None:
    """Write a row for each answer given."""
    query = {"since": since, "until": until, "format": "ndjson" if as_json else format}
    _download(Connection(url, data_dir), experiment_path(key, "assignments"), query, output)


@app.command(rich_help_panel=_READING)
def events(url: Url = None, data_dir: DataDirOption = None, as_json: AsJson = False) -> None:
    """What became of recent events, and the latest that were refused."""
    _show(Connection(url, data_dir).call("GET", "/admin/events"), as_json, view.print_events)


def _change(node: Connection, key: str, verb: str, as_json: bool, **body: object) -> None:
    _show(node.call("POST", experiment_path(key, verb), body), as_json, view.print_state)


def _show(result: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    (print_json if as_json else for_people)(result)


def _warn(text: str) -> None:
    print(inert(text), file=sys.stderr)


def _percent(text: str, name: str) -> float:
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) <= 100:
            return percent
    except ValueError:
        pass
    raise Invalid(f"{name} must be a number from 0 to 100, such as 5 or 0.25.")


def _download(node: Connection, path: str, query: dict[str, Any], output: Path | None) -> None:
    from allocator.cli.remote.download import write_rows

    with node.open("GET", path, query=query) as response:
        if since := response.getheader("Allocator-Since"):
            _warn(f"Units enrolled before {since} have expired, and are only in the report and the log.")
        write_rows(response, output)
