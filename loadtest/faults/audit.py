"""Holding the log, the archive and the counts against what clients were told. A breach is an assertion."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow.dataset
import pyarrow.fs

_SAME = ("user_id", "variant", "reason", "enrolled", "propensity", "epoch")
_NAMING_A_FACT = {
    "assignments": ["assignment_id"],
    "events": ["batch", "position"],
    "definitions": ["batch", "generation"],
    "epochs": ["batch", "generation", "epoch"],
}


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
            assert variants.keys() == {row[unit] for row in enrolled}, f"{key}: export and log differ"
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
            f"{key}: export lacks {_few(expected - found)}, has {_few(found - expected)}"
        )
        _check_sums(node, key, expected)
    return len(unlogged), redrawn


def archived(uri, kind):
    """The rows that a query straight over one of the archive's folders meets."""
    files, root = pyarrow.fs.FileSystem.from_uri(uri)
    while files.get_file_info(f"{root}/{kind}").type != pyarrow.fs.FileType.NotFound:
        try:
            return pyarrow.dataset.dataset(f"{root}/{kind}", filesystem=files).to_table()
        except OSError as error:
            # A compaction took a file away after it was listed or, on S3, opened.
            if not isinstance(error, FileNotFoundError) and "RESOURCE_NOT_FOUND" not in str(error):
                raise
    return pyarrow.table({})


def check_archive(uri):
    """No such query meets a fact twice. Returns how many answers there are."""
    tables = {kind: archived(uri, kind) for kind in _NAMING_A_FACT}
    assert len(tables["assignments"]), "nothing is archived"
    for kind, table in tables.items():
        distinct = len(table) and len(table.group_by(_NAMING_A_FACT[kind]).aggregate([]))
        assert distinct == len(table), f"the archive's {kind}/ holds a fact twice"
    return len(tables["assignments"])


def check_archived_traffic(uri, traffic, excuses):
    """Every logged answer is there, and each event as it was sent: once for each time that it was
    acknowledged, and at most once more for each try that was not."""
    check_archive(uri)
    keys = list(traffic.keys.values())
    answers = {row["assignment_id"] for row in _rows(archived(uri, "assignments"), "experiment", keys)}
    missing = {told.answer["assignment_id"] for told in traffic.told} - answers
    assert len(missing) == excuses.unlogged, f"the archive lacks answers: {_few(missing)}"

    sent, copies = {event["event_id"]: event for event in traffic.events}, Counter()
    for row in _rows(archived(uri, "events"), "event", keys):
        event = sent.get(row["event_id"])
        assert event, f"the archive holds an event that nobody sent: {row}"
        assert all(row[name] == event[name] for name in event.keys() - {"timestamp"}), (row, event)
        assert abs(row["timestamp"].timestamp() - event["timestamp"]) < 0.002, (row, event)
        copies[row["event_id"]] += 1
    lacking, surplus = (traffic.acknowledged | Counter(sent.keys())) - copies, copies - traffic.posted
    assert not lacking, f"the archive lacks events: {_few(lacking)}"
    assert not surplus, f"the archive holds events more often than they were sent: {_few(surplus)}"


def _rows(table, column, values):
    return table.filter(pyarrow.dataset.field(column).isin(values)).to_pylist() if len(table) else []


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


def _check_variants(node, key, exported, traffic, excuses):
    given, first_asked = defaultdict(set), {}
    for told in traffic.told:
        if told.answer["experiment"] == key and told.answer["enrolled"]:
            given[told.answer["user_id"]].add(told.answer["variant"])
            first_asked.setdefault(told.answer["user_id"], told.asked_at)
    for user, answer in node.assign_all(key, list(exported), peek=True).items():
        assert answer["enrolled"], answer
        given[user] |= {answer["variant"], exported[user]}
    moved = [user for user, variants in given.items() if len(variants) > 1]
    for user in moved:
        excused = key == traffic.keys["bandit"] and within(excuses.failovers, first_asked[user])
        assert excused, f"{key}: {user} has had {given[user]}"
    return len(moved)


def _check_sums(node, key, rows):
    expected = defaultdict(Counter)
    for (_, variant, spent, bought), count in rows.items():
        expected[variant].update(users=count, conversions=count * bought, total=count * spent)
    bought, revenue = (metric["variants"] for metric in node.results(key)["metrics"])
    for one, other in zip(bought, revenue, strict=True):
        found = Counter(users=one["users"], conversions=one["conversions"], total=other["total"])
        assert found == expected[one["key"]], f"{key}: sums are {found}, not {expected[one['key']]}"


def _few(items):
    return f"{len(items)} such as {list(items)[:3]}"
