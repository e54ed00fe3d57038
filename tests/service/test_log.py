import csv
import io
from itertools import groupby

import duckdb
import pytest

from tests.harness.api import ids, variants
from tests.harness.waiting import eventually

FIELDS = ("experiment", "user_id", "variant", "reason", "enrolled", "propensity", "epoch", "assignment_id")


def rows(answers):
    return sorted([answer[field] for field in reversed(FIELDS)] for answer in answers)


def query(node, kind, columns, condition):
    files = f"{node.data_dir}/archive/{kind}/*/*.parquet"
    try:
        return duckdb.sql(f"select {columns} from '{files}' where {condition}").fetchall()
    except duckdb.IOException:
        return []


def archived(node, key):
    return len(query(node, "assignments", "1", f"experiment = '{key}'"))


@pytest.mark.parametrize(
    "fields", [{"traffic": 50, "holdout": 10}, {"strategy": "bandit"}, {"unit": "request"}], ids=str
)
def test_the_log_holds_each_answer_once_in_the_stream_and_in_the_archive(node, fields):
    key, other, told = node.create(**fields), node.create(), []

    def answer_more():
        node.assign_all(other, ids(50))
        told.extend(node.assign_all(key, [*ids(300), "사용자", 'a"\n,b']).values())
        told.append(node.assign(key, "u1"))
        eventually(lambda: rows(node.log(key)) == rows(told))

    # Read again and again while the archiver moves the rows from one to the other.
    eventually(lambda: answer_more() or archived(node, key) > 0)
    answer_more()
    eventually(lambda: archived(node, key) == len(told))
    assert rows(node.log(key)) == rows(told)


def test_since_and_until_divide_the_log(node):
    key = node.create()
    for count, user in enumerate(ids(3), 1):
        node.assign(key, user)
        eventually(lambda count=count: len(node.log(key)) == count)
    middle = node.log(key)[1]["timestamp"]
    assert [row["user_id"] for row in node.log(key, until=middle)] == ["u0"]
    assert [row["user_id"] for row in node.log(key, since=middle)] == ["u1", "u2"]
    for query, named in (({"since": "soon"}, "since"), ({"format": "xml"}, "format")):
        response = node.http.get(f"/admin/experiments/{key}/assignments", params=query)
        assert (response.status_code, named in response.json()["detail"]) == (422, True)


def test_text_that_a_spreadsheet_would_run_stays_text(node):
    key = node.create(variants=variants("=1+1", "@b"), metrics=[{"key": "+m"}])
    node.assign_all(key, ["=cmd()", "-2+3", "<script>"])
    eventually(lambda: node.total(key) == 3)
    log = node.http.get(f"/admin/experiments/{key}/assignments", params={"format": "csv"}).text
    for table in (list(csv.DictReader(io.StringIO(log))), node.export(key)):
        assert {row["user_id"] for row in table} == {"'=cmd()", "'-2+3", "<script>"}
        assert {row["variant"] for row in table} <= {"'=1+1", "'@b"}
    assert "'+m" in node.export(key)[0]
    assert {row["user_id"] for row in node.log(key)} == {"=cmd()", "-2+3", "<script>"}


def test_a_large_export_has_each_unit_once(node):
    key, users = node.create(), ids(260_000)
    for start in range(0, len(users), 10_000):
        asks = [{"experiment": key, "user_id": user} for user in users[start : start + 10_000]]
        node.http.post("/assign/batch", json=asks).raise_for_status()
    told = node.assign_all(key, users[::50])
    eventually(lambda: node.total(key) == len(users), 120)
    exported = node.export(key)
    assert sorted(row["user_id"] for row in exported) == sorted(users)
    assert all(
        row["variant"] == told[row["user_id"]]["variant"] for row in exported if row["user_id"] in told
    )


def test_events_definitions_and_epochs_reach_the_archive_as_they_were_given(node, event):
    key = node.create(metrics=[{"key": "spent", "event": event, "type": "value"}])
    node.edit(key, variants=variants(a=1, b=3))
    node.do(key, "pause")
    node.send(
        [
            {"event": event, "user_id": "사용자", "event_id": "order-1", "value": 2.5},
            {"event": event, "anonymous_id": "never-enrolled", "value": 4},
            {"event": f"{event}-unused", "user_id": "u1"},
        ]
    )

    def all_there():
        ids_and_values = "user_id, anonymous_id, event_id, value"
        assert query(node, "events", ids_and_values, f"event = '{event}' order by value") == [
            ("사용자", None, "order-1", 2.5),
            (None, "never-enrolled", None, 4),
        ]
        assert query(node, "events", "user_id", f"event = '{event}-unused'") == [("u1",)]
        mine = f"experiment = '{key}' order by batch"
        states = [state for (state,) in query(node, "definitions", "state", mine)]
        assert [state for state, _ in groupby(states)] == ["draft", "running", "paused"]
        weights = [one for (one,) in query(node, "epochs", "weights", mine)]
        assert weights[-2:] == [[0.5, 0.5], [0.25, 0.75]]

    eventually(all_there)
