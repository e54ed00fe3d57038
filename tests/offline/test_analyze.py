import csv
import gzip
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from allocator.core.errors import Invalid
from allocator.stats.report import report
from allocator.stats.results import Report
from tests.offline.files import BY_VARIANT, totals
from tests.stats.builders import finished

EXAMPLES = Path(__file__).parents[2] / "examples" / "analysis"
BY_USER = "--variant variant --metric bought --metric spend"
CLEAN = "id,variant,bought,spend\n1,a,1,1234.5\n2,b,0,0\n3,a,0,0\n4,b,1,7.25\n5,b,1,-3\n"


def test_a_row_per_user(analyze):
    result = analyze(CLEAN)
    assert [metric["type"] for metric in result["metrics"]] == ["conversion", "value"]
    assert totals(result) == [("a", 2, 1), ("b", 3, 2)]
    assert totals(result, 1) == [("a", 2, 1234.5), ("b", 3, 4.25)]
    assert (result["srm"], result["verdict"]["method"]) == (None, "fixed_horizon")


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces and euros": SEMICOLONS.replace("1234,5", "1\u00a0234,5 €"),
    "thousands commas and dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("-3", "\u2212$3"),
    "tabs": CLEAN.replace(",", "\t"),
    "words": CLEAN.replace("a,1", "a,TRUE")
    .replace("a,0", "a,false")
    .replace("b,1", "b,Yes")
    .replace("b,0", "b,no"),
    "a title": '\ufeffButton test, by variant\n\n"Saved;\ntoday"\n' + CLEAN,
    "a separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n3", "\n\n  \n,,,\n3") + ",,,\n\n",
    "spaces and capitals": CLEAN.replace(",", " , ").replace("variant", "Variant").replace("5 , b", "5 , B"),
    "a totals row": CLEAN + ",Total,3,1238.75\n",
    "a line break in a cell": CLEAN.replace("\n3,", '\n"3\nx",'),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(analyze, form):
    assert analyze(SAVED[form])["metrics"] == analyze(CLEAN)["metrics"]


def test_parquet_gzip_and_a_named_encoding(analyze, tmp_path):
    clean = analyze(CLEAN)["metrics"]
    table = pyarrow.csv.read_csv(tmp_path / "test.csv")
    table = table.set_column(1, "variant", table["variant"].dictionary_encode())
    pyarrow.parquet.write_table(
        table.set_column(2, "bought", table["bought"].cast("bool")), tmp_path / "t.pq"
    )
    assert analyze(None, f"{BY_USER} --user id", "t.pq")["metrics"] == clean
    assert analyze(gzip.compress(CLEAN.encode()), name="t.csv.gz")["metrics"] == clean
    assert analyze(f"Café\n{CLEAN}".encode("utf-16"), f"{BY_USER} --encoding utf-16")["metrics"] == clean


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, BY_USER, "No such file"),
        ("", BY_USER, "is empty"),
        (CLEAN[:24], f"{BY_USER} --user id", "no rows with data"),
        (b"PAR1 cut short", BY_USER, "Cannot read"),
        (CLEAN.replace("a,", "é,").encode("cp1252"), BY_USER, "--encoding"),
        (CLEAN, f"{BY_USER} --encoding klingon", "klingon"),
        (CLEAN, "--variant variant --metric sales", "no column 'sales'; its columns are id, variant, bought"),
        (CLEAN.replace("id", "spend"), BY_USER, "2 columns named 'spend'"),
        (CLEAN + "6,a,1,2,5\n", BY_USER, "Expected 4 columns, got 5"),
        ("Title\n\n" + CLEAN + "\n6,a,1,#DIV/0!\n", BY_USER, "Row 10 of column 'spend' holds '#DIV/0!'"),
        (CLEAN + "6,a,1,1e999\n", BY_USER, "too large"),
        (CLEAN + "6,a,1,\n", BY_USER, "'spend' has no value in row 7 .* --missing zero"),
        (CLEAN + "6,,1,2\n", f"{BY_USER} --missing zero", "'variant' has no value in row 7"),
        (CLEAN + '6,a,1,"2,5"\n', BY_USER, "'2,5', which is not a number with a decimal point"),
        (CLEAN + "6,a,1,€2\n7,a,1,$2\n", BY_USER, "one currency"),
        ("variant;bought;spend\na;1;1.234\nb;0;0\n", BY_USER, "'1.234', which may have .* --decimal"),
        (CLEAN + "3,b,0,0\n", f"{BY_USER} --user id", "User '3' is in two variants, 'a' and 'b'"),
        (CLEAN, f"{BY_USER} --control c", "--control names 'c', but the file's variants are a, b"),
        (CLEAN, f"{BY_USER} --weights 1,1,1", "--weights has 3 values"),
        (CLEAN, f"{BY_USER} --weights a=1", "no weight for 'b'"),
        (CLEAN, f"{BY_USER} --weights 0,0", "not all 0"),
        (CLEAN, f"{BY_USER} --lower id", "not among the metrics"),
        (CLEAN, f"{BY_USER} --alpha 5", "write 5% as 0.05"),
        (CLEAN, "--variant variant", "Give --metric"),
        (CLEAN, "--variant variant --users id", "go together"),
        ("variant,users,bought\na,10,2\nb,10,11\n", BY_VARIANT, "gives 'b' more conversions than users"),
        ("variant,users,bought\na,10,0.2\nb,10,0.3\n", BY_VARIANT, "'0.2', which is not a count"),
        ("variant,users,bought\na,8.000,2\nb,9.000,3\n", BY_VARIANT, "--decimal"),
    ],
)
def test_bad_input_is_refused_by_name(analyze, content, options, message):
    with pytest.raises(Invalid, match=message):
        analyze(content, options)


