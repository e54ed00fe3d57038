import pytest
from playwright.sync_api import expect

from allocator.core.definition import Definition
from allocator.core.metric import Metric
from allocator.web.ui.form import definition_in, fields_of
from tests.harness.api import variants

EVERYTHING = {
    "description": "\nTwo lines,\nand 한글",
    "strategy": "bandit",
    "variants": [
        {"key": "a", "weight": 33.333333333333336, "payload": {"n": 9007199254740993, "s": 'a\n"b"'}},
        {"key": "b  c", "payload": ""},
        {"key": "d", "weight": 0, "payload": False},
    ],
    "metrics": [
        {"key": "m"},
        {"key": "n", "event": "e", "type": "value", "goal": "lower", "guardrail": True},
        {
            "key": "ratio",
            "type": "ratio",
            "per": "a, b",
            "after": "90m",
            "window": "2d",
            "cap": 1e15,
            "where": {},
        },
        {
            "key": "mean",
            "type": "mean",
            "where": {
                "value": {"gt": 0.1, "not": [3]},
                "os": ["NO", " a\n", ""],
                "app": {"version": ">=4.10"},
            },
            "cap": 1e-7,
            "currency": "KRW",
            "guardrail": True,
            "tolerance": 2.345,
        },
        {"key": "count", "type": "count"},
    ],
    "dimensions": ["country", "a, b", "기기  종류"],
    "traffic": 12.34,
    "holdout": 1,
    "holdout_group": "g",
    "random_bucket": 0.01,
    "reshuffle_every": "7d",
    "ramp": {"stages": [0.01, 20], "hold": "1h"},
    "bandit": {"update_every": "5m", "min_users": 0, "floor": 0, "prior": [0.5, 1e9]},
    "layer": {"key": "everything", "range": [0, 50]},
    "targeting": {"country": ["NO", "a, b", ""]},
    "overrides": {" qa ": "d"},
    "analysis": {"alpha": 1e-6, "margin": 2.5, "planned_users": 10**12},
    "salt": " 123 ",
}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_a_ramp_is_created_started_ramped_paused_and_shipped_with_each_change_foretold(page, site):
    impact, state = page.locator(".headline"), page.locator(".title .dotted")
    page.goto("/ui/new")
    page.locator("#key").fill("journey")
    page.get_by_role("radio", name="Ramp").check()
    expect(page.get_by_label("Traffic (%)")).to_be_hidden()
    press(page, "Add a metric")
    page.keyboard.type("crash")
    page.get_by_label("Guardrail", exact=False).last.select_option("Yes")
    press(page, "Create the draft")
    expect(state).to_have_text("Draft")
    assert [(m["key"], m["guardrail"]) for m in site.show("journey")["metrics"]] == [
        ("purchase", False),
        ("crash", True),
    ]

    follow(page, "Start")
    expect(impact).to_contain_text("5% of traffic")
    assert site.show("journey")["state"] == "draft"
    press(page, "Start")
    expect(page.locator("#waiting")).to_contain_text("/assign?experiment=journey")

    follow(page, "Ramp")
    expect(impact).to_contain_text("25% of traffic")
    page.get_by_label("New stage").fill("80")
    expect(page.locator("#preview")).to_contain_text("use ship")
    page.get_by_label("New stage").fill("12.5")
    expect(impact).to_contain_text("7.5% of traffic")
    page.get_by_label("Note").fill("Support is ready")
    press(page, "Ramp")
    expect(page.locator(".flag text")).to_have_text(["12.5%", "5%"])
    last = site.history("journey")[-1]
    assert (last["percent"], last["by"], last["note"]) == (12.5, "ana", "Support is ready")

    follow(page, "Pause")
    expect(impact).to_contain_text("12.5% of traffic")
    press(page, "Pause")
    expect(state).to_have_text("Paused")
    assert site.assign("journey", "u1")["reason"] == "paused"
    follow(page, "Resume")
    press(page, "Resume")

    follow(page, "Ship")
    expect(page.locator("#preview")).to_contain_text("This variant has not won")
    page.get_by_label("Holdback").fill("5")
    expect(impact).to_contain_text("82.5% of traffic")
    press(page, "Ship")
    expect(state).to_have_text("Shipped")
    assert site.show("journey")["allocation"]["shipped"] == {"variant": "treatment", "holdback": 5}

    follow(page, "End holdback")
    expect(impact).to_contain_text("5% of traffic")
    press(page, "End the holdback")
    follow(page, "Stop")
    expect(impact).to_contain_text("100% of traffic")
    press(page, "Stop")
    follow(page, "Delete")
    press(page, "Delete")
    expect(page.get_by_role("status")).to_have_text("Deleted.")
    assert site.http.get("/admin/experiments/journey").status_code == 404


def test_only_the_change_that_was_previewed_is_made(site, visitor):
    key = site.create(strategy="ramp")
    path = f"/ui/experiments/{key}/ramp"
    previewed = visitor.hidden(path, percent="30")
    other_stage = visitor.post(path, data=previewed | {"percent": "50"})
    assert other_stage.status_code == 412
    assert "<strong>45%</strong>" in other_stage.text

    site.do(key, "ramp", percent=1)
    assert visitor.post(path, data=previewed | {"percent": "30"}).status_code == 412
    assert site.show(key)["allocation"]["percent"] == 1


