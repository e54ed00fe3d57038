import pytest

from allocator.web.api.browsers import SHARED_HEAD
from tests.harness.doors import ASSIGN_TOKEN, EVENTS_TOKEN, bearer, chromium
from tests.harness.waiting import eventually

FETCH = """([url, options]) => fetch(url, options).then(
    async (response) => [response.status, await response.json().catch(() => null)], () => "blocked")"""


@pytest.fixture(scope="module")
def visit(site):
    """Opens the shop's page under a host's name."""
    with chromium() as browser:

        def open_page(host):
            page = browser.new_page()
            page.goto(f"http://{host}:{site}/shop.html")
            return page

        yield open_page


def test_the_web_provider_reads_flags_without_enrolling_and_follows_a_pause(guarded, visit):
    key = guarded.create(variants=[{"key": "a", "weight": 0}, {"key": "b"}])
    page = visit("shop.test")
    with page.expect_response(lambda response: response.status == 304):
        page.evaluate("(given) => connect(...given)", [guarded.url, ASSIGN_TOKEN, "u1"])
    details = page.evaluate("(key) => flags.getStringDetails(key, 'default')", key)
    assert (details["value"], details["reason"]) == ("b", "SPLIT")
    assert (guarded.total(key), guarded.log(key)) == (0, [])

    guarded.do(key, "pause")
    page.wait_for_function("(key) => flags.getStringValue(key, 'default') === 'a'", arg=key)
    page.close()


def test_any_page_with_the_tokens_can_assign_and_send_events(guarded, visit, event):
    key, page = guarded.create(metrics=[{"key": "bought", "event": event}]), visit("shop.test")
    assign = f"{guarded.url}/assign?experiment={key}&user_id=u1"
    assert page.evaluate(FETCH, [assign, {"headers": bearer(ASSIGN_TOKEN)}])[1]["enrolled"] is True
    assert page.evaluate(FETCH, [assign, {}])[0] == 401

    # The larger is relayed to the back office.
    for padding in (0, 50_000):
        body = f'{{"user_id": "u1", "event": "{event}"}}' + " " * padding
        options = {"method": "POST", "headers": bearer(EVENTS_TOKEN), "body": body}
        assert page.evaluate(FETCH, [f"{guarded.url}/events", options])[1]["accepted"] == 1
    eventually(lambda: guarded.total(key, "conversions") == 1)


@pytest.mark.parametrize("path", ["/admin/experiments", "/metrics", "/openapi.json"])
def test_no_page_of_another_origin_can_read_the_other_doors(guarded, visit, path):
    page = visit("127.0.0.1")
    for headers in ({}, bearer(guarded.token)):
        assert page.evaluate(FETCH, [guarded.url + path, {"headers": headers}]) == "blocked"
    assert (
        "access-control-allow-origin"
        not in guarded.http.get(path, headers={"Origin": "http://a.test"}).headers
    )


def test_open_doors_answer_only_pages_from_this_machine(node, visit, event):
    key = node.create(metrics=[{"key": "bought", "event": event}])
    assign = f"{node.url}/assign?experiment={key}&user_id="
    assert visit("127.0.0.1").evaluate(FETCH, [assign + "own", {}])[1]["enrolled"] is True

    page = visit("shop.test")
    # A browser sends these two without asking first, and only hides their answers.
    forged = {"method": "POST", "mode": "no-cors", "body": f'{{"user_id": "own", "event": "{event}"}}'}
    page.evaluate(FETCH, [f"{node.url}/events", forged])
    page.evaluate(FETCH, [assign + "hidden", {"mode": "no-cors"}])
    assert page.evaluate(FETCH, [assign + "read", {}]) == "blocked"
    node.settle()
    assert [row["user_id"] for row in node.log(key)] == ["own"]
    assert node.total(key, "conversions") == 0

    with page.expect_navigation() as followed:
        page.evaluate("(url) => { location = url }", assign + "link")
    assert followed.value.status == 200


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://localhost:5173", 200),
        ("https://shop.localhost", 200),
        ("http://[::1]:3000", 200),
        ("http://localhost.shop.test", 403),
        ("http://127.0.0.1.shop.test", 403),
        ("null", 403),
    ],
)
def test_a_page_is_from_this_machine_only_by_its_whole_host(node, origin, status):
    assert node.anonymous.post("/events", json=[], headers={"Origin": origin}).status_code == status


def test_the_fast_lanes_copy_of_the_headers_is_what_the_routes_send(node):
    plain, shared = (
        set(node.anonymous.post("/events", json=[], headers=headers).headers.items())
        for headers in ({}, {"Origin": "http://localhost"})
    )
    added = {f"{name}: {value}" for name, value in shared - plain if name != "date"}
    assert added == set(SHARED_HEAD.decode().splitlines())
