"""Holding the log, the ledger and the sums against what the clients were told. A breach is an assertion."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow.dataset
import pyarrow.fs

_SAME = ("user_id", "variant", "reason", "enrolled", "propensity", "epoch")


@dataclass
class Excuses:
    """What a fault may do, by docs/guarantees.md. Each but the first is a list of spans of time."""

    unlogged: int = 0  # answers that the node itself has counted as lost
    kills: list = field(default_factory=list)  # a request in flight is cut, perhaps after it was logged
    closings: list = field(default_factory=list)  # connections are closed, but no answer is dropped
    outages: list = field(default_factory=list)  # no worker lives
    failovers: list = field(default_factory=list)  # a bandit's newest claims may not have been replicated


def within(spans, start, end=None):
    return any(first <= (end or start) and start <= last for first, last in spans)


def check_answers(traffic, excuses):
    """Needs no server. Returns the longest wait while a worker lived."""
    for broken in traffic.broken:
        allowed = {"cut": excuses.kills + excuses.closings, "refused": excuses.closings + excuses.outages}
        assert within(allowed.get(broken.cause.split()[0], []), broken.at), f"/assign failed: {broken}"
    for told in traffic.told:
        kind = told.answer["experiment"].partition("-")[0]
        reasons = {"split": ("split", "paused"), "draws": ("split",), "bandit": ("bandit", "fallback")}[kind]
        assert told.answer["reason"] in reasons, told
    odd = {status for status in traffic.counts if isinstance(status, int)} - {200, 503}
    assert not odd and not traffic.counts["events not taken"], f"/events answered {traffic.counts}"
    return max(
        told.waited
        for told in traffic.told
        if not within(excuses.outages, told.asked_at, told.asked_at + told.waited)
    )


def check_store(node, traffic, excuses):
    """Returns how many answers were not logged, and how many users were drawn twice."""
    logs = {key: node.log(key) for key in traffic.keys.values()}
    unlogged = _check_log([row for log in logs.values() for row in log], traffic, excuses)
    redrawn, late = 0, set(unlogged.values())
    for kind, key in traffic.keys.items():
        unit = "assignment_id" if kind == "draws" else "user_id"
        export = node.export(key)
        enrolled = [row for row in logs[key] if row["enrolled"]]
        if kind == "draws":
            variants = {row[unit]: row["variant"] for row in enrolled}
        else:
            variants = {row[unit]: row["variant"] for row in export}
            assert variants.keys() == {row[unit] for row in enrolled}, f"{key}: ledger and log differ"
            redrawn += _check_variants(node, key, variants, traffic, excuses)
        spent = Counter()
        for event in traffic.events:
            if event["event"] == key:
                spent[event[unit]] += event["value"]
        users = {row[unit]: row["user_id"] for row in enrolled}
        assert spent.keys() <= variants.keys() | unlogged.keys() | late, f"{key}: buyers are not enrolled"
        # One whose first answer was not logged may be enrolled by a later one, after some of their events.
        for row in export:
            if kind != "draws" and row[unit] in late and float(row["revenue"]) <= spent[row[unit]]:
                spent[row[unit]] = float(row["revenue"])
        expected = Counter((users[one], variants[one], spent[one], int(spent[one] > 0)) for one in variants)
        found = Counter((r["user_id"], r["variant"], float(r["revenue"]), int(r["bought"])) for r in export)
        assert found == expected, (
            f"{key}: ledger lacks {_few(expected - found)}, has {_few(found - expected)}"
        )
        # A per-request draw's events carry all that they need, so they count even if it was not logged.
        answers = (told.answer for told in traffic.told if kind == "draws")
        strays = [(one["variant"], spent[one[unit]]) for one in answers if one[unit] not in variants]
        _check_sums(node, key, expected, strays)
    return len(unlogged), redrawn


def check_archive(uri):
    """A query straight over the files meets no answer twice. Returns how many it meets."""
    files, root = pyarrow.fs.FileSystem.from_uri(uri)
    try:
        table = pyarrow.dataset.dataset(f"{root}/assignments", filesystem=files).to_table()
    except FileNotFoundError:
        raise AssertionError("nothing is archived") from None
    assert len(table), "nothing is archived"
    assert len(table["assignment_id"].unique()) == len(table), "the archive holds an answer twice"
    return len(table)


def _check_log(log, traffic, excuses):
    """Returns the user of each answer that is missing, by its id."""
    rows = {row["assignment_id"]: row for row in log}
    assert len(rows) == len(log), "the log holds an answer twice"
    answers = {told.answer["assignment_id"]: told.answer for told in traffic.told}
    assert len(answers) == len(traffic.told), "two answers have one id"
    missing = answers.keys() - rows.keys()
    assert len(missing) == excuses.unlogged, (
        f"the log lacks {len(missing)} answers, {excuses.unlogged} counted"
    )
    for name in answers.keys() & rows.keys():
        assert all(rows[name][one] == answers[name][one] for one in _SAME), (rows[name], answers[name])
    cut = Counter(one.user for one in traffic.broken if within(excuses.kills, one.at))
    untold = Counter(rows[name]["user_id"] for name in rows.keys() - answers.keys()) - cut
    assert not untold, f"the log holds answers that nobody was given: {_few(untold)}"
    return {name: answers[name]["user_id"] for name in missing}


def _check_variants(node, key, ledger, traffic, excuses):
    given, first_asked = defaultdict(set), {}
    for told in traffic.told:
        if told.answer["experiment"] == key and told.answer["enrolled"]:
            given[told.answer["user_id"]].add(told.answer["variant"])
            first_asked.setdefault(told.answer["user_id"], told.asked_at)
    for user, answer in node.assign_all(key, list(ledger), peek=True).items():
        assert answer["enrolled"], answer
        given[user] |= {answer["variant"], ledger[user]}
    moved = [user for user, variants in given.items() if len(variants) > 1]
    for user in moved:
        excused = key == traffic.keys["bandit"] and within(excuses.failovers, first_asked[user])
        assert excused, f"{key}: {user} has had {given[user]}"
    return len(moved)


def _check_sums(node, key, rows, strays):
    expected = defaultdict(Counter)
    for (_, variant, spent, bought), count in rows.items():
        expected[variant].update(users=count, conversions=count * bought, total=count * spent)
    for variant, spent in strays:
        expected[variant].update(conversions=int(spent > 0), total=spent)
    bought, revenue = (metric["variants"] for metric in node.results(key)["metrics"])
    for one, other in zip(bought, revenue, strict=True):
        found = Counter(users=one["users"], conversions=one["conversions"], total=other["total"])
        assert found == expected[one["key"]], f"{key}: sums are {found}, not {expected[one['key']]}"


def _few(items):
    return f"{len(items)} such as {list(items)[:3]}"