@pytest.mark.parametrize(("verb", "started"), [("start", False), ("delete", False), ("stop", True)])
def test_a_confirmation_lapses_when_someone_else_edits(site, visitor, verb, started):
    key = site.create(start=started)
    path, before = f"/ui/experiments/{key}/{verb}", site.show(key)["state"]
    previewed = visitor.hidden(path)
    site.try_edit(key, traffic=50)
    assert visitor.post(path, data=previewed).status_code == 412
    assert site.show(key)["state"] == before


def test_a_pause_goes_through_whatever_has_changed(site, visitor):
    key = site.create(strategy="ramp")
    previewed = visitor.hidden(f"/ui/experiments/{key}/pause")
    site.do(key, "ramp", percent=30)
    visitor.post(f"/ui/experiments/{key}/pause", data=previewed)
    assert site.show(key)["state"] == "paused"


def test_an_edit_of_a_running_experiment_is_reviewed_first(page, site):
    key = site.create(variants=variants(a=50, b=50))
    page.goto(f"/ui/experiments/{key}/edit")
    page.get_by_label("Weight", exact=True).first.fill("150")
    press(page, "Review the edit")
    expect(page.locator(".headline")).to_contain_text("25% of new users")
    expect(page.locator(".changes dt")).to_have_text(["variants[0].weight"])
    press(page, "Back to the form")
    expect(page.get_by_label("Weight", exact=True).first).to_have_value("150")
    press(page, "Review the edit")
    assert site.show(key)["variants"][0]["weight"] == 50
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    assert site.show(key)["variants"][0]["weight"] == 150


def test_an_edit_never_overwrites_someone_elses(page, site):
    key = site.create(start=False)
    page.goto(f"/ui/experiments/{key}/edit")
    site.try_edit(key, description="Theirs")
    page.get_by_label("Description").fill("Mine")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened the form")
    expect(page.get_by_label("Description")).to_have_value("Mine")
    assert site.show(key)["description"] == "Theirs"


def test_a_refusal_points_at_its_field_and_keeps_what_was_typed(page, site):
    taken = site.create()
    page.goto("/ui/new")
    page.locator("#key").fill(taken)
    page.get_by_label("Payload").last.fill("{colour}")
    press(page, "Create the draft")
    expect(page.get_by_role("alert")).to_contain_text("variants[1].payload is not JSON")
    expect(page.locator("[aria-invalid]")).to_have_value("{colour}")
    page.get_by_label("Payload").last.fill("")
    press(page, "Create the draft")
    expect(page.get_by_role("alert")).to_contain_text("is taken")
    expect(page.locator("[aria-invalid]")).to_have_value(taken)


def test_a_metric_offers_the_fields_of_its_type_and_hides_none_that_is_filled(page, site):
    page.goto("/ui/new")
    page.locator("#key").fill("typed")
    page.get_by_label("Dimensions").fill("country \n\ndevice")
    offered, kind = page.locator("#metrics .more span:visible"), page.locator("[name='metrics.type']")
    expect(offered).to_have_text(["Where (JSON)", "Count after"])
    kind.select_option("Mean")
    page.get_by_label("Currency").fill("usd")
    kind.select_option("Ratio")
    page.locator("[name='metrics.guardrail']").select_option("Yes")
    expect(offered).to_have_text(["Per", "Where (JSON)", "Count after", "Cap", "Currency", "Tolerance (%)"])
    page.get_by_label("Per", exact=True).fill("view")
    page.get_by_label("Where").fill('{"value": {"gt": 5}}')
    page.get_by_label("Tolerance").fill("2.5")
    press(page, "Create the draft")
    expect(page.locator("[aria-invalid]")).to_have_value("usd")
    page.get_by_label("Currency").fill("")
    press(page, "Create the draft")
    expect(page.locator("#setup")).to_contain_text("per view")
    saved = site.show("typed")
    assert saved["dimensions"] == ["country", "device"]
    assert Metric(**saved["metrics"][0]) == Metric(
        key="purchase", type="ratio", per="view", where={"value": {"gt": 5}}, guardrail=True, tolerance=2.5
    )


def test_saving_an_untouched_form_changes_nothing(page, site):
    assert set(EVERYTHING) | {"unit"} == set(Definition.model_fields), "the editor needs the new field"
    assert {name for metric in EVERYTHING["metrics"] for name in metric} == set(Metric.model_fields)
    key = site.create(**EVERYTHING)
    before = site.show(key)
    page.goto(f"/ui/experiments/{key}/edit")
    press(page, "Review the edit")
    expect(page.get_by_role("status")).to_contain_text("Nothing had changed")
    assert site.show(key)["version"] == before["version"]
    per_request = Definition(variants=variants("a", "b"), unit="request")
    assert definition_in(fields_of(per_request)) == per_request


@pytest.mark.parametrize("text", ["nan", "1e999", "-1", "9" * 5_000, '"\\ud800"', '{"\\ud800": ["\\ud800"]}'])
def test_nonsense_in_any_field_is_refused_or_taken_but_never_breaks_the_page(site, visitor, text):
    blank = fields_of(Definition(variants=variants("a", "b")))
    # With no valid key nothing is saved, and the definition is checked before the key is.
    form = {name: blank.getlist(name) for name in blank} | visitor.hidden("/ui/new") | {"key": "{"}
    for name in blank:
        response = visitor.post("/ui/new", data=form | {name: [text] * len(form[name])})
        assert response.status_code == 422, name
        assert "Not saved" in response.text
