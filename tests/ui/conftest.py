import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.dashboard import Visitor
from tests.harness.serve import Serve

# Only against a hang.
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A node of the dashboard's own, for its pages show every experiment and every event."""
    with Serve(tmp_path_factory.mktemp("site"), workers=1, admin_token="ana:admin-secret") as serve:
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


@pytest.fixture(scope="module")
def browser():
    """By module, for Playwright keeps an event loop running that other tests would trip over."""
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH: `make test` installs it."
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser):
    """Opens a tab, and fails the test if a script broke, the content policy objected or a request left."""
    contexts, faults = [], []

    def opened(serve, signed_in=True, **options):
        context = browser.new_context(base_url=serve.url, **options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        if signed_in:
            context.request.post("/ui/sign-in", form={"token": serve.token}, max_redirects=0)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(open_page, site):
    return open_page(site)


@pytest.fixture
def visitor(site):
    with Visitor(site.url, site.token) as signed_in:
        yield signed_in
