"""Experiments, their history and the event pipeline, for people."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from allocator.cli.terminal import inert, say
from allocator.stats.captions import CAUSES, STALE

Json = dict[str, Any]

_LONGEST_VALUE = 200
_TOLERABLE_UNMATCHED = 0.99


def print_list(experiments: list[Json]) -> None:
    if not experiments:
        say("There are no experiments yet: create one with `allocator apply FILE`.")
        return
    rows = [
        [
            one["key"],
            one["strategy"],
            one["state"],
            f"{one['allocation']['percent']:g}%" if one["state"] == "running" else "",
            ", ".join(one["allocation"]["weights"]),
            _attention(one),
        ]
        for one in experiments
    ]
    _print_table(["Experiment", "Strategy", "State", "Traffic", "Variants", "Attention"], rows, figures=[3])


def print_state(experiment: Json) -> None:
    for line in _state(experiment):
        say(line)


def print_experiment(experiment: Json) -> None:
    allocation = experiment["allocation"]
    print_state(experiment)
    say()
    for name, value in _settings(experiment):
        say(f"{name:<15}{value}")
    say()
    payloads = {variant["key"]: variant["payload"] for variant in experiment["variants"]}
    posteriors = {
        key: f"Beta({beta['alpha']:,.1f}, {beta['beta']:,.1f})"
        for key, beta in allocation["posteriors"].items()
    }
    rows = [
        [
            key + " (control)" * (not at),
            f"{weight:.1%}",
            posteriors.get(key, ""),
            "" if payloads.get(key) is None else _value(payloads[key]),
        ]
        for at, (key, weight) in enumerate(allocation["weights"].items())
    ]
    _print_table(["Variant", "Weight", "Posterior", "Payload"], rows, figures=[1])
    say()
    rows = [_metric_row(at, metric) for at, metric in enumerate(experiment["metrics"])]
    _print_table(["Metric", "Event", "Type", "Window", "Goal", "Role", "Settings"], rows)


def print_applied(result: Json) -> None:
    applied, key = result["applied"], result["key"]
    headings = {
        "create": (f"Created {key}:", f"Would create {key}:"),
        "edit": (f"Changed {key}:", f"Would change {key}:"),
        "none": (f"{key} already matches its file.",) * 2,
    }
    say(headings[applied["action"]][applied["dry_run"]])
    for change in applied["changes"]:
        was = "" if change["from"] is None else f"{_value(change['from'])} -> "
        new = change["to"]
        if change["field"].endswith("]") and isinstance(new, dict):
            # A new metric, whose many unset fields would crowd out the rest.
            new = {name: value for name, value in new.items() if value is not None}
        say(f"  {change['field']}: {was}{_value(new)}")
    if not applied["dry_run"]:
        print_state(result)
    elif applied["started"]:
        say(f"Would start {key}.")
    for note in applied["notes"]:
        say(note)


def print_history(entries: list[Json]) -> None:
    rows = [[_time(one["time"]), one["by"], one["detail"], one["note"] or ""] for one in entries]
    _print_table(["Time (UTC)", "By", "What", "Note"], rows)


def print_events(health: Json) -> None:
    spans = [health["recent"], health["day"]]
    rows = [
        [outcome, *(f"{span[outcome]:,}" for span in spans)]
        for outcome in spans[0]
        if outcome != "unmatched_share"
    ]
    shares = [span["unmatched_share"] for span in spans]
    rows.append(["unmatched share", *("-" if share is None else f"{share:.1%}" for share in shares)])
    _print_table(["Events", "This hour and the last", "The last day"], rows, figures=[1, 2])
    if (shares[0] or 0) > _TOLERABLE_UNMATCHED:
        say()
        say("Hardly any event finds an enrolled user: check that events carry the ids that /assign is given.")
    if health["refused"]:
        say()
        rows = [
            [_time(one["time"]), one["outcome"], one["event"], one["detail"]] for one in health["refused"]
        ]
        _print_table(["Time (UTC)", "Outcome", "Event", "Why"], rows)


def print_answer(answer: Json) -> None:
    say(f"{answer['user_id']} gets {answer['variant']} in {answer['experiment']}.")
    for name in ("reason", "shadow_variant", "propensity", "epoch", "payload"):
        if (value := answer.get(name)) is not None:
            say(f"  {name}: {value if name in ('reason', 'shadow_variant') else _value(value)}")


def _state(experiment: Json) -> Iterator[str]:
    key, allocation, control = experiment["key"], experiment["allocation"], experiment["variants"][0]["key"]
    match experiment["state"]:
        case "running":
            yield f"{key} is running at {allocation['percent']:g}%."
            yield from _next_step(experiment)
        case "shipped":
            shipped = allocation["shipped"]
            held = (
                f", but for a holdback of {shipped['holdback']:g}% on {control}"
                if shipped["holdback"]
                else ""
            )
            yield f"{key} is shipped: users get {shipped['variant']}{held}."
        case "shadow":
            yield f"{key} is in shadow: users are drawn and logged, and everyone gets {control}."
        case state:
            yield f"{key} is {'a draft' if state == 'draft' else state}: everyone gets {control}."
    if allocation["paused_because"]:
        yield f"A guardrail paused it. {allocation['paused_because']}"
    elif "guardrail" in allocation["alarms"]:
        yield "Alarm: a guardrail is harmed. The report says by which variant."
    if "sample_ratio" in allocation["alarms"]:
        yield "Alarm: the variants' users are out of proportion to their weights, so the report is invalid."
    for fault, cause in CAUSES.items():
        if fault in allocation["alarms"]:
            yield f"Alarm: a metric is withheld: {cause}."
    if "stale_metric" in allocation["alarms"]:
        yield f"Alarm: a metric is stale. {STALE}"
    yield from (f"  - {cause}" for cause in allocation.get("alarm_causes", ()))
    if "updater_failing" in allocation["alarms"]:
        yield "Alarm: the updater is failing on it, so guardrails may not act. `allocator status` says why."
    if allocation["weights_pending"]:
        yield "The edited weights take effect once every node has logged its earlier answers."


def _next_step(experiment: Json) -> Iterator[str]:
    allocation = experiment["allocation"]
    stage, needs = allocation["next_stage"], allocation["health_needs"]
    if experiment["strategy"] != "ramp":
        return
    if stage is None:
        yield "That is its last stage: ship a variant or stop it once the report has a verdict."
    elif experiment["ramp"]["hold"]:
        waiting = allocation["waiting_for"]
        yield f"It steps to {stage:g}% by itself" + (", and is waiting for:" if waiting else " when healthy.")
        yield from (f"  - {reason}" for reason in waiting)
    else:
        cause = "Someone stepped it down, so it" if allocation["stepped_down"] else "It"
        yield f"{cause} moves only by hand. The next stage is {stage:g}%."
        if needs is not None:
            yield "To be healthy it needs:" if needs else "It is healthy."
            yield from (f"  - {need}" for need in needs)


def _attention(experiment: Json) -> str:
    allocation = experiment["allocation"]
    alarms = [f"{alarm.replace('_', ' ')} alarm" for alarm in allocation["alarms"]]
    waiting = [f"waiting to step to {allocation['next_stage']:g}%"] if allocation["waiting_for"] else []
    return ", ".join(alarms + waiting)


def _settings(experiment: Json) -> Iterator[tuple[str, str]]:
    strategy = experiment["strategy"]
    usual = {"traffic": 100, "unit": "user"}
    for name in (
        "description", "strategy", strategy, "traffic", "holdout", "holdout_group", "random_bucket", "unit",
        "reshuffle_every", "layer", "targeting", "overrides", "dimensions", "analysis", "salt",
    ):  # fmt: skip
        if (value := experiment.get(name)) and value != usual.get(name):
            yield name.removesuffix("_every"), _plain(value)
    updated, epoch = _time(experiment["updated_at"]), experiment["allocation"]["epoch"]
    yield "version", f"{experiment['version']}, of {updated} UTC; epoch {epoch}"


def _metric_row(position: int, metric: Json) -> list[str]:
    event, window = metric["event"] or metric["key"], metric["window"]
    if per := metric.get("per"):
        event = f"{event} per {per}"
    if after := metric.get("after"):
        window = f"{after} to {window}"
    roles = ["primary"] * (not position) + ["guardrail"] * metric["guardrail"]
    settings = [
        f"{name} {_plain(value)}"
        for name in ("where", "cap", "currency", "tolerance")
        if (value := metric.get(name))
    ]
    return [
        metric["key"],
        event,
        metric["type"],
        window,
        metric["goal"],
        ", ".join(roles),
        ", ".join(settings),
    ]


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else _value(value)


def _value(value: Any) -> str:
    written = json.dumps(json.loads(json.dumps(value), parse_float=_shortest), ensure_ascii=False)
    return written if len(written) <= _LONGEST_VALUE else written[:_LONGEST_VALUE] + "..."


def _shortest(number: str) -> float:
    return int(number[:-2]) if number.endswith(".0") else float(number)


def _time(iso: str) -> str:
    return iso[:19].replace("T", " ")


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], figures: Sequence[int] = ()) -> None:
    """Without the columns that hold nothing."""
    from allocator.cli.offline.text import plain_console, table

    cells = [[inert(cell) for cell in row] for row in rows]
    used = [at for at in range(len(headings)) if any(row[at] for row in cells)]
    grid = table([headings[at] for at in used], ([row[at] for at in used] for row in cells))
    for at, column in zip(used, grid.columns, strict=True):
        column.justify = "right" if at in figures else "left"
    plain_console().print(grid)
