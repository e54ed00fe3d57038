import pyarrow as pa
import pytest
from statsmodels.stats.proportion import proportion_confint

from allocator.core.errors import Invalid
from tests.offline.files import BY_VARIANT, totals, workbook

HEADER = ["variant", "users", "bought"]


def test_a_workbook_reads_like_a_csv(analyze):
    rows = [["A title"], [], ["variant", "bought", "spend"], [1, True, 1.125], [2, False, 0], [2, True, 7]]
    book = workbook(Notes=[["About", "this"]], Empty=[], Data=rows)
    expected = analyze("variant,bought,spend\n1,1,1.125\n2,0,0\n2,1,7\n")
    assert analyze(book, name="test.xlsx")["metrics"] == expected["metrics"]


def test_a_sheet_is_never_guessed(analyze):
    book = workbook(May=[HEADER, ["a", 10, 1], ["b", 10, 2]], June=[HEADER, ["a", 20, 3], ["b", 20, 4]])
    assert totals(analyze(book, f"{BY_VARIANT} --sheet june", "t.xlsx")) == [("a", 20, 3), ("b", 20, 4)]
    for content, option, message in (
        (book, "", r"\(May, June\): name one with --sheet"),
        (book, "--sheet July", "no sheet 'July'; its sheets are May, June"),
        (book[:200], "", "Cannot read"),
        (workbook(Data=[[], HEADER, ["a", 10, 1], ["b", 10, 1.125]]), "", "Row 4 of column 'bought'"),
    ):
        with pytest.raises(Invalid, match=message):
            analyze(content, f"{BY_VARIANT} {option}", "t.xlsx")


def test_files_are_variants_named_by_file(analyze):
    files = {
        "old.csv": "user;spend\n1;2,5\n2;0\n",
        "new.parquet": pa.table({"user": [3, 3], "spend": [1, 4]}),
    }
    assert totals(analyze(files, "--metric spend --user user")) == [("old", 2, 2.5), ("new", 1, 5)]
    with pytest.raises(Invalid, match="User '3' is in two variants, 'old' and 'new'"):
        analyze(files | {"old.csv": "user,spend\n3,1\n"}, "--metric spend --user user")


def test_files_of_one_name_are_named_by_folder(analyze):
    files = {"new/all.csv": "users,bought\n10,2\n", "control/all.csv": "users,bought\n20,3\n"}
    assert totals(analyze(files, "--users users --conversions bought")) == [
        ("control", 20, 3),
        ("new", 10, 2),
    ]


def test_files_with_a_variant_column_are_parts_of_one_table(analyze):
    files = {"1.csv": "variant,spend\nb,2\na,3\n", "2.csv": "spend,variant\n5,a\n7,c\n"}
    assert totals(analyze(files, "--variant variant --metric spend")) == [
        ("a", 2, 8),
        ("b", 1, 2),
        ("c", 1, 7),
    ]


@pytest.mark.parametrize("variant", ["", "--variant variant"])
def test_one_variant_alone_gets_its_interval(analyze, variant):
    result = analyze(
        "variant,users,bought\na,1322977,7926\n", f"{variant} --users users --conversions bought"
    )
    (row,) = result["metrics"][0]["variants"]
    assert row["interval"] == pytest.approx(proportion_confint(7926, 1_322_977, method="wilson"))


def test_a_parquet_dictionary_may_have_values_that_no_row_has(analyze):
    variants = pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["new", "unused", "old"])
    rows = pa.table({"variant": variants, "users": [10, 20], "bought": [1, 2]})
    assert totals(analyze(rows, BY_VARIANT, "t.parquet")) == [("old", 10, 1), ("new", 20, 2)]


def test_a_column_that_nobody_asked_for_may_be_in_any_encoding(analyze):
    rows = "variant,spend,city\n" + "a,1,Bonn\nb,2,Bonn\n" * 2000 + "b,2,Köln\n"
    assert analyze(rows.encode("cp1252"), "--variant variant --metric spend")["users"] == 4001


def test_any_currency_sign_is_read(analyze):
    assert totals(analyze("variant,spend\na,₺2.5\nb,3 ₺\n", "--variant variant --metric spend"))[1] == (
        "b",
        1,
        3,
    )


def test_a_count_with_an_exponent_has_no_thousands_mark(analyze):
    assert totals(analyze("variant,users,bought\na,8.333E+03,5\nb,8002,6\n", BY_VARIANT))[0] == ("a", 8333, 5)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([300, 2**40, 300, -7]),
        pa.array([1e15, 2.0, 1e15, 3.0]),
        pa.array(["first user", "b", " first user", "c"], pa.large_string()),
        pa.array(["a", "b", "a", "c"]).dictionary_encode(),
        pa.array([b"\xff ", b"\xfe", b"\xff ", b"\x80"]),
        pa.array([bytes([byte]) * 16 for byte in (255, 2, 255, 4)], pa.uuid()),
    ],
    ids=lambda ids: str(ids.type),
)
def test_ids_of_any_parquet_type(analyze, ids):
    rows = pa.table({"user": ids, "variant": ["a", "b"] * 2, "spend": [1, 2, 3, 5]})
    result = analyze(rows, "--variant variant --metric spend --user user", "t.parquet")
    assert totals(result) == [("a", 1, 4), ("b", 2, 7)]


def test_a_nested_column_is_refused_only_if_it_is_named(analyze):
    rows = pa.table({"user": [{"plan": 1}] * 2, "variant": ["a", "b"], "spend": [1, 2]})
    assert analyze(rows, "--variant variant --metric spend", "t.parquet")["users"] == 2
    for option in ("--by", "--user"):
        with pytest.raises(Invalid, match="not text or numbers"):
            analyze(rows, f"--variant variant --metric spend {option} user", "t.parquet")


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_large_files_last_rows_may_differ_from_all_before(analyze, name):
    count = 300_000
    columns = {"user": [*range(count), 0, 2], "variant": ["a", "b"] * (count // 2) + ["a", "c"]}
    rows = pa.table(columns | {"spend": [2] * count + [2**40, None]})
    result = analyze(rows, "--variant variant --metric spend --missing zero", name)
    assert totals(result) == [("a", 150_001, 300_000 + 2**40), ("b", 150_000, 300_000), ("c", 1, 0)]
    assert "A few values of user repeat" in " ".join(result["notes"])
