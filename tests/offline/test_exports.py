"""With only the metrics' keys, `analyze` on an export gives the live report's effects."""

import time

import numpy as np
import pytest

from allocator.core.errors import Invalid
from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.offline.files import effect, notes, totals
from tests.rollout.crowd import allocation, visit

HEADER = "user_id,variant,reason,epoch,propensity,enrolled_at"
USERS = ids(900)
PLACES = [{"country": "KR"}, {"country": "-US"}, {}]


def rows_of(*cells, enrolled_at="2027-01-04T09:30:00.000Z"):
    return "".join(f"u{at},{'ab'[at % 2]},split,1,0.5,{enrolled_at},{one}\n" for at, one in enumerate(cells))


def figures(part):
    """Of a report or a segment."""
    found = {}
    for metric in part["metrics"]:
        for row in metric["variants"]:
            own = row["effect"] or {}
            for name in ("estimate", "relative", "p_value", "adjusted_p_value", "variance_reduction"):
                found[metric["key"], row["key"], name] = own.get(name)
            found[metric["key"], row["key"], "low"] = (own.get("interval") or [None])[0]
            found |= {(metric["key"], row["key"], name): row[name] for name in ("users", "total", "per")}
    return {name: figure for name, figure in found.items() if figure is not None}


@pytest.mark.parametrize(
    "design",
    [
        {"holdout": 10, "random_bucket": 5},
        {"unit": "request"},
        {"strategy": "bandit", "bandit": {"update_every": "1s"}},
    ],
    ids=["split", "request", "bandit"],
)
def test_every_kind_of_metric_by_segment(node, event, analyze, design):
    view, order = f"{event}-view", f"{event}-order"
    metrics = [
        {"key": "buy", "event": order},
        {"key": "views", "event": view, "type": "count", "cap": 6},
        {"key": "spend", "event": order, "type": "value"},
        {"key": "rate", "event": order, "type": "ratio", "per": view},
        {"key": "basket", "event": order, "type": "mean"},
    ]
    key = node.create(metrics=metrics, dimensions=["country"], **design)
    rng = np.random.default_rng(0)
    habits = dict(zip(USERS, rng.gamma(2, 1, len(USERS)), strict=True))

    def act(senders):
        events = []
        for user, fields in senders:
            events += [{**fields, "event": view}] * rng.poisson(2 * habits[user])
            values = rng.lognormal(3, 0.5, rng.poisson(habits[user] / 3)).round(2)
            events += [
                {**fields, "event": order, "value": value, "properties": {"on": "app"}} for value in values
            ]
        node.send(events)

    is_by_request = design.get("unit") == "request"
    if not is_by_request:
        act((user, {"user_id": user, "timestamp": time.time() - 3600}) for user in USERS)
    for wave in range(2):
        users = USERS if is_by_request else USERS[450 * wave :][:450]
        for at, place in enumerate(PLACES):
            answers = visit(node, key, users[at::3], attributes=place)
            field = "assignment_id" if is_by_request else "user_id"
            act((user, {field: {"user_id": user, **one}[field]}) for user, one in answers.items())
        if wave == 0:
            late = {"key": "app", "event": order, "where": {"on": ["app"]}}
            node.edit(key, metrics=[*metrics, late])
        if wave == 0 and "bandit" in design:
            eventually(lambda: allocation(node, key)["epoch"] > 1)
    node.do(key, "stop")
    node.settle()

    export = node.http.get(f"/admin/experiments/{key}/export", params={"format": "csv"}).content
    options = "--variant variant " + " ".join(f"--metric {metric['key']}" for metric in [*metrics, late])
    for by in ("country", "day"):
        live, offline = node.results(key, by=by), analyze(export, f"{options} --by {by}")
        assert figures(offline) == pytest.approx(figures(live), rel=1e-6)
        assert [one["value"] for one in offline["segments"]] == [one["value"] for one in live["segments"]]
        for ours, theirs in zip(offline["segments"], live["segments"], strict=True):
            assert figures(ours) == pytest.approx(figures(theirs), rel=1e-6)
    assert 0 < sum(users for _, users, _ in totals(offline, 5)) < offline["users"]
    assert is_by_request or effect(offline, 1)["variance_reduction"] > 0.2


def test_a_metric_named_like_a_covariate_is_none(analyze):
    export = f"{HEADER},x,x_before,x_before_before\n" + rows_of(*(f"{n},{n + n % 3},0" for n in range(200)))
    assert effect(analyze(export, "--variant variant --metric x"))["variance_reduction"] == 0


def test_a_withheld_metric_never_passes_for_zero(analyze):
    export = f"{HEADER},buy,spend,spend_before\n" + rows_of("1,,", "0,,", "0,,", "1,,")
    result = analyze(export, "--variant variant --metric buy --metric spend")
    assert result["metrics"][1]["withheld"] and effect(result, 1) is None
    assert "the live report withholds it" in notes(result)
    for options in ("--metric spend", "--metric buy --guardrail spend"):
        with pytest.raises(Invalid, match="no verdict can rest on it"):
            analyze(export, f"--variant variant {options}")


def test_days_are_in_utc(analyze):
    export = f"{HEADER},buy\n" + rows_of(1, 0, enrolled_at="2027-01-05T08:00:00+09:00")
    assert analyze(export, "--variant variant --metric buy --by day")["segments"][0]["value"] == "2027-01-04"
    with pytest.raises(Invalid, match="as the export wrote it"):
        analyze(export.replace("2027-01-05T", "1/5/27 "), "--variant variant --metric buy --by day")
