import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import statsmodels.api as sm
import tea_tasting as tt

from allocator.core.errors import Invalid
from tests.offline.files import BY_VARIANT, effect, notes, totals

USERS = 20_000
CTR = "--variant variant --ratio clicks/views"


@pytest.fixture(scope="module")
def users():
    rng = np.random.default_rng(0)
    variant, activity, rate = rng.integers(2, size=USERS), rng.gamma(2, 5, USERS), rng.beta(2, 12, USERS)
    views, old_views = 1 + rng.poisson(activity, (2, USERS))
    return pa.table(
        {
            "user": np.arange(USERS),
            "variant": variant,
            "country": rng.choice(["KR", "US", "DE"], USERS, p=[0.5, 0.3, 0.2]),
            "clicks": rng.binomial(views, rate * (1 + 0.03 * variant)),
            "views": views,
            "old_clicks": rng.binomial(old_views, rate),
            "old_views": old_views,
        }
    )


def assert_agrees(ours, metric, rows):
    theirs = tt.Experiment(metric=metric).analyze(rows, control=0)["metric"]
    width = theirs.effect_size_ci_upper - theirs.effect_size_ci_lower
    assert ours["estimate"] == pytest.approx(theirs.effect_size, abs=width / 500)
    assert np.diff(ours["interval"])[0] == pytest.approx(width, rel=0.002)
    assert ours["p_value"] == pytest.approx(theirs.pvalue, abs=0.003)


@pytest.mark.parametrize("name", ["test.csv", "test.parquet"])
@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ("--count clicks", tt.Mean("clicks")),
        ("--ratio clicks/views", tt.RatioOfMeans("clicks", "views")),
        ("--metric clicks --covariate clicks=old_clicks", tt.Mean("clicks", "old_clicks")),
        (
            "--ratio clicks/views --covariate clicks/views=old_clicks/old_views",
            tt.RatioOfMeans("clicks", "views", "old_clicks", "old_views"),
        ),
    ],
)
def test_effects_agree_with_tea_tasting_overall_and_by_segment(analyze, users, options, metric, name):
    result = analyze(users, f"--variant variant {options} --by country", name)
    assert_agrees(effect(result), metric, users)
    assert [segment["value"] for segment in result["segments"]] == ["KR", "US", "DE"]
    for segment in result["segments"]:
        assert_agrees(effect(segment), metric, users.filter(pc.field("country") == segment["value"]))


def test_a_row_per_view_gives_errors_clustered_by_user(analyze, users):
    some = users.slice(0, 3000)
    views, clicks = some["views"].to_numpy(), some["clicks"].to_numpy()
    user = np.repeat(np.arange(len(some)), views)
    nth = np.arange(len(user)) - (np.cumsum(views) - views)[user]
    variant, clicked = some["variant"].to_numpy()[user], (nth < clicks[user]).astype(int)
    rows = pa.table({"user": user, "nth": nth, "variant": variant, "clicks": clicked, "views": user * 0 + 1})
    ours = effect(analyze(rows, f"{CTR} --user user"))
    fit = sm.OLS(clicked, sm.add_constant(variant)).fit(cov_type="cluster", cov_kwds={"groups": user})
    assert ours["estimate"] == pytest.approx(fit.params[1])
    assert ours["p_value"] == pytest.approx(fit.pvalues[1], abs=0.002)


def test_columns_named_before_are_picked_up_with_a_note(analyze, users):
    named = users.rename_columns({"old_clicks": "clicks_before", "old_views": "Views Before"})
    result = analyze(named, CTR)
    assert effect(result) == effect(analyze(users, f"{CTR} --covariate clicks/views=old_clicks/old_views"))
    assert effect(result)["variance_reduction"] > 0.1
    assert "clicks_before/views_before is the covariate of clicks/views" in notes(result)
    assert effect(analyze(named, f"{CTR} --covariate clicks/views=none")) == effect(analyze(users, CTR))


@pytest.mark.parametrize(("cell", "note"), [("", "blanks as 0"), ("new", "does not hold only numbers")])
def test_a_covariate_that_nobody_asked_for_refuses_no_file(analyze, cell, note):
    rows = f"variant,spend,spend_before\na,1,{cell}\na,5,3\nb,2,1\nb,7,4\n"
    assert note in notes(analyze(rows, "--variant variant --metric spend"))


def test_a_covariate_repeated_on_a_users_rows_counts_once(analyze, users):
    options = "--variant variant --user user --count clicks --covariate clicks=old_clicks"
    again = users.filter(pc.field("variant") == 1)
    again = again.set_column(3, "clicks", pa.repeat(0, len(again)))
    result = analyze(pa.concat_tables([users, again]), f"{options} --duplicates keep")
    assert effect(result)["estimate"] == pytest.approx(effect(analyze(users, options))["estimate"])


def test_a_cap_cuts_each_users_total_both_ways(analyze):
    rows = "user,variant,spend,visits\n1,a,60,1\n1,a,70,2\n2,a,5,300\n3,b,-500,1\n4,b,30,1\n"
    caps = "--metric spend --cap spend=100 --ratio spend/visits --cap spend/visits=50"
    result = analyze(rows, f"--variant variant --user user {caps}")
    assert totals(result) == [("a", 2, 105), ("b", 2, -70)]
    assert [(row["total"], row["per"]) for row in result["metrics"][1]["variants"]] == [
        (55, pytest.approx(300 + 3 * 50 / 130)),
        (-20, 2),
    ]


