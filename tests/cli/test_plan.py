"""`allocator plan`, against statsmodels and against the power that the report really has."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from statsmodels.stats.power import TTestIndPower
from typer.testing import CliRunner

from allocator.cli.main import app
from allocator.core.errors import Invalid
from allocator.stats.effects import against_control, p_values
from allocator.stats.moments import Moments
from allocator.stats.sums import Sample

RUNS = 1000


def people(rng, count, lift=0.0):
    """Columns of users who keep their habits from one window to the next."""
    keenness, activity = rng.beta(1, 4, count), rng.gamma(2, 4, count)
    columns = {}
    for suffix, factor in (("_then", 1), ("", 1 + lift)):
        views = rng.poisson(activity)
        bought = rng.random(count) < factor * np.where(keenness > 0.25, 0.7, 0.02)
        columns |= {
            f"views{suffix}": views,
            f"clicks{suffix}": rng.binomial(views, np.minimum(factor * keenness, 1)),
            f"bought{suffix}": bought.astype(int),
            f"spend{suffix}": factor * (rng.random(count) < keenness) * rng.lognormal(3, 0.6, count),
        }
    return columns


@pytest.fixture
def run(tmp_path):
    def invoke(command, columns=None):
        path = tmp_path / "past.parquet"
        pyarrow.parquet.write_table(
            pa.table(columns or {"a": [1, 2, 4], "same": [3] * 3, "none": [0] * 3}), path
        )
        result = CliRunner().invoke(app, command.replace("FILE", str(path)).split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in command else result.stdout

    return invoke


def test_plan_gives_the_size_the_line_to_paste_and_both_costs(run):
    plan = run("plan --baseline 0.04 --target 0.05 --power 0.95 --daily-users 1000 --json")
    assert (plan["users_per_variant"], plan["days"], plan["recommended"]) == (11_166, 23, "split")
    # Early looks cost a little.
    assert 11_166 < plan["planned_users"] < 11_166 * 1.02
    assert (plan["paste"], plan["planned_days"]) == (
        f"analysis: {{planned_users: {plan['planned_users']}}}",
        23,
    )
    assert plan["split"]["sequential_power"] == pytest.approx(0.78, abs=0.04)
    assert plan["bandit"]["sequential_power"] == pytest.approx(0.30, abs=0.04)


def test_plan_advises_a_bandit_where_only_the_winner_matters(run):
    shown = run("plan --baseline 0.2 --target 0.1 --power 0.99 --one-sided --need winner")
    assert "Run a bandit" in shown
    assert "alpha: 0.1}" in shown


@pytest.mark.parametrize(("sd", "correlation", "alpha"), [(40, 0, 0.05), (40, 0.6, 0.01), (1, -0.3, 0.05)])
def test_a_means_size_is_that_of_statsmodels(run, sd, correlation, alpha):
    plan = run(f"plan --baseline 12 --lift -5 --sd {sd} --correlation {correlation} --alpha {alpha} --json")
    size = TTestIndPower().solve_power(0.6 / (sd * np.sqrt(1 - correlation**2)), alpha=alpha, power=0.8)
    assert plan["users_per_variant"] == pytest.approx(size + 0.5, abs=1)
    assert (plan["target"], plan["split"], plan["bandit"]) == (pytest.approx(11.4), None, None)


def experiments(rng, users, lift, names):
    """[run, epoch, variant], with the columns as the variables of its moments."""
    sums, nonzero = np.zeros((2, len(names), RUNS, 1, 2))
    products = np.zeros((len(names), *sums.shape))
    for variant in (0, 1):
        columns = people(rng, RUNS * users, lift * variant)
        values = np.array([columns[name].reshape(RUNS, users) for name in names], dtype=float)
        sums[:, :, 0, variant], nonzero[:, :, 0, variant] = values.sum(axis=-1), (values != 0).sum(axis=-1)
        products[:, :, :, 0, variant] = np.einsum("aru,bru->abr", values, values)
    moments = Moments("views" in names, nonzero, sums, products)
    return Sample.of_moments(np.full((RUNS, 1, 2), float(users)), moments, binary="bought" in names)


@pytest.mark.parametrize(
    ("options", "names", "lift"),
    [
        ("--count clicks", ["clicks"], 0.2),
        ("--ratio clicks/views", ["clicks", "views"], 0.15),
        (
            "--ratio clicks/views --covariate clicks_then/views_then",
            ["clicks", "views", "clicks_then", "views_then"],
            0.12,
        ),
        ("--metric bought --covariate bought_then", ["bought", "bought_then"], 0.2),
        ("--metric spend", ["spend"], 0.35),
    ],
)
def test_a_test_sized_from_past_users_has_the_power_that_was_asked_for(run, options, names, lift):
    rng = np.random.default_rng(0)
    plan = run(f"plan --from FILE {options} --lift {100 * lift} --json", people(rng, 200_000))
    sample = experiments(rng, plan["users_per_variant"], lift, names)
    once = np.mean(p_values(sample, against_control(sample)) < 0.05)
    sample = experiments(rng, plan["sequential"]["users_per_variant"], lift, names)
    watched = np.mean(against_control(sample).sequential_p_value() < 0.05)
    assert 0.76 < once < 0.88
    assert 0.76 < watched < 0.88


def test_a_file_is_read_as_analyze_reads_it(run):
    rows = {"user_id": [1, 1, 2, 3, 4], "spend": [5.0, 7, 0, 3, 900], "spend_before": [9.0, 9, 1, 2, 30]}
    with pytest.raises(Invalid, match="add --user user_id"):
        run("plan --from FILE --metric spend --lift 5", rows)
    plan = run("plan --from FILE --metric spend --user user_id --cap 20 --lift 5 --json", rows)
    spend, before = [12, 0, 3, 20], [9, 1, 2, 20]
    assert (plan["baseline"], plan["sd"], plan["correlation"]) == pytest.approx(
        (np.mean(spend), np.std(spend, ddof=1), np.corrcoef(spend, before)[0, 1])
    )
    shown = run("plan --from FILE --metric spend --user user_id --covariate spend=none --lift 5", rows)
    assert "One user holds 75% of the variance" in shown
    assert "correlation" not in shown


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("plan --baseline 4 --target 5", "write 4% as 0.04"),
        ("plan --baseline nan --target 0.05", "baseline"),
        ("plan --baseline 0.04 --target 0.04", "must differ"),
        ("plan --baseline 0.04 --target 0.0400000001", "too close"),
        ("plan --baseline 0.04 --target 0.05 --power 80", "write 80% as 0.8"),
        ("plan --baseline 0.04 --target 0.05 --variants 1", "variants"),
        ("plan --baseline 0.04 --target 0.05 --daily-users 0", "daily-users"),
        ("plan --target 0.05", "Give --baseline"),
        ("plan --baseline 0.04", "either --target"),
        ("plan --baseline 0.04 --target 0.05 --lift 5", "either --target"),
        ("plan --baseline 0 --sd 1 --lift 5", "which is 0"),
        ("plan --baseline 12 --lift 5", "give --sd"),
        ("plan --baseline 12 --lift 5 --sd 0", "sd must be above 0"),
        ("plan --baseline 12 --lift nan --sd 1", "target must be a finite"),
        ("plan --baseline 12 --lift 5 --sd 1 --correlation 1", "correlation must be"),
        ("plan --baseline 12 --lift 5 --sd 1 --cap 5", "--cap needs --from"),
        ("plan --from FILE --lift 5", "one of --metric"),
        ("plan --from FILE --lift 5 --metric a --sd 1", "--sd is measured"),
        ("plan --from FILE --lift 5 --metric a --cap lots", "--cap must be a number"),
        ("plan --from FILE --lift 5 --metric b", "has no column 'b'"),
        ("plan --from FILE --lift 5 --metric same", "no spread"),
        ("plan --from FILE --lift 5 --ratio a/none", "adds up to 0"),
    ],
)
def test_bad_options_are_refused_by_name(run, command, message):
    with pytest.raises(Invalid, match=message):
        run(command)
