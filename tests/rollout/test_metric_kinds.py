"""Counts, means, ratios, filters, currencies and segments, on a running server."""

import random
import time
from collections import Counter

import pytest

from tests.harness.api import ids
from tests.harness.waiting import eventually
from tests.rollout.crowd import allocation, refused, visit


def rows(report, metric=0):
    return {row["key"]: row for row in report["metrics"][metric]["variants"]}


def both(node, key, field, metric=0):
    return sum(row[field] for row in rows(node.results(key), metric).values())


def test_each_kind_adds_up_what_it_says(node, event):
    click, view, buy = (f"{event}-{name}" for name in ("click", "view", "buy"))
    key = node.create(
        metrics=[
            {"key": "ctr", "event": click, "type": "ratio", "per": view},
            {"key": "clicks", "event": click, "type": "count", "cap": 2},
            {"key": "order", "event": buy, "type": "mean"},
            {"key": "large", "event": buy, "type": "ratio", "per": buy, "where": {"value": {"gt": 50}}},
            {"key": "in-app", "event": buy, "type": "value", "where": {"platform": ["ios"]}},
            {"key": "later", "event": view, "after": "1m", "window": "2m"},
        ]
    )
    visit(node, key, ["ann"])
    now = time.time()
    receipt = node.send(
        [{"user_id": "ann", "event": click}] * 3
        + [{"user_id": "ann", "event": view, "timestamp": now + ahead} for ahead in (0, 30, 90, 200)]
        + [
            {"user_id": "ann", "event": buy, "value": 20, "properties": {"platform": "ios"}},
            {"user_id": "ann", "event": buy, "value": 100, "properties": {"platform": "web"}},
            {"user_id": "ann", "event": buy},
            {"user_id": "ann", "event": view, "timestamp": now - 3_600},
            {"user_id": "ann", "event": buy, "value": 7, "timestamp": now - 3_600},
            {"user_id": "ann", "event": buy, "value": 900, "timestamp": now - 8 * 86_400},
        ]
    )
    assert receipt["ignored"] == {}
    (unit,) = node.export(key)
    assert {name: float(unit[name]) for name in list(unit)[6:] if float(unit[name])} == {
        "ctr": 3, "ctr_per": 4, "ctr_per_before": 1, "clicks": 2, "later": 1, "in-app": 20,
        "order": 120, "order_per": 2, "order_before": 7, "order_per_before": 1,
        "large": 1, "large_per": 3, "large_per_before": 1,
    }  # fmt: skip
    report = node.results(key)
    means = [rows(report, at)[unit["variant"]]["mean"] for at in range(6)]
    assert means == pytest.approx([0.75, 2, 60, 1 / 3, 20, 1])
    assert any("order that have no value (1)" in note for note in report["notes"])
    assert any("too recently for later" in note for note in report["notes"])


def test_a_latency_guardrail_pauses_the_slower_model_and_not_the_busier(node, event):
    def rollout(name, calls, milliseconds):
        latency = {
            "key": "ms",
            "event": f"{event}-{name}",
            "type": "mean",
            "goal": "lower",
            "guardrail": True,
        }
        key, rng = node.create(metrics=[{"key": "buy"}, latency]), random.Random(0)
        node.send(
            [
                {
                    "user_id": user,
                    "event": latency["event"],
                    "value": rng.gauss(milliseconds[one["variant"]], 20),
                }
                for user, one in visit(node, key, ids(600)).items()
                for _ in range(calls[one["variant"]])
            ]
        )
        return key

    faster = rollout("faster", {"a": 2, "b": 4}, {"a": 100, "b": 80})
    slower = rollout("slower", {"a": 4, "b": 2}, {"a": 100, "b": 120})
    eventually(lambda: node.show(slower)["state"] == "paused")
    assert "b harms the guardrail ms" in allocation(node, slower)["paused_because"]
    assert node.results(faster)["metrics"][1]["guardrail"] == "healthy"
    assert node.show(faster)["state"] == "running"


