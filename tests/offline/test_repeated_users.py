import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from allocator.core.errors import Invalid
from tests.offline.files import effect, notes, totals

VIEWS = "--variant variant --metric views --user user"


def visitors(count=400):
    views = np.random.default_rng(1).poisson(10, count)
    return pa.table(
        {"user": [f"u{n}" for n in range(count)], "variant": ["a", "b"] * (count // 2), "views": views}
    )


def impressions(user_column):
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=3000)
    clicked = rng.random(3000) < rng.beta(1, 4, 300)[users]
    columns = {
        "variant": np.array(["a", "b"])[users % 2],
        "page": rng.integers(50, size=3000),
        "click": clicked,
    }
    return pa.table({user_column: users, **columns})


def test_rows_exported_twice_get_no_verdict_until_an_option_says_which_is_meant(analyze):
    once = visitors()
    twice = pa.concat_tables([once, once.take(np.arange(0, 140, 2))])
    doubtful = analyze(twice, VIEWS)
    assert (doubtful["verdict"]["status"], doubtful["verdict"]["winners"]) == ("invalid", [])
    assert "70 rows identical" in notes(doubtful) and "470 rows into 400 users" in notes(doubtful)
    assert analyze(twice, f"{VIEWS} --duplicates keep")["verdict"]["winners"] == ["a"]
    views = once["views"].to_numpy()
    expected = stats.ttest_ind(views[1::2], views[::2], equal_var=False).pvalue
    assert effect(analyze(twice, f"{VIEWS} --duplicates drop"))["p_value"] == pytest.approx(
        expected, abs=0.002
    )


def test_rows_that_differ_in_any_column_but_a_row_number_are_not_identical(analyze):
    rows = "user,variant,views,{}\n1,a,2,7\n1,a,2,8\n2,b,3,9\n"
    assert totals(analyze(rows.format("hour"), f"{VIEWS} --duplicates drop"))[0] == ("a", 1, 4)
    assert totals(analyze(rows.format(""), f"{VIEWS} --duplicates drop"))[0] == ("a", 1, 2)


def test_identical_rows_that_change_nothing_leave_the_verdict(analyze):
    once = visitors()
    result = analyze(pa.concat_tables([once, once.slice(0, 2)]), VIEWS)
    assert result["verdict"]["status"] == analyze(once, VIEWS)["verdict"]["status"]


@pytest.mark.parametrize("name", ["test.csv", "test.parquet"])
@pytest.mark.parametrize("column", ["user", "VisitorID", "Kunde"])
def test_impressions_are_not_taken_for_people(analyze, column, name):
    rows, options = impressions(column), "--variant variant --metric click"
    verdict = analyze(rows, options, name)["verdict"]
    assert verdict["status"] == "invalid" and f"--user {column}" in verdict["summary"]
    assert analyze(rows, f"{options} --user {column}", name)["users"] == 300
    assert analyze(rows, f"{options} --independent-rows", name)["verdict"]["status"] != "invalid"
    assert analyze(rows.drop_columns(column), options, name)["verdict"]["status"] != "invalid"


def test_a_few_repeats_get_a_note(analyze):
    result = analyze(pa.concat_tables([visitors(), visitors(2)]), "--variant variant --metric views")
    assert result["verdict"]["status"] != "invalid" and "--user user" in notes(result)


@pytest.mark.parametrize("column", ["user", "Kunde", None])
def test_views_are_not_taken_for_users(analyze, column):
    rows = visitors().append_column("clicks", [np.arange(400) % 2])
    rows = rows.rename_columns({"user": column}) if column else rows.drop_columns("user")
    options = "--variant variant --users views --conversions clicks"
    with pytest.raises(Invalid, match="--ratio clicks/views"):
        analyze(rows, options)
    assert analyze(rows, f"{options} --independent-rows")["users"] == sum(rows["views"].to_pylist())


def test_many_hours_of_counts_are_not_taken_for_users(analyze):
    rows = "".join(f"{hour},{variant},{50 + hour},3\n" for hour in range(200) for variant in "ab")
    result = analyze(
        "hour,variant,users,bought\n" + rows, "--variant variant --users users --conversions bought"
    )
    assert totals(result)[0] == ("a", 29_900, 600)


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32()])
def test_refunds_cancel_exactly(analyze, kind):
    net = pa.array([0.1, 0.2, -0.3, 25.1, -25.1] * 200, kind)
    users = np.repeat(np.arange(400), [3, 2] * 200)
    rows = pa.table({"user": users, "variant": users % 2, "net": net})
    result = analyze(rows, "--variant variant --metric net --user user", "test.parquet")
    assert (effect(result)["estimate"], result["verdict"]["winners"]) == (0, [])


def test_a_count_adds_up_where_a_conversion_counts_once(analyze):
    rows = "user,day,variant,orders\n1,1,a,1\n1,2,a,0\n2,1,b,1\n2,2,b,1\n2,3,b,1\n"
    converted = analyze(rows, "--variant variant --user user --metric orders")
    assert totals(converted) == [("a", 1, 1), ("b", 1, 1)] and "--count orders" in notes(converted)
    assert totals(analyze(rows, "--variant variant --user user --count orders")) == [("a", 1, 1), ("b", 1, 3)]


def test_users_in_two_variants_can_be_left_out(analyze):
    rows = "user,variant,views\n1,a,2\n2,b,3\n3,a,5\n3.0,b,7\n 3,b,1\n4,b,4\n"
    with pytest.raises(Invalid, match="--mixed-users drop"):
        analyze(rows, VIEWS)
    result = analyze(rows, f"{VIEWS} --mixed-users drop")
    assert totals(result) == [("a", 1, 2), ("b", 2, 7)]
    assert "Left out 1 user (25.00%)" in notes(result)


@pytest.mark.parametrize("options", ["--metric views", "--users views --conversions bought"])
def test_kinds_of_visitor_are_not_taken_for_ids(analyze, options):
    rows = "".join(f"{kind},{variant},50,3\n" for kind in ("new", "returning") * 3 for variant in "ab")
    result = analyze("visitor,variant,views,bought\n" + rows, f"--variant variant {options}")
    assert result["verdict"]["status"] != "invalid"
