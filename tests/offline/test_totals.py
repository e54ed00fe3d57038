import pytest

from tests.offline.files import BY_VARIANT, notes, totals

A = "Mo,A,400,41\nDi,A,600,59\n"
B = "Mo,B,450,60\nDi,B,550,62\n"
SHEETS = {
    "first": "Alle,Gesamt,2000,222\n" + A + B,
    "last, with no label": A + B + ",,2000,222\n",
    "last, in Korean": A + B + "합계,합계,2000,222\n",
    "under each variant": A + "Summe,A,1000,100\n" + B + "Summe,B,1000,122\n",
    "above each variant": ",A,1000,100\n" + A + ",B,1000,122\n" + B,
    "for each day": A + B + "Mo,Beide,850,101\nDi,Beide,1150,121\n",
    "as Excel subtotals": A + ",A Ergebnis,1000,100\n" + B + ",B Ergebnis,1000,122\n,Gesamt,2000,222\n",
    "as a pivot table": A
    + B
    + "Mo,計,850,101\nDi,計,1150,121\n計,A,1000,100\n計,B,1000,122\n計,計,2000,222\n",
}


@pytest.mark.parametrize("epoch", ["", "--epoch day"])
@pytest.mark.parametrize("sheet", SHEETS)
def test_totals_in_any_language_are_left_out(analyze, sheet, epoch):
    header, options = "day,variant,users,bought\n", f"{BY_VARIANT} {epoch}"
    result = analyze(header + SHEETS[sheet], options)
    assert result["metrics"] == analyze(header + A + B, options)["metrics"]
    assert "--totals keep" in notes(result)


def test_a_total_under_users_is_left_out_though_it_is_rounded(analyze):
    rows = "variant,bought,spend\na,1,10.004\nb,1,5.004\na,0,0\nb,1,2.004\n"
    result = analyze(rows + "Итого,3,17.01\n")
    assert result["metrics"] == analyze(rows)["metrics"]
    assert "Row 6 of test.csv is a total" in notes(result)


def test_each_variants_file_may_end_in_its_total(analyze):
    files = {"a.csv": "spend\n1\n2\n4\n8\n9\n24\n", "b.csv": "spend\n3\n3\n5\n7\n9\n27\n"}
    assert totals(analyze(files, "--metric spend")) == [("a", 5, 24), ("b", 5, 27)]


@pytest.mark.parametrize(
    ("content", "options", "users"),
    [
        ("variant,users,bought\nA,1000,100\nB,500,50\nC,500,50\n", BY_VARIANT, 2000),
        ("variant,users,bought\ncontrol,1000,100\nred,500,40\nblue,500,60\n", BY_VARIANT, 2000),
        ("variant,users,bought\nold,1000,100\nnew,1000,100\n", BY_VARIANT, 2000),
        ("variant,users,bought\n" + "a,10,1\na,10,1\na,20,2\nb,10,1\nb,10,1\nb,25,2\n", BY_VARIANT, 85),
        ("variant,spend\nold,1\nold,2\nold,3\nnew,2\nnew,4\nnew,6\n", "--variant variant --metric spend", 6),
        (
            "variant,users,bought\nold,1000,100\nred,500,40\nblue,500,60\n",
            f"{BY_VARIANT} --totals keep",
            2000,
        ),
    ],
)
def test_a_sum_by_chance_is_data(analyze, content, options, users):
    assert analyze(content, options)["users"] == users
