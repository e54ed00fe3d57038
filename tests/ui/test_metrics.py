"""Each type of metric on an experiment's page, and results by segment."""

import pytest
from playwright.sync_api import expect

from tests.harness.shop import open_shop
from tests.ui.test_pages import CLIPPED_CARDS, LEAST_CONTRAST, MARKUP


@pytest.fixture(scope="module")
def shop(site):
    with open_shop(site, "shop", MARKUP) as key:
        yield key


def test_each_type_is_shown_in_its_own_units(page, site, shop):
    ctr, _, views, depth, basket, revenue, *_ = (one["variants"][1] for one in site.results(shop)["metrics"])
    page.goto(f"/ui/experiments/{shop}")
    expect(page.locator(".effects thead th:nth-child(3)")).to_have_text(
        ["Rate", "Rate", "Mean", "Ratio", "Mean", "Mean"]
    )
    expect(page.locator(".effects tbody tr:nth-child(2) > :nth-child(3)")).to_contain_text(
        [
            f"{ctr['mean']:.1%}{ctr['total']:,.0f} of {ctr['per']:,.0f}",
            f"{views['mean']:.2f}{views['total']:,.0f} events",
            f"{depth['mean']:.2f}{depth['total']:,.0f} per {depth['per']:,.0f}",
            f"{basket['mean']:.1f}of {basket['per']:,.0f} events",
        ]
    )
    expect(page.locator("#metric-0 .lift").last).to_contain_text(
        f"{100 * ctr['effect']['estimate']:+#.3g} points"
    )
    expect(page.locator("#metric-2")).to_contain_text(
        f"removed {views['effect']['variance_reduction']:.0%} of"
    )
    expect(page.locator("#metric-5 .capped")).to_contain_text(
        f"{abs(revenue['capped_effect']['relative']):.1%}"
    )
    expect(page.locator("#metric-5")).to_contain_text("another currency")


def test_a_withheld_metric_has_a_cause_and_no_figures(page, shop):
    page.goto(f"/ui/experiments/{shop}")
    for position, cause in [(6, "several currencies"), (7, "carry no value")]:
        expect(page.locator(f"#withheld-{position}")).to_contain_text(cause)
        expect(page.locator(f"#metric-{position} td")).to_contain_text("Withheld")
    expect(page.locator("#effects footer")).to_contain_text("type: count")


def test_segments_follow_their_test_and_only_one_that_differs_is_marked(page, site, shop):
    segments = site.results(shop, by="country")["segments"]
    page.goto(f"/ui/experiments/{shop}")
    page.locator("#split-by").get_by_role("link", name="country").click()
    expect(page.locator("#metric-0 .sentence")).to_have_text(
        f"The effect on ctr differs by country (p < 0.001): {MARKUP} stands out."
    )
    expect(page.locator("#metric-0 tbody th bdi")).to_have_text([one["value"] for one in segments])
    expect(page.locator("#metric-0 .marked th bdi")).to_have_text(MARKUP)
    unvalued = segments[-1]["metrics"][0]["variants"][1]["effect"]
    assert unvalued["adjusted_p_value"] > unvalued["p_value"] + 0.001
    expect(page.locator("#metric-0 td").last).to_have_text(f"{unvalued['adjusted_p_value']:.3f}")
    expect(page.locator("#metric-2 .sentence")).to_contain_text("Nothing shows")
    expect(page.locator("#metric-6 table, #metric-2 .marked, main img, main script")).to_have_count(0)

    page.get_by_role("link", name="day", exact=True).click()
    expect(page.locator("#notes")).to_contain_text("windows have closed")
    assert page.request.get(f"/ui/experiments/{shop}/segments?by=city").status == 422


def test_an_experiment_without_users_has_no_segments(page, site):
    page.goto(f"/ui/experiments/{site.create(start=False)}/segments")
    expect(page.locator("main")).to_contain_text("Nobody has enrolled")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_pages_fit_a_phone_and_are_legible(open_page, site, shop, scheme):
    page = open_page(site, viewport={"width": 360, "height": 740}, color_scheme=scheme)
    for path in ("", "/segments?by=country", "/edit"):
        page.goto(f"/ui/experiments/{shop}{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(CLIPPED_CARDS) == [], path
        contrast, where = page.evaluate(LEAST_CONTRAST)
        assert contrast >= 4.5, (path, where)
