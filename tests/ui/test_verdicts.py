"""The page, the terminal and the summary tell one story."""

import html
import re

import pytest

from tests.harness.api import ids, variants
from tests.harness.cli import Cli
from tests.harness.dashboard import convert
from tests.harness.waiting import eventually

WINDOW = "3s"


def text_of(visitor, path):
    page = html.unescape(re.sub(r"<[^>]*>", " ", visitor.get(path).text))
    return " ".join(page.replace("\N{MINUS SIGN}", "-").split())


def printed(site, *arguments):
    return " ".join(Cli(site)(*arguments).split())


def in_points(interval):
    return " to ".join(f"{100 * end:+#.3g}" for end in interval)


def won(site, visitor, event, second, rates):
    """`b` wins on the primary metric, and has those rates on a second."""
    metrics = [{"key": "sale", "event": event, "window": WINDOW}, {"event": f"{event}-2", **second}]
    key = site.create(metrics=metrics)
    convert(site, key, ids(2_000), event, {"a": 0.2, "b": 0.4})
    convert(site, key, ids(2_000), f"{event}-2", rates)
    eventually(lambda: "Rests on: 2,000 of 2,000 users" in text_of(visitor, f"/ui/experiments/{key}"))
    return key


@pytest.mark.parametrize("planned_users", [None, 3_000, 1_000])
def test_all_three_show_the_interval_that_the_verdict_uses(site, visitor, event, planned_users):
    key = site.create(
        variants=variants("a", "b", "c"),
        metrics=[{"key": "sale", "event": event}, {"key": "visit", "event": f"{event}-2"}],
        analysis={"planned_users": planned_users},
    )
    convert(site, key, ids(6_000), event, {"a": 0.2, "b": 0.35, "c": 0.19})
    convert(site, key, ids(6_000), f"{event}-2", {"a": 0.5, "b": 0.52, "c": 0.5})
    site.settle()
    if planned_users == 1_000:
        eventually(lambda: site.history(key)[-1]["action"] == "plan_met")
    report = site.results(key)
    primary, other = (metric["variants"][1]["effect"] for metric in report["metrics"])
    used = in_points(primary["verdict_interval"])
    assert used not in (in_points(primary["interval"]), in_points(primary["sequential_interval"]))
    assert used in report["verdict"]["summary"]

    page, terminal = text_of(visitor, f"/ui/experiments/{key}"), printed(site, "results", key)
    assert f"{used} points, p < 0.001" in page
    assert f"{used} {primary['verdict_p_value']:.2e}" in terminal
    when = report["verdict"]["final_from"][:16].replace("T", " ")
    for shown in (page, terminal):
        assert in_points(other["sequential_interval"]) in shown
        assert "Behind so far: a and c" in shown
        assert f"Windows close: {when}" in shown


@pytest.mark.parametrize(
    ("second", "rates", "doubt"),
    [
        ({"key": "crash", "goal": "lower", "guardrail": True}, {"a": 0.01, "b": 0.01}, "Harm not ruled out"),
        ({"key": "visit"}, {"a": 0.5, "b": 0.3}, "Clearly worse on"),
    ],
)
def test_a_winner_with_doubts_is_no_go_ahead(site, visitor, event, second, rates, doubt):
    key = won(site, visitor, event, second, rates)
    path = f"/ui/experiments/{key}"
    for shown in (text_of(visitor, path), printed(site, "results", key)):
        assert "winner, with doubts" in shown.lower()
        assert f"{doubt}: {second['key']}" in shown
        assert "Rests on: 2,000 of 2,000 users" in shown
        assert "Beaten: a" in shown
    page = visitor.get(path).text
    assert 'class="verdict warn"' in page
    assert 'class="button" id="do-ship"' in page
    assert "This variant has won, with doubts." in text_of(visitor, f"{path}/ship")
    eventually(lambda: "Winner, with doubts: b" in text_of(visitor, f"/ui?q={key}"))


def test_a_winner_with_a_healthy_guardrail_is_a_go_ahead(site, visitor, event):
    key = won(
        site, visitor, event, {"key": "slow", "goal": "lower", "guardrail": True}, {"a": 0.4, "b": 0.35}
    )
    path = f"/ui/experiments/{key}"
    assert 'class="button primary" id="do-ship"' in visitor.get(path).text
    assert "Harm of more than 25% is ruled out." in text_of(visitor, path)
    assert "doubts" not in text_of(visitor, f"{path}/ship") + printed(site, "results", key)


def test_a_stopped_pipeline_is_named_everywhere(site, visitor, event):
    key = site.create(strategy="ramp", metrics=[{"key": "sale", "event": event}], ramp={"stages": [40, 50]})
    convert(site, key, ids(1_000), event, {"a": 0.3, "b": 0.3})
    batches = (ids(200, f"later-{number}-") for number in range(10_000))

    def is_stale():
        site.assign_all(key, next(batches))
        return site.show(key)["allocation"]["alarms"] == ["stale_metric"]

    eventually(is_stale)
    cause, path = "the events of sale have stopped coming", f"/ui/experiments/{key}"
    assert f"A metric is stale: {cause}" in text_of(visitor, path)
    assert "events of sale to come again" in text_of(visitor, f"{path}/ramp")
    assert cause in printed(site, "show", key)
    assert cause in printed(site, "results", key)
    assert "stale metric alarm" in printed(site, "list")
    assert any(f"In {key}, {cause}" in problem for problem in site.status()["problems"])
    site.do(key, "stop")


def test_the_editor_fixes_alpha_keeps_the_margin_and_refuses_a_late_plan(page, site):
    key = site.create(analysis={"margin": 10})
    site.assign_all(key, ids(400))
    page.goto(f"/ui/experiments/{key}/edit")
    page.get_by_text("Analysis and units").click()
    assert not page.get_by_label("Alpha").is_editable()
    page.get_by_label("Margin").fill("")
    page.get_by_label("Planned users").fill("300")
    page.get_by_role("button", name="Review the edit").click()
    assert "planned_users cannot change" in page.get_by_role("alert").inner_text()
    page.get_by_label("Planned users").fill("5000")
    page.get_by_role("button", name="Review the edit").click()
    assert page.locator(".changes").inner_text().split() == ["analysis.planned_users", "5000"]
