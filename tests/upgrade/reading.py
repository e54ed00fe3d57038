"""What a node shows of its data, and whether that is what the release showed."""

import json
import math
from collections import Counter

from tests.harness.api import ok
from tests.harness.waiting import eventually
from tests.upgrade.experiments import REPEATING

_UNCERTAINTY = {
    *("interval", "sequential_interval", "prob_best", "statistic"),
    *("p_value", "adjusted_p_value", "sequential_p_value"),
}


def report(node, key, phase="live"):
    """Less what depends on the clock, a score that in the release depended on rounding errors, and what is
    now worked out otherwise: the verdict, the sample ratio's p-value, what a revenue model vouches for, and
    the uncertainty of units that share a user."""
    found = node.results(key, phase=phase)
    del found["as_of"]
    found["srm"] = _without(found["srm"], {"p_value"})
    for model in filter(None, (metric.get("model") for metric in found["metrics"])):
        model["ranking"] = [rank for rank in model["ranking"] if rank["name"] != "normal"]
        del model["usable"], model["variants"], model["note"]
    found["verdict"] = {"method": found["verdict"]["method"]}
    if key in REPEATING:
        found["metrics"] = _without(found["metrics"], _UNCERTAINTY)
    # Units that had expired in the release are kept as sums alone, and their windows count as closed.
    return _without(found, {"open_windows"}) if key == "fleeting" else found


def _without(value, names):
    if isinstance(value, dict):
        return {name: _without(inner, names) for name, inner in value.items() if name not in names}
    return [_without(inner, names) for inner in value] if isinstance(value, list) else value


def export(node, key, phase="live"):
    response = node.http.get(f"/admin/experiments/{key}/export", params={"phase": phase, "format": "ndjson"})
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.content.splitlines()]


def by_user(node, key, metric):
    return {row["user_id"]: row[metric] for row in export(node, key)}


def epochs(node, key):
    return ok(node.http.get(f"/admin/experiments/{key}/epochs"))


def definition(node, key):
    """With its state and version. The `allocation` is left out, since a bandit's moves by itself."""
    return {name: value for name, value in node.show(key).items() if name not in ("allocation", "updated_at")}


def answers(node, key, users, peek=False, given=None):
    """Each user's answer. A busy machine can miss Redis's deadline, so a `fallback` is asked for again.

    Every answer, a `fallback` too, is added to the list `given`.
    """
    found = {}

    def all_answered():
        some = node.assign_all(key, [user for user in users if user not in found], peek)
        if given is not None:
            given.extend(some.values())
        found.update({user: one for user, one in some.items() if one["reason"] != "fallback"})
        assert len(found) == len(users), f"{len(users) - len(found)} users of {key} get only a fallback"

    eventually(all_answered)
    return found


def draws(answers):
    """Of each user's answer, what must be the same every time."""
    fields = ("variant", "payload", "reason", "enrolled", "epoch", "propensity")
    return {user: {name: answer[name] for name in fields} for user, answer in answers.items()}


def assert_same(found, expected, where):
    """Whole numbers exactly, and others to 1e-9. An object may have gained fields."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            assert name in found, f"{where}.{name} is missing"
            assert_same(found[name], value, f"{where}.{name}")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for at, value in enumerate(expected):
            assert_same(found[at], value, f"{where}[{at}]")
    elif isinstance(expected, float) and isinstance(found, int | float):
        close = math.isclose(found, expected, rel_tol=1e-9, abs_tol=1e-9)
        assert close, f"{where} is {found}, not {expected}"
    else:
        assert found == expected, f"{where} is {found!r}, not {expected!r}"


def assert_same_rows(found, expected, where):
    """In any order, but each as often. A row may have gained columns."""

    def counted(rows):
        cells = ((row.get(name, "missing") for name in expected[0]) for row in rows)
        return Counter(
            tuple(round(one, 9) if isinstance(one, float) else one for one in row) for row in cells
        )

    ours, theirs = counted(found), counted(expected)
    lost, gained = theirs - ours, ours - theirs
    assert ours == theirs, (
        f"{where} lost {lost.total()} rows, such as {sorted(lost, key=str)[:2]}, "
        f"and gained {gained.total()}, such as {sorted(gained, key=str)[:2]}"
    )
