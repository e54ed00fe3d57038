import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from allocator.cli.main import app
from allocator.cli.report_view import print_report
from allocator.core.errors import Invalid
from allocator.stats.report import report
from tests.stats.builders import cells, live

IMPRESSIONS = Path(__file__).parents[2] / "examples" / "analysis" / "impressions.csv"
LOG = "item,click,p,chance,choice,flag\n0,1,0.8,0.5,1,1\n0,0,0.8,0.5,2,1\n1,1,0.2,0.5,1,0\n1,0,0.2,0.5,0,0\n"
POLICY = "evaluate policy FILE --action item --reward click --propensity p --target"
SIMULATE = "simulate --rates 0.1,0.2 --users 600 --runs 40"


@pytest.fixture
def run(tmp_path):
    def invoke(command, content=LOG):
        path = tmp_path / "log.csv"
        path.write_text(content)
        arguments = [word.replace("FILE", str(path)) for word in command.split()]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in command else result.stdout

    return invoke


def test_help_and_the_reports_tables_import_no_heavy_library():
    code = "import sys, allocator.cli.main, allocator.cli.report_view; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pydantic", "scipy", "pyarrow", "matplotlib"} & set(loaded.split())


def test_simulate_reports_each_test_and_plots(run, tmp_path):
    result = run(f"{SIMULATE} --strategy split --json")
    assert result["regret"] == pytest.approx(30, abs=1)
    assert {"rejection_rate", "mean_estimate", "estimate_sd", "coverage"} <= result["naive"].keys()
    assert result["sequential"]["rejection_rate"] < result["reported"]["rejection_rate"]
    assert "Regret: " in run(f"{SIMULATE} --plot FILE.svg")
    assert "Regret over time" in (tmp_path / "log.csv.svg").read_text()


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    "options", ["--rates 0,0 --users 1 --runs 1", "--rates 0,1,1 --users 3 --delays 0,1,2"]
)
def test_simulate_survives_runs_with_nothing_to_measure(run, options):
    assert run(f"simulate {options} --json")["reported"]["rejection_rate"] == 0


@pytest.mark.parametrize(
    ("target", "ips", "snips"),
    [
        ("uniform", (0.625 + 2.5) / 4, 0.5),
        ("uniform --actions 4", (0.625 + 2.5) / 8, 0.5),
        ("chance", (0.625 + 2.5) / 4, 0.5),
        ("choice", 5 / 4, 1),
        ("flag --target-is probability", 1.25 / 4, 0.5),
        ("flag --target-is action", 0, None),
    ],
)
def test_a_policy_is_replayed(run, target, ips, snips):
    value = run(f"{POLICY} {target} --json")
    assert (value["ips"], value["snips"]) == pytest.approx((ips, snips))
    assert "self-normalised" in run(f"{POLICY} {target}")


def test_actions_that_look_alike_are_kept_apart_with_a_note(run):
    value = run(f"{POLICY} uniform --json", "item,click,p\naB,1,0.5\nAb,0,0.5\n")
    assert value["actions"] == 2
    assert "kept apart" in value["notes"][0]


def test_a_whole_number_is_one_action_with_or_without_a_point(run):
    log = "item,click,p,choice\n1,1,0.5,1.0\n2,0,0.5,1.0\n1.0,0,0.5,2.0\n2,1,0.5,2.0\n"
    value = run(f"{POLICY} choice --json", log)
    assert (value["actions"], value["ips"]) == (2, 1)


def test_a_probability_that_rounding_took_past_1_is_1(run):
    log = "item,click,p,chance\na,1,1.0000001,1.0000001\nb,0,0.5,-1e-9\n"
    assert run(f"{POLICY} chance --json", log)["ips"] == 0.5
    assert run("evaluate model FILE --label click --prediction chance --json", log)["calibration"] == 1
    with pytest.raises(Invalid, match="is not a propensity"):
        run(f"{POLICY} uniform", "item,click,p\na,1,1.01\n")


def test_a_model_is_scored_overall_and_by_group(run):
    command, log = "evaluate model FILE --label click --prediction predicted", IMPRESSIONS.read_text()
    mobile = "".join(line for line in log.splitlines(keepends=True) if not line.startswith("desktop"))
    groups = run(f"{command} --by device --json", log)["by"]
    assert [group["key"] for group in groups] == ["desktop", "mobile"]
    assert groups[1]["auc"] == run(f"{command} --json", mobile)["auc"]
    assert "desktop" in run(f"{command} --by device", log)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --rates 4%,5% --users 100", "--rates"),
        ("simulate --rates 0.04 --users 100", "2 to 50 rates"),
        (f"{SIMULATE} --trend 0.9", "outside 0 to 1"),
        (f"{SIMULATE} --floor 60", "between 0 and 50"),
        (f"{SIMULATE} --delays 3", "each rate"),
        (f"{SIMULATE} --batch 0", "at least 1"),
        (f"{SIMULATE} --runs 0", "at least 1"),
        (f"{SIMULATE} --plot FILE", "--plot must name"),
        (f"{POLICY} flag", "--target-is"),
        (f"{POLICY} uniform --actions 1", "2 different actions"),
        (
            f"{POLICY} uniform --propensity flag",
            "Row 4 of column 'flag' holds '0', which is not a propensity",
        ),
        ("evaluate model FILE --label choice --prediction p", "'2', which is not a label"),
        ("evaluate model FILE --label click --prediction choice", "'2', which is not a probability"),
    ],
)
def test_bad_options_are_refused_by_name(run, command, message):
    with pytest.raises(Invalid, match=message):
        run(command)


def test_a_live_report_shows_the_figures_that_stay_valid(capsys):
    evidence = live(
        [[5000, 5000, 0]] * 2,
        [[200, 300, 0]] * 2,
        [[50, 50, 0]] * 2,
        weights=None,
        age=60,
        bandit=True,
        removed=frozenset("c"),
        holdout=cells([900, 0, 0], purchase=[30, 0, 0], crash=[9, 0, 0]),
        holdout_comparable=True,
    )
    print_report(report(evidence, as_of="2027-01-02T10:00:00.000Z"))
    shown = capsys.readouterr().out
    for part in (
        "Always-valid 95%",
        "guardrail collecting",
        "Harm not ruled out: crash",
        "c (removed)",
        "(holdout)",
        "open: 20,000",
        "leading",
    ):
        assert part in shown
