"""A node that wants a token at every door, and a browser to call it from."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.harness.serve import Serve

ASSIGN_TOKEN, EVENTS_TOKEN = "assign-secret", "events-secret"


def guarded_node(folder, **settings):
    return Serve(
        folder, **{"workers": 1, "assign_token": ASSIGN_TOKEN, "events_token": EVENTS_TOKEN, **settings}
    )


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def chromium():
    """Every name under .test is loopback, and no other name resolves."""
    rules = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server"]
        )
        yield browser
        browser.close()


def operations(document):
    """Each call in an OpenAPI document, as its method, path and description."""
    paths = document["paths"].items()
    return [(method.upper(), path, one) for path, methods in paths for method, one in methods.items()]
