import json
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.harness.api import ids, ok
from tests.harness.redis import free_port
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"
GROUPS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/grafana/allocator.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], cwd=PROMETHEUS, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A node that has given ordinary answers and a fallback."""
    with Serve(tmp_path_factory.mktemp("busy"), workers=1) as node:
        node.assign_all(node.create(), ids(10))
        bandit, (redis,) = node.create(strategy="bandit"), node.children("redis")
        redis.send_signal(signal.SIGSTOP)
        assert node.assign(bandit, "u1")["reason"] == "fallback"
        redis.send_signal(signal.SIGCONT)
        yield node


@pytest.fixture(scope="module")
def query(busy, tmp_path_factory):
    """Asks a real Prometheus, which scrapes that node by the configuration that we ship."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    configuration = (PROMETHEUS / "prometheus.yml").read_text()
    configuration = configuration.replace("allocator:8000", f"127.0.0.1:{busy.port}").replace("15s", "1s")
    (folder / "prometheus.yml").write_text(configuration)
    server = subprocess.Popen(["prometheus", f"--web.listen-address={address}", "--storage.tsdb.path=data",
                               "--config.file=prometheus.yml"], cwd=folder)  # fmt: skip

    with httpx.Client(base_url=f"http://{address}") as client:

        def series(expression):
            for name, value in (("$__rate_interval", "1m"), ("$__range", "1h"), ("$experiment", ".+")):
                expression = expression.replace(name, value)
            try:
                return ok(client.get("/api/v1/query", params={"query": expression}))["data"]["result"]
            except httpx.TransportError:
                return []

        yield series
    server.kill()
    server.wait()


def test_the_rules_pass_their_own_tests_and_each_is_seen_both_quiet_and_firing():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")
    tests = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    seen = {(one["alertname"], bool(one["exp_alerts"])) for test in tests for one in test["alert_rule_test"]}
    assert seen == {(alert, firing) for alert in RULES for firing in (False, True)}


def test_the_metrics_keep_to_prometheus_conventions(busy):
    promtool("check", "metrics", input=busy.anonymous.get("/metrics").text)


def test_every_panel_has_data(query):
    for expression in QUERIES:
        eventually(lambda expression=expression: bool(query(expression)), 60)


def test_every_rule_and_query_names_series_and_labels_that_exist(query):
    variable = DASHBOARD["templating"]["list"][1]["query"].removeprefix("label_values")
    for expression in (*RULES.values(), *QUERIES, variable):
        selectors = re.findall(r"\b(?:allocator_\w+|up\b)(?:\{[^}]*\})?", expression)
        assert selectors, expression
        for selector in selectors:
            eventually(lambda selector=selector: bool(query(selector)), 60)
        labels = {label for selector in selectors for one in query(selector) for label in one["metric"]}
        for grouping in re.findall(r"by \(([^)]*)\)", expression):
            assert set(grouping.split(", ")) <= labels, expression


def test_the_docs_list_every_series_and_the_runbook_every_alert(busy):
    served = set(re.findall(r"^# TYPE (\w+)", busy.anonymous.get("/metrics").text, re.M))
    assert set(re.findall(r"^\| `(allocator_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M)) == served
    assert re.findall(r"^### (\w+)", (ROOT / "docs/runbook.md").read_text(), re.M) == list(RULES)
