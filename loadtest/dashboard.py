"""How long an experiment's page takes to arrive."""

import re
import time

import httpx


def page_seconds(serve, key):
    """Sign in to `serve`, a `tests.harness.serve.Serve`, and time the page and every file that it names.

    The charts are in the page. Its revenue models are not timed: the browser asks for them once it is shown.
    """
    with httpx.Client(base_url=serve.url, timeout=60, trust_env=False, follow_redirects=True) as browser:
        browser.get("/ui")
        browser.post("/ui/sign-in", data={"token": serve.token}).raise_for_status()
        began = time.perf_counter()
        page = browser.get(f"/ui/experiments/{key}").raise_for_status().text
        for path in set(re.findall(r'"(/ui/static/[^"]+)"', page)):
            browser.get(path).raise_for_status()
        seconds = time.perf_counter() - began
    # A page that says that results are unavailable would be quick for the wrong reason.
    if not all(part in page for part in ('class="sentence"', 'class="estimate"', 'class="band ')):
        raise RuntimeError(f"The page of {key} lacks its verdict, its effects or its traffic chart.")
    return seconds