def test_results_by_segment_and_with_a_covariate(node, event):
    key = node.create(metrics=[{"key": "visits", "event": event, "type": "count"}], dimensions=["country"])
    rng, events, users, an_hour_ago = random.Random(0), [], Counter(), time.time() - 3_600
    for country, lift in (("KR", 3), ("US", 0), (None, 0)):
        attributes = {"country": country} if country else {}
        for user, one in visit(node, key, ids(500, f"{country}-"), attributes=attributes).items():
            habit = rng.randrange(6)
            events += [{"user_id": user, "event": event, "timestamp": an_hour_ago}] * habit
            events += [{"user_id": user, "event": event}] * (
                habit + rng.randrange(2) + lift * (one["variant"] == "b")
            )
            users[country or "(none)", one["variant"]] += 1
    visit(node, key, ids(500, "KR-"), attributes={"country": "US"})  # they have travelled
    node.send(events)

    report = node.results(key, by="country")
    segments = {one["value"]: one for one in report["segments"]}
    assert {
        (value, name): row["users"] for value, one in segments.items() for name, row in rows(one).items()
    } == users
    effects = {value: rows(one)["b"]["effect"] for value, one in segments.items()}
    assert [effects[value]["estimate"] for value in ("KR", "US")] == pytest.approx([3, 0], abs=0.2)
    assert effects["US"]["variance_reduction"] > 0.85
    assert report["heterogeneity"]["visits"] < 1e-9
    assert segments["KR"]["stands_out"] == ["visits"]
    assert segments["KR"]["metrics"][0].keys() == report["metrics"][0].keys()
    assert "segments" not in node.results(key)
    assert sum(one["users"] for one in node.results(key, by="day")["segments"]) == 1_500
    assert Counter(row["country"] for row in node.export(key)) == {"KR": 500, "US": 500, "": 500}

    for query, word in (
        ({"by": "device"}, "country, day"),
        ({"segment": "KR"}, "segment"),
        ({"by": ""}, "by"),
    ):
        refused(node.http.get(f"/admin/experiments/{key}/results", params=query), 422, word)


def test_a_draft_and_an_empty_experiment_have_no_segments(node):
    for start in (False, True):
        report = node.results(node.create(start=start, dimensions=["country"]), by="day")
        assert (report["segments"], report["heterogeneity"]) == ([], {"conversion": None})


def test_mixed_currencies_are_withheld_unless_the_metric_names_one(node, event):
    metrics = [{"key": "any", "event": event, "type": "value"}]
    key = node.create(metrics=[*metrics, {"key": "usd", "event": event, "type": "value", "currency": "usd"}])
    visit(node, key, ids(40))
    prices = [(5_000, "JPY"), (50, "USD"), (50, "usd"), (50, None)]
    node.send(
        [
            {"user_id": user, "event": event, "value": value, "currency": currency}
            for user, (value, currency) in zip(ids(40), prices * 10, strict=True)
        ]
    )
    eventually(lambda: allocation(node, key)["alarms"] == ["mixed_currencies"])
    report = node.results(key)
    mixed, dollars = report["metrics"]
    assert (mixed["withheld"], dollars["withheld"]) == ("mixed_currencies", None)
    assert [(row["mean"], row["total"], row["effect"]) for row in mixed["variants"]] == [
        (None, None, None)
    ] * 2
    assert report["verdict"]["status"] == "invalid"
    assert "JPY and USD" in report["verdict"]["summary"]
    assert (both(node, key, "total", 1), dollars["other_currency_events"]) == (1_500, 10)
    assert {row["any"] for row in node.export(key)} == {""}
    node.edit(key, metrics=[one | {"currency": "USD"} for one in node.show(key)["metrics"]])
    eventually(lambda: allocation(node, key)["alarms"] == [])
    assert both(node, key, "total") == 1_500


def test_a_guardrail_whose_events_have_no_value_is_never_healthy(node, event):
    errors = {"key": "errors", "event": f"{event}-error", "type": "value", "goal": "lower", "guardrail": True}
    key = node.create(
        strategy="ramp",
        ramp={"stages": [40, 50], "hold": "1s"},
        metrics=[{"key": "buy", "event": event}, errors],
    )
    answers = visit(node, key, ids(1_000))
    node.send([{"user_id": user, "event": errors["event"], "revenue": 1} for user in answers])
    node.send([{"user_id": user, "event": event} for user, one in answers.items() if one["variant"] == "b"])
    eventually(lambda: allocation(node, key)["alarms"] == ["missing_values"])
    report = node.results(key)
    assert (report["metrics"][1]["guardrail"], rows(report, 1)["a"]["mean"]) == ("collecting", None)
    assert report["verdict"]["status"] == "invalid"
    assert any(key in problem and "type: count" in problem for problem in node.status()["problems"])
    assert allocation(node, key)["percent"] == 40
    node.do(key, "stop")