def test_options_settle_what_is_ambiguous(analyze):
    blank, marked = CLEAN + "6,a,1,n/a\n", "variant;bought;spend\na;1;1.234\nb;0;0\n"
    assert totals(analyze(blank, f"{BY_USER} --missing zero"), 1)[0] == ("a", 3, 1234.5)
    assert totals(analyze(blank, f"{BY_USER} --missing drop"), 1)[0] == ("a", 2, 1234.5)
    assert totals(analyze(marked, f"{BY_USER} --decimal point"), 1)[0] == ("a", 1, 1.234)
    assert totals(analyze(marked, f"{BY_USER} --decimal comma"), 1)[0] == ("a", 1, 1234)


def test_counts_with_thousands_marks_keep_the_files_order(analyze):
    result = analyze("variant;users;bought\nold;8.333;1.062\nnew;8.002;825\nTotal;16.335;1.887\n", BY_VARIANT)
    assert totals(result) == [("old", 8333, 1062), ("new", 8002, 825)]


def test_counts_by_epoch(analyze):
    options = "--variant variant --users users --conversions conversions"
    months = (EXAMPLES / "months.csv").read_text()
    effect = analyze(months, f"{options} --epoch month")["metrics"][0]["variants"][1]["effect"]
    assert effect["estimate"] == pytest.approx(0.1)
    assert any("--epoch" in note for note in analyze(months, options)["notes"])


def test_repeated_rows_merge_into_their_users_first_epoch(analyze):
    rows = "user_id,variant,day,bought,spend\n7,a,10,1,5\n7,a,9,1,2.5\n007,b,9,0,0\n8,b,10,1,4\n"
    result = analyze(rows, f"{BY_USER} --user user_id --epoch day")
    assert totals(result) == [("a", 1, 1), ("b", 2, 1)]
    assert result["metrics"][1]["variants"][1]["effect"]["estimate"] == 0 - 7.5


def test_weights_follow_the_reports_order_or_their_names(analyze):
    rows = "variant,users,bought\nnew,500,20\ncontrol,9500,400\n"
    alarms = [
        analyze(rows, f"{BY_VARIANT} --weights {w}")["srm"]["alarm"]
        for w in ("95,5", "new=5,control=95", "1,1")
    ]
    assert alarms == [False, False, True]


def test_a_guardrail_on_which_lower_is_better(analyze):
    rows = "variant,bought,crash\n" + "a,0,0\n" * 200 + "b,1,1\n" * 60 + "b,0,0\n" * 140
    assert analyze(rows, "--variant variant --metric bought")["verdict"]["winners"] == ["b"]
    guarded = analyze(rows, "--variant variant --metric bought --guardrail crash --lower crash")
    assert guarded["verdict"]["winners"] == ["a"]


@pytest.mark.parametrize("epoch", ["", "--epoch epoch"])
def test_an_export_gives_the_live_reports_effects(analyze, tmp_path, epoch):
    rng = np.random.default_rng(0)
    users = rng.multinomial(60, rng.dirichlet([2, 2], 12))
    bought = rng.binomial(users, np.linspace(0.1, 0.6, 12)[:, None])
    with (tmp_path / "test.csv").open("w", newline="") as file:
        export = csv.writer(file)
        export.writerow(["user_id", "variant", "reason", "epoch", "propensity", "enrolled_at", "purchase"])
        export.writerows(
            [["h", "old", "holdout", "", "", "", 1], ["r", "'-10%", "random", 0, 0.5, "", 1]] * 9
        )
        for (at, variant), count in np.ndenumerate(users):
            name = ("old", "'-10%")[variant]
            export.writerows(
                ["u", name, "bandit", at, 0.5, "", int(n < bought[at, variant])] for n in range(count)
            )
    result = analyze(None, f"--variant variant --metric purchase {epoch}")
    expected = report(finished(users, bought, variants=("old", "-10%"), bandit=True))
    assert msgspec.convert(result, Report).metrics[0].variants == expected.metrics[0].variants
    assert [group["users"] for group in result["metrics"][0]["groups"].values()] == [9, 9]
    assert result["bandit"]["saved"] == pytest.approx(expected.bandit.saved, rel=0.2)


def test_the_table_shows_the_verdict_and_leaves_names_as_text(analyze):
    rows = (EXAMPLES / "users.csv").read_text().replace("orange", "[/bold]:fire:")
    shown = analyze(
        rows, "--variant variant --metric purchase --metric revenue --control green", as_json=False
    )
    assert "Ship [/bold]:fire:: it wins on purchase" in shown
    assert "Under zero_lognormal" in shown
