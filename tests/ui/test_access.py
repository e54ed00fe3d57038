import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from allocator.service.settings import Settings
from allocator.service.tokens import Tokens
from allocator.web import ui
from allocator.web.ui.sessions import Signer, session_in, sign_in_link
from tests.harness.dashboard import Visitor

OPEN = {"/ui/sign-in", "/ui/enter/{ticket}", "/ui/static/{name}", "/ui/{rest:path}"}
MODULES = (ui.access, ui.overview, ui.experiment, ui.editor, ui.actions, ui.lookup, ui.operations, ui.pages)
GUARDED = [
    (method, route.path)
    for module in MODULES
    for route in module.router.routes
    for method in route.methods
    if route.path not in OPEN
]


def holder(cookies, admin_token):
    settings = Settings(admin_token=admin_token)
    session = session_in(cookies, settings, Tokens(settings))
    return session and session.name


def test_signing_in_leads_to_the_page_that_was_asked_for_and_signing_out_ends_it(open_page, site):
    page = open_page(site, signed_in=False)
    page.goto("/ui/lookup?user_id=u%261")
    page.get_by_label("Admin token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's admin token")
    page.get_by_label("Admin token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.get_by_label("User id")).to_have_value("u&1")

    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/ui")
    assert site.token not in str(cookie) + page.url + page.content() + site.output()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert page.context.cookies() == []


def test_every_page_and_form_needs_a_session(site):
    key = site.create()
    assert len(GUARDED) > 10
    for method, path in GUARDED:
        response = site.anonymous.request(method, path.format(key=key, verb="stop"))
        assert response.status_code == 303, path
        assert response.headers["location"].startswith("/ui/sign-in?")
    assert site.show(key)["state"] == "running"


def test_every_form_needs_its_own_sessions_token(site, visitor):
    key = site.create()
    with Visitor(site.url, site.token) as other:
        theirs = other.hidden(f"/ui/experiments/{key}/pause")
    for path in (path.format(key=key, verb="pause") for method, path in GUARDED if method == "POST"):
        for form in ({}, theirs, {"form_token": "é"}):
            assert visitor.post(path, data=form).status_code == 403, path
    assert site.show(key)["state"] == "running"


def test_a_page_on_another_port_cannot_send_a_form_even_with_its_token(page, site):
    key = site.create()
    page.goto(f"/ui/experiments/{key}/pause")
    token = page.locator("main [name=form_token]").input_value()
    form = f"""<form method="post" action="{site.url}/ui/experiments/{key}/pause">
        <input name="form_token" value="{token}"><button>Go</button></form>"""

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{neighbour.server_port}")
        page.get_by_role("button").click()
        expect(page.get_by_role("main")).to_contain_text("sent from another site")
        neighbour.shutdown()
    assert site.show(key)["state"] == "running"


def test_over_plain_http_the_origin_must_be_the_host(site):
    def sign_in(origin):
        headers = {"Origin": origin, "Host": "allocator.test"}
        return httpx.post(f"{site.url}/ui/sign-in", data={"token": site.token}, headers=headers, verify=False)

    assert [sign_in(origin).status_code for origin in ("http://other.test", "null")] == [403, 403]
    assert "Secure" not in sign_in("http://allocator.test").headers["set-cookie"]
    assert "Secure" in sign_in("https://allocator.test").headers["set-cookie"]


@pytest.mark.parametrize("next", ["//other.test", "https://other.test/ui", "/\\other.test", "/ui\r\nX: y"])
def test_signing_in_never_leads_off_the_dashboard(site, next):
    with Visitor(site.url) as visitor:
        response = visitor.post("/ui/sign-in", data={"token": site.token, "next": next})
    assert response.headers["location"] == "/ui"


def test_a_session_holds_wherever_its_token_does_and_no_longer(visitor):
    cookies = dict(visitor.cookies)
    assert holder(cookies, "new-secret,ana:admin-secret") == "ana"
    assert holder(cookies, "new-secret") is None


def test_a_session_is_refused_once_expired_or_altered_and_opens_no_api(site, visitor):
    signer = Signer(site.token.encode())
    good = signer.issue("session", 60)
    assert holder({signer.cookie_name: good}, site.token) == "admin"
    for bad in (signer.issue("session", -1), signer.issue("link", 60), f"f{good}", "", "é-é"):
        assert holder({signer.cookie_name: bad}, site.token) is None
    headers = {"Cookie": f"{signer.cookie_name}={good}"}
    assert site.anonymous.get("/ui", headers=headers).status_code == 200
    assert site.anonymous.get("/admin/experiments", headers=headers).status_code == 401


def test_only_a_fresh_link_from_this_servers_token_signs_in(site):
    with Visitor(site.url) as visitor:
        assert visitor.get(sign_in_link(site.url, site.token, -1)).status_code == 403
        assert visitor.get(sign_in_link(site.url, "another", 60)).status_code == 403
        assert not visitor.cookies
        assert visitor.get(sign_in_link(site.url, site.token, 60), follow_redirects=True).url.path == "/ui"


@pytest.mark.parametrize("path", ["/ui", "/ui/sign-in", "/ui/nowhere", "/ui/experiments/nothing"])
def test_pages_are_neither_cached_nor_framed_and_run_only_the_servers_scripts(visitor, path):
    headers = visitor.get(path).headers
    policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
    assert set(policy.values()) == {"'none'", "'self'"}
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert (headers["cache-control"], headers["content-type"]) == ("no-store", "text/html; charset=utf-8")


def test_static_files_are_cached_only_under_their_own_version(site):
    script = re.search(r'src="([^"]+app\.js[^"]+)"', site.anonymous.get("/ui/sign-in").text)[1]
    assert "immutable" in site.anonymous.get(script).headers["cache-control"]
    assert site.anonymous.get(f"{script}0").headers["cache-control"] == "no-store"
    assert site.anonymous.get("/ui/static/..%2Fpages.py").status_code == 404


def test_the_dashboard_is_not_in_the_openapi_schema(site):
    paths = site.http.get("/openapi.json").json()["paths"]
    assert "/assign" in paths
    assert not [path for path in paths if path.startswith("/ui")]