def test_a_cap_cuts_the_covariate_too(analyze, users):
    options = "--variant variant --count clicks --covariate clicks=old_clicks"
    cut = pa.table(
        {"variant": users["variant"]}
        | {name: np.minimum(users[name], 3) for name in ("clicks", "old_clicks")}
    )
    assert effect(analyze(users, f"{options} --cap clicks=3")) == effect(analyze(cut, options))


def test_one_huge_user_gets_a_capped_effect(analyze):
    rows = "variant,spend\n" + "".join(f"a,{n}\nb,{n + 1}\n" for n in range(1, 60)) + "a,100000\n"
    metric = analyze(rows, "--variant variant --metric spend")["metrics"][0]
    assert metric["capped_at"] == 60
    assert metric["variants"][1]["capped_effect"]["estimate"] == pytest.approx(0.5)


def test_large_integers_do_not_overflow(analyze):
    rows = pa.table(
        {"variant": [0, 0, 1, 1], "spend": [4 * 10**18, 1, 7, 9], "small": pa.array([100] * 4, pa.int8())}
    )
    result = analyze(rows, "--variant variant --metric spend --metric small", "test.parquet")
    assert (totals(result)[0][2], totals(result, 1)[0][2]) == (4e18, 200)


def test_the_first_metric_given_is_the_primary(analyze, users):
    options = (
        "--guardrail old_clicks/old_views --count views --ratio=clicks/views --metric clicks --lower views"
    )
    result = analyze(users, f"--variant variant {options} --guardrail views")
    assert [(one["key"], one["type"], one["goal"], bool(one["guardrail"])) for one in result["metrics"]] == [
        ("views", "count", "lower", True),
        ("clicks/views", "ratio", "higher", False),
        ("clicks", "value", "higher", False),
        ("old_clicks/old_views", "ratio", "higher", True),
    ]


def test_a_columns_name_may_have_a_slash(analyze):
    rows = "variant,km/h,trips\na,30,2\nb,50,4\n"
    result = analyze(rows, "--variant variant --ratio km/h/trips --guardrail km/h")
    assert [one["variants"][0]["mean"] for one in result["metrics"]] == [15, 30]


def test_blank_and_rare_segments_and_a_users_first_one(analyze):
    places = ["KR"] * 200 + ["kr"] * 4 + [""] * 40 + ["TV", "NR"]
    rows = "".join(f"{user},{user % 2},{place},1,{user % 7}\n" for user, place in enumerate(places))
    content = "user,variant,country,week,spend\n0,0,US,2,5\n" + rows
    result = analyze(content, "--variant variant --metric spend --by country --user user --epoch week")
    assert [(one["value"], one["users"]) for one in result["segments"]] == [
        ("KR", 204),
        ("(none)", 40),
        ("other", 2),
    ]


def test_counts_are_split_by_segment(analyze):
    rows = "day,variant,users,bought\n10,a,1000,100\n10,b,1000,200\n9,a,900,90\n9,b,900,90\n"
    result = analyze(rows, f"{BY_VARIANT} --by day")
    found = [(one["value"], one["users"], effect(one)["estimate"]) for one in result["segments"]]
    assert found == [("9", 1800, 0), ("10", 2000, pytest.approx(0.1))]
    assert result["heterogeneity"]["bought"] < 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ratio clicks", "needs two columns"),
        ("--ratio clicks/veiws", "no column 'veiws'"),
        ("--ratio clicks/Clicks", "by itself"),
        ("--ratio clicks/net", "'-1.5', which is negative"),
        ("--metric clicks/views", "give --ratio clicks/views"),
        ("--count net", "'-1.5', which is not a count"),
        ("--count clicks --metric clicks", "both --count and --metric"),
        ("--metric net --cap 5", "must name its metric"),
        ("--metric net --cap net=much", "a number above 0"),
        ("--metric net --cap net=0", "a number above 0"),
        ("--metric net --cap net=1 --cap net=2", "twice"),
        ("--metric net --cap views=5", "not among the metrics: net"),
        ("--metric net --covariate net=net", "its own covariate"),
        ("--metric net --covariate net=gross", "no column 'gross'"),
        ("--ratio clicks/views --covariate clicks/views=net", "clicks/views=A/B"),
        ("--metric net --by variant", "something else too"),
        ("--metric net --duplicates drop", "need --user"),
    ],
)
def test_bad_metrics_are_refused_by_name(analyze, options, message):
    with pytest.raises(Invalid, match=message):
        analyze("variant,clicks,views,net\na,1,3,2\nb,0,4,-1.5\n", f"--variant variant {options}")


def test_a_blank_does_not_make_a_repeated_covariate_a_sum(analyze):
    rng = np.random.default_rng(0)
    lines = [
        f"u{user},{'ab'[user % 2]},{before + rng.normal():.3f},{before:.3f}"
        for user, before in enumerate(rng.gamma(2, 2, 200))
        for _ in range(2 + user % 2)
    ]
    options = "--variant variant --metric rev --user user --missing zero"
    whole, blanked = (
        effect(analyze("\n".join(["user,variant,rev,rev_before", first, *lines[1:]]), options))
        for first in (lines[0], lines[0].rpartition(",")[0] + ",")
    )
    assert blanked == whole