def test_a_late_metric_on_a_property_that_was_not_kept_covers_only_later_users(node, event):
    first = {"key": "buy", "event": event}
    key = node.create(metrics=[first])

    def shop(prefix):
        visit(node, key, ids(20, prefix))
        order = {"event": event, "value": 9, "properties": {"platform": "ios"}}
        node.send([{"user_id": user, **order} for user in ids(20, prefix)])

    shop("early")
    late = [{"key": "ios", "where": {"platform": ["ios"]}}, {"key": "dear", "where": {"value": {"gt": 5}}}]
    node.edit(key, metrics=[first, *({"event": event} | one for one in late)])
    shop("late")
    counts = [(both(node, key, "users", at), both(node, key, "conversions", at)) for at in range(3)]
    assert counts == [(40, 40), (20, 20), (40, 40)]
    changed = [
        first,
        {"event": event, "key": "ios", "where": {"platform": ["web"]}},
        {"event": event} | late[1],
    ]
    refused(node.try_edit(key, metrics=changed), 409, "metrics[1]")


@pytest.mark.parametrize("unit", [{}, {"unit": "request"}, {"reshuffle_every": "1h"}])
def test_a_bandit_learns_a_click_rate_under_any_unit(node, event, unit):
    metric = {"key": "ctr", "event": event, "type": "ratio", "per": f"{event}-view"}
    key = node.create(strategy="bandit", bandit={"update_every": "1s"}, metrics=[metric], **unit)
    rng, events = random.Random(0), []
    for one in visit(node, key, ids(600)).values():
        views, rate = {"a": (8, 0.2), "b": (2, 0.4)}[one["variant"]]  # a has more clicks
        names = [metric["per"]] * views + [event] * sum(rng.random() < rate for _ in range(views))
        events += [{"assignment_id": one["assignment_id"], "event": name} for name in names]
    node.send(events)
    eventually(lambda: allocation(node, key)["weights"]["b"] == pytest.approx(0.9))
    assert allocation(node, key)["posteriors"] == {}
    node.do(key, "stop")


def test_a_segment_with_no_value_in_the_metrics_currency_is_not_zero(node, event):
    metrics = [{"key": "usd", "event": event, "type": "value", "currency": "USD"}]
    key = node.create(metrics=metrics, dimensions=["country"])
    for country, order in {"US": {"value": 5}, "KR": {"value": 7_000, "currency": "KRW"}, "DE": {}}.items():
        visit(node, key, ids(10, country), attributes={"country": country})
        node.send([{"user_id": user, "event": event, **order} for user in ids(10, country)])
    found = {
        one["value"]: (
            one["metrics"][0]["withheld"],
            one["metrics"][0]["other_currency_events"],
            rows(one)["a"]["mean"],
        )
        for one in node.results(key, by="country")["segments"]
    }
    assert found == {
        "US": (None, 0, 5),
        "KR": ("mixed_currencies", 10, None),
        "DE": ("missing_values", 0, None),
    }


def test_refunds_that_count_and_names_that_match_nothing_are_said(node, event):
    key = node.create(
        metrics=[
            {"key": "orders", "event": event, "type": "count"},
            {"key": "rate", "event": event, "type": "ratio", "per": "misspelt"},
            {"key": "in-app", "event": event, "where": {"platfrom": ["ios"]}},
        ]
    )
    visit(node, key, ["ann"])
    node.send([{"user_id": "ann", "event": event, "value": value} for value in (5, -5)])
    notes = " ".join(node.results(key)["notes"])
    assert "orders with a negative value (1)" in notes
    assert "No event has counted for the denominator of rate" in notes
    assert "No event has counted for in-app" in notes


def test_a_rerun_under_the_same_key_takes_no_covariate_from_the_first_run(node, event):
    metrics = [{"key": "visits", "event": event, "type": "count"}]
    key = node.create(metrics=metrics)
    node.send([{"user_id": "ann", "event": event, "timestamp": time.time() - 60}])
    visit(node, key, ["ann"])
    assert [row["visits_before"] for row in node.export(key)] == ["1"]
    node.do(key, "stop")
    assert node.http.delete(f"/admin/experiments/{key}").is_success
    node.create(key, metrics=metrics)
    visit(node, key, ["ann"])
    assert [row["visits_before"] for row in node.export(key)] == ["0"]
