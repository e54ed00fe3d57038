import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from tests.harness.api import Api
from tests.harness.serve import ALLOCATOR, environment
from tests.harness.waiting import eventually


def test_the_demo_tells_its_story_touches_nothing_of_the_users_and_leaves_nothing(open_page, tmp_path):
    temporary, log = tmp_path / "tmp", tmp_path / "demo.log"
    temporary.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as theirs, log.open("w") as output:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        variables = environment(redis_url=f"redis://{address}", data_dir="theirs", admin_token="theirs") | {
            "allocator_archive": str(tmp_path / "theirs"),
            "http_proxy": f"http://{address}",
            "no_proxy": "",
            "TMPDIR": str(temporary),
        }
        demo = psutil.Popen([ALLOCATOR, "demo"], env=variables, cwd=tmp_path, stdout=output, stderr=output)
        children = []
        try:
            eventually(lambda: "Ctrl-C" in log.read_text(), 90)
            children = demo.children()
            link, url = re.search(r"((http://\S+)/ui/enter/\S+)", log.read_text()).groups()
            api = Api(url, next(temporary.glob("*/admin-token")).read_text())

            page = open_page(api, signed_in=False)
            page.goto(link)
            expect(page.locator("tbody th")).to_contain_text(["Simulated"] * 3)
            page.close()

            def minute_of_visitors_has_not_passed():
                # Counted in visitors, not on the clock, so that it holds on a slow machine.
                return api.total("checkout-flow") <= 60 * 400

            eventually(lambda: api.show("search-ranking")["state"] == "paused", 300)
            eventually(lambda: api.show("home-headline")["allocation"]["weights"]["free-trial"] > 0.6, 300)
            eventually(lambda: api.results("checkout-flow")["verdict"]["summary"].startswith("Ship"), 300)
            assert minute_of_visitors_has_not_passed()
            assert api.status()["alarms"] == {"search-ranking": ["guardrail"]}
            steps = [entry for entry in api.history("search-ranking") if entry["by"] == "updater"]
            assert "ramp" in [entry["action"] for entry in steps]
            assert "neural harms the guardrail slow_search" in steps[-1]["detail"]
            assert all(row["user_id"].startswith("simulated-") for row in api.export("home-headline"))

            demo.send_signal(signal.SIGINT)
            assert demo.wait(90) == 0
            assert len(children) == 6
            assert not [child for child in children if child.is_running()]
        finally:
            for process in (demo, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert api.token not in log.read_text()
    assert "Traceback" not in log.read_text()
    assert sorted(tmp_path.rglob("*")) == [log, temporary]


def test_a_demo_that_cannot_start_says_why_and_leaves_nothing(tmp_path):
    variables = environment() | {"PATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    demo = subprocess.run([ALLOCATOR, "demo"], env=variables, capture_output=True, text=True, timeout=90)
    assert demo.returncode == 1
    assert "install redis" in demo.stderr
    assert not list(tmp_path.iterdir())


def test_help_imports_none_of_the_demo():
    script = (
        "import sys, allocator.cli.demo.commands; print({'httpx', 'fastapi', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
