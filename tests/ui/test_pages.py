import re

import pytest
import redis
from playwright.sync_api import expect

from allocator.service import clock
from allocator.store.disk.datadir import DataDir
from allocator.store.redis import keys
from loadtest.dashboard import page_seconds
from tests.harness.api import ids, ok, variants
from tests.harness.dashboard import convert
from tests.harness.waiting import eventually

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(1)</script>$^$"

CLIPPED_CARDS = """[...document.querySelectorAll(".card")]
  .filter((card) => card.scrollWidth > card.clientWidth + 1).map((card) => card.innerText.slice(0, 40))"""

# Each bit of text against the backgrounds behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (paint.fillStyle of colours) paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (at) => at ? [...behind(at.parentElement), getComputedStyle(at).backgroundColor] : ["#fff"];
  return [...document.body.querySelectorAll(":not(title)")]
    .filter((at) => at.checkVisibility() && [...at.childNodes].some((node) => node.nodeValue?.trim()))
    .map((at) => {
      const ink = getComputedStyle(at)[at instanceof SVGElement ? "fill" : "color"];
      const ratio = luminance([ink]) / luminance(behind(at));
      return [Math.max(ratio, 1 / ratio), at.outerHTML.slice(0, 80)];
    })
    .sort(([one], [other]) => one - other)[0];
}"""


@pytest.fixture(scope="module")
def marked_up(site):
    """A bandit with markup wherever a user can write, and the pages that show it."""
    key = site.create(
        start=False,
        strategy="bandit",
        description=MARKUP,
        variants=[{"key": "a", "payload": MARKUP}, {"key": MARKUP, "payload": MARKUP}],
        metrics=[{"key": MARKUP}, {"key": f"{MARKUP}2", "event": MARKUP, "type": "value", "guardrail": True}],
        holdout=5,
        holdout_group=MARKUP,
        random_bucket=5,
    )
    site.do(key, "start", note=MARKUP)
    convert(site, key, ids(1_000), MARKUP, {"a": 0.1, MARKUP: 0.4})
    site.send([{"user_id": "u1", "event": f"{MARKUP}?"}])
    site.try_edit(key, targeting={MARKUP: [MARKUP]}, overrides={MARKUP: MARKUP})
    eventually(lambda: site.total(key, "conversions") > 0)
    own = [f"/ui/experiments/{key}{rest}" for rest in ("", "/models", "/edit", "/ship", "/pause")]
    return [*own, f"/ui?q={MARKUP}", f"/ui/lookup?user_id={MARKUP}", "/ui/events"]


def test_the_page_gives_the_verdict_first_and_draws_each_effect_on_its_side_of_zero(page, site, event):
    metrics = [
        {"key": "m", "event": event},
        {"key": "spend", "event": event, "type": "value", "goal": "lower"},
    ]
    key = site.create(variants=variants("a", "up", "same", "down"), metrics=metrics)
    convert(site, key, ids(6_000), event, {"a": 0.2, "up": 0.3, "same": 0.2, "down": 0.1})
    site.settle()
    report = site.results(key)
    page.goto(f"/ui/experiments/{key}")
    expect(page.locator("main section").first).to_contain_text(report["verdict"]["summary"])

    rows = page.locator("#metric-0 tbody tr")
    expect(rows).to_have_class(["flat", "good", "flat", "bad"])
    expect(page.locator("#metric-1 tbody tr")).to_have_class(["flat", "bad", "flat", "good"])
    zero = rows.first.locator(".zero").evaluate("line => line.getBoundingClientRect().x")
    scales = []
    for at, figures in enumerate(report["metrics"][0]["variants"][1:], 1):
        expect(rows.nth(at)).to_contain_text(f"{figures['users']:,}")
        box = rows.nth(at).locator(".interval").bounding_box()
        low, high = figures["effect"]["verdict_interval"]
        scales += [(box["x"] - zero) / low, (box["x"] + box["width"] - zero) / high]
    assert scales == pytest.approx([abs(scales[0])] * 6, rel=0.05)

    expect(page.locator("#models-live")).to_contain_text("Leave-one-out")
    assert page_seconds(site, key) > 0


def test_the_page_refreshes_itself_and_keeps_the_readers_place(page, site):
    key = site.create()
    site.try_edit(key, description="Edited")
    page.goto(f"/ui/experiments/{key}")
    page.get_by_text("What changed").press("Enter")
    site.assign_all(key, ids(321))
    site.do(key, "pause")
    expect(page.locator(".tiles")).to_contain_text("321")
    expect(page.get_by_role("link", name="Resume")).to_be_visible()
    expect(page.get_by_text("What changed")).to_be_focused()
    expect(page.locator(".changes")).to_be_visible()
    assert page.locator("#live > [id]").evaluate_all("all => all.map((one) => one.id)") == re.findall(
        r'id="(problems|heading|verdict|waiting|effects|charts|health|record)"',
        page.request.get(page.url).text(),
    )

    page.context.clear_cookies()
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_a_guardrails_pause_is_explained_charted_and_listed_first(page, site, event):
    metrics = [{"key": "sale"}, {"key": "m", "event": event, "goal": "lower", "guardrail": True}]
    key = site.create("zz-harmful", strategy="ramp", metrics=metrics)
    site.do(key, "ramp", percent=30)
    convert(site, key, ids(2_000), event, {"a": 0.05, "b": 0.4})
    eventually(lambda: site.show(key)["state"] == "paused" and key in site.status()["alarms"])
    page.goto("/ui")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("zz-harmful.*Guardrail alarm", re.S))
    page.get_by_role("link", name=key).click()
    expect(page.locator("#guarded")).to_contain_text(site.show(key)["allocation"]["paused_because"])
    expect(page.locator(".flag.bad")).to_contain_text("Paused by a guardrail")
    expect(page.locator("#guardrails")).to_contain_text("Made worse by b")
    plot, band = (page.locator(f"#traffic {part}").first.bounding_box() for part in (".reading", ".band.v1"))
    assert band["height"] / plot["height"] == pytest.approx(0.3, abs=0.03)
    page.get_by_role("link", name="Resume").click()
    expect(page.locator("#preview")).to_contain_text("not healthy")


def test_each_phase_shows_its_own_users(page, site):
    key = site.create(start=False)
    for verb, users, body in [("shadow", 111, {}), ("start", 222, {})]:
        site.do(key, verb, **body)
        site.assign_all(key, ids(users))
    site.do(key, "ship", variant="b", holdback=10)
    measured = sum(answer["enrolled"] for answer in site.assign_all(key, ids(2_000)).values())
    eventually(lambda: site.total(key, phase="holdback") == measured)
    page.goto(f"/ui/experiments/{key}")
    for phase, users in [("Shadow", 111), ("Holdback", measured), ("Live", 222)]:
        page.locator("#phases").get_by_role("link", name=phase).click()
        expect(page.locator(".tiles dd").first).to_have_text(str(users))


def test_fifty_variants_show_the_best_ten_and_eight_colours(page, site, event):
    names = [f"v{number}" for number in range(50)]
    key = site.create(strategy="bandit", variants=variants(*names), metrics=[{"key": "m", "event": event}])
    convert(site, key, ids(10_000), event, dict.fromkeys(names, 0.1) | {"v41": 0.6})
    site.settle()
    page.goto(f"/ui/experiments/{key}")
    rows = page.locator(".effects tbody tr:visible")
    expect(rows).to_have_count(11)
    expect(rows.nth(1)).to_contain_text("v41")
    expect(page.locator("#traffic .band")).to_have_count(9)
    expect(page.locator("#posteriors .curve")).to_have_count(50)
    page.get_by_label("Show all 50 variants").check()
    expect(rows).to_have_count(50)


def test_the_list_pages_searches_and_filters(page, site):
    for number in range(27):
        site.create(f"many-{number:02}", start=number == 26, description="Crowded shelf")
    site.assign_all("many-26", ids(77))
    page.goto("/ui")
    page.get_by_role("searchbox").fill("SHELF crowded")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Page 1 of 2")).to_be_visible()
    expect(page.locator("tbody tr").first).to_contain_text(
        re.compile("many-26.*Running.*77.*Collecting", re.S)
    )
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody th a")).to_have_text(["many-24", "many-25"])
    page.get_by_role("link", name="Running 1").click()
    expect(page.locator("tbody th a")).to_have_text(["many-26"])


def test_a_look_up_gives_the_apis_answer_and_its_reason_and_enrols_nobody(page, site):
    key = site.create(strategy="bandit", targeting={"country": ["KR"]})
    page.goto(f"/ui/lookup?experiment={key}&user_id=사용자1")
    expect(page.locator("tbody")).to_contain_text("country must be KR")
    page.get_by_label("country").fill("KR")
    page.keyboard.press("Enter")
    expect(page.locator("tbody")).to_contain_text("Drawn with a chance of 50%")
    assert site.log(key) == []
    answer = site.assign(key, "사용자1", **{"attr.country": "KR"})
    expect(page.locator("tbody .variant")).to_have_text(answer["variant"])
    page.goto("/ui/lookup?user_id=undefined")
    expect(page.get_by_role("alert")).to_contain_text("placeholder")


def test_the_events_page_shows_what_was_refused_and_what_matched_nobody(page, site, event):
    site.create(metrics=[{"key": "m", "event": event}])
    site.send([{"user_id": "u1", "event": "purchse"}, {"user_id": "null", "event": event}])
    # An event is given up on only after a minute, so that tally is written here.
    store = redis.Redis.from_url(DataDir(site.data_dir).private_redis_url())
    store.hincrby(keys.shared(f"inbox:tally:{clock.now() // 3_600_000}"), "unmatched", 10**12)
    page.goto("/ui/events")
    expect(page.locator(".tiles")).to_contain_text(re.compile("Matched no enrolment\\s*100%"))
    expect(page.locator("#refused")).to_contain_text(re.compile("Ignored\\s*purchse"))
    expect(page.locator("#refused")).to_contain_text(re.compile("Rejected.*placeholder", re.S))


def test_users_text_stays_text(page, marked_up):
    for path in marked_up:
        page.goto(path)
        assert "&lt;script&gt;" in page.request.get(page.url).text(), path
        assert page.locator("main img, main script, main [onerror]").count() == 0, path


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_is_legible_and_names_its_controls(open_page, site, marked_up, scheme):
    page = open_page(site, viewport={"width": 360, "height": 740}, color_scheme=scheme)
    for path in [*marked_up, "/ui", "/ui/status", "/ui/sign-in", "/ui/nowhere"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(CLIPPED_CARDS) == [], path
        contrast, where = page.evaluate(LEAST_CONTRAST)
        assert contrast >= 4.5, (path, where)
        unnamed = re.findall(
            r"- (?:textbox|combobox|button|link|img)(?::|$)", page.locator("body").aria_snapshot(), re.M
        )
        assert not unnamed, path
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")


def test_an_experiment_can_be_paused_by_keyboard_alone(page, site):
    def reach(name):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == name:
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {name}")

    key = site.create("by-keyboard")
    page.goto("/ui?q=by-keyboard")
    reach("Skip to the content")
    for name, leads_to in [(key, f"**/{key}"), ("Pause", "**/pause"), ("Pause", f"**/{key}")]:
        reach(name)
        page.wait_for_url(leads_to)
    assert site.show(key)["state"] == "paused"


@pytest.mark.parametrize(
    "fields",
    [
        {"strategy": "ramp", "ramp": {"stages": [0, 30], "hold": "1h"}, "holdout": 50, "random_bucket": 50},
        {"strategy": "bandit", "unit": "request", "analysis": {"planned_users": 1}},
        {"reshuffle_every": "1h", "layer": {"key": "states", "range": [0, 50]}, "random_bucket": 10},
    ],
)
def test_every_page_opens_in_every_state(site, visitor, fields):
    metrics = [{"key": "m", "guardrail": True}, {"key": "n", "type": "value"}]
    key = site.create(start=False, variants=variants("a", "b", "c"), metrics=metrics, **fields)
    wider = {"layer": fields["layer"] | {"range": [0, 80]}} if "layer" in fields else {}
    steps = [
        lambda: site.do(key, "shadow"),
        lambda: site.do(key, "pause"),
        lambda: [site.do(key, "start") for _ in range(2)],
        lambda: ok(site.try_edit(key, variants=variants("a", "b", "d"), **wider)),
        lambda: site.do(key, "ship", variant="b", holdback=20),
        lambda: site.do(key, "stop", force=True),
    ]
    for step in steps:
        step()
        site.assign_all(key, ids(50))
        site.results(key)
        phases = [f"?phase={name}" for name in site.show(key)["allocation"]["phases"]]
        for rest in (*phases, "/models", "/start", "/ramp", "/ship"):
            assert visitor.get(f"/ui/experiments/{key}{rest}").status_code == 200, rest
        for path in (f"/ui?q={key}", f"/ui/lookup?experiment={key}&user_id=u1"):
            assert f">{key}</a>" in visitor.get(path).text
