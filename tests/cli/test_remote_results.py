"""The report in a terminal."""

import re

import pytest

from tests.harness.cli import Cli
from tests.harness.shop import open_shop
from tests.harness.waiting import eventually

SPECIAL = "[red]K\x1b[2JR"


@pytest.fixture(scope="module")
def shop(node):
    with open_shop(node, "terminal", SPECIAL) as key:
        yield key


def blocks_of(shown):
    """Each paragraph by its first word, with single spaces."""
    return {block.split()[0]: re.sub(" +", " ", block) for block in shown.strip().split("\n\n")}


def test_each_type_is_shown_in_its_own_units(node, shop):
    shown = blocks_of(Cli(node)("results", shop))
    rows = {metric["key"]: metric["variants"][1] for metric in node.results(shop)["metrics"]}
    ctr, views, depth, basket = (rows[key] for key in ("ctr", "views", "depth", "basket"))
    users = f"b {ctr['users']:,}"
    assert f"{users} {ctr['total']:,.0f} {ctr['per']:,.0f} {ctr['mean']:.2%}" in shown["ctr"]
    assert f"b {100 * ctr['effect']['estimate']:+.2f} {ctr['effect']['relative']:+.1%}" in shown["ctr"]
    assert f"{users} {views['total']:,.0f} {views['mean']:.3f}" in shown["views"]
    assert f"removed {views['effect']['variance_reduction']:.0%} of" in shown["views"]
    assert f"{users} {depth['total']:,.0f} {depth['per']:,.0f} {depth['mean']:.3f}" in shown["depth"]
    assert f"{users} {basket['total']:,.0f} {basket['per']:,.0f} {basket['mean']:.2f}" in shown["basket"]
    assert [key for key in rows if "(points)" in shown[key]] == ["ctr", "clicked"]
    assert re.search(
        rf"b \(capped\) \S+ \{rows['revenue']['capped_effect']['relative']:+.1%}", shown["revenue"]
    )
    assert "another currency, which added no value: 1." in shown["revenue"]


def test_a_withheld_metric_has_a_cause_and_no_figures(node, shop):
    cli = Cli(node)
    shown = blocks_of(cli("results", shop))
    assert "several currencies" in shown["mixed"]
    assert "carry no value" in shown["errors"]
    assert "type: count" in cli("results", shop)
    assert not re.search(r"\d", shown["mixed"] + shown["errors"])
    eventually(lambda: len(node.show(shop)["allocation"]["alarms"]) == 2)
    state = cli("show", shop)
    assert state.count("Alarm: a metric is withheld") == 2
    assert "events of errors carry no value" in state
    assert "mixed currencies alarm" in " ".join(cli("list").split())


def test_segments_follow_their_test_and_only_one_that_differs_is_marked(node, shop):
    cli = Cli(node)
    shown, report = cli("results", shop, "--by", "country"), cli.json("results", shop, "--by", "country")
    assert "\x1b" not in shown
    heading, sentence, _, _, *rows = blocks_of(shown)["By"].splitlines()
    assert heading == "By country"
    assert sentence == r"The effect on ctr differs by country (p < 0.001): [red]K\x1b[2JR stands out."
    for row, segment in zip(rows, report["segments"], strict=True):
        assert row.rstrip().endswith("*") == (segment["value"] == SPECIAL)
        if segment["value"] != SPECIAL:
            assert (
                row.split()[-1] == f"{segment['metrics'][0]['variants'][1]['effect']['adjusted_p_value']:.4f}"
            )
    assert "Nothing shows that the effect on views differs by country" in shown
    assert "too little data to say whether the effect on ctr differs by day" in cli(
        "results", shop, "--by", "day"
    )
    assert "only by country, day" in cli.error("results", shop, "--by", "city")
