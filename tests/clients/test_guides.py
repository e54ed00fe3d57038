"""The Python, JavaScript and SQL in the guides, run as they are printed but for the node's address."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import yaml

from tests.harness.api import ids
from tests.harness.doors import ASSIGN_TOKEN, EVENTS_TOKEN, chromium, guarded_node
from tests.harness.serve import environment
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
DEFINITION = yaml.safe_load((ROOT / "examples/checkout.yaml").read_text())
INTERPRETERS = {"python": [sys.executable, "-c"], "js": ["node", "--input-type=module", "--eval"]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with guarded_node(tmp_path_factory.mktemp("guides")) as serve:
        yield serve


@pytest.fixture
def checkout(shop):
    """u1's variant is not the control, which is also the examples' default."""
    variants = [{**DEFINITION["variants"][0], "weight": 0}, DEFINITION["variants"][1]]
    yield shop.create("checkout", **DEFINITION | {"variants": variants})
    shop.do("checkout", "stop")
    shop.http.delete("/admin/experiments/checkout")


def examples(node, page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    # Clients default to hosts on the internet.
    assert language == "sql" or all("http://127.0.0.1:8000" in block for block in blocks)
    return [
        block.replace("http://127.0.0.1:8000", node.url).replace("timeout=0.5", "timeout=60")
        for block in blocks
    ]


def run(node, page, language, folder):
    command = [*INTERPRETERS[language], examples(node, page, language)[0]]
    tokens = environment(assign_token=ASSIGN_TOKEN, events_token=EVENTS_TOKEN)
    return subprocess.check_output(command, cwd=folder, env=tokens, text=True, timeout=120)


@pytest.mark.parametrize("language", INTERPRETERS)
def test_the_openfeature_and_segment_examples_enrol_a_user_and_count_a_purchase(
    shop, checkout, npm_packages, language
):
    assert run(shop, "apps.md", language, npm_packages) == "#f80\n"
    run(shop, "pipelines.md", language, npm_packages)
    eventually(lambda: shop.total(checkout, "total", metric=1) == pytest.approx(59.9))


def test_the_web_hook_enrols_for_the_flag_that_was_read_and_no_other(shop, checkout, site):
    unseen = shop.create()
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"http://shop.test:{site}/shop.html")
        script = examples(shop, "apps.md", "js")[1].replace("ASSIGN_TOKEN", ASSIGN_TOKEN)
        page.add_script_tag(type="module", content=script)
        page.wait_for_function("document.body.style.color === 'rgb(255, 136, 0)'")
        eventually(lambda: shop.counts(checkout) == {"green": 0, "orange": 1})
    assert shop.total(unseen) == 0


def test_the_duckdb_query_counts_the_users_that_the_report_does(tmp_path):
    # Its own node, for the archive keeps the rows of the other tests' deleted experiments.
    with guarded_node(tmp_path, archive_every="1s") as node:
        key = node.create("checkout", start=False, holdout=10, random_bucket=10, traffic=80)
        node.do(key, "shadow")
        node.assign_all(key, ids(100, "early"))
        node.do(key, "start")
        for experiment in (key, key, node.create()):
            node.assign_all(experiment, ids(500))
        query, _ = examples(node, "pipelines.md", "sql")
        eventually(lambda: node.total(key) > 0 and node.status()["stream_bytes"] == 0)
        eventually(lambda: any(node.data_dir.glob("archive/assignments/*/*.parquet")))
        query = query.replace(".allocator", str(node.data_dir))
        eventually(lambda: dict(duckdb.sql(query).fetchall()) == node.counts(key))


def test_the_duckdb_query_counts_users_by_their_country_at_enrolment(tmp_path):
    with guarded_node(tmp_path, archive_every="1s") as node:
        key = node.create("checkout", dimensions=["country"])
        node.assign_all(key, ids(2))
        eventually(lambda: len(node.log(key)) == 2)
        node.assign_all(key, ids(7), attributes={"country": "KR"})
        eventually(lambda: len(node.log(key)) == 9)
        node.assign_all(key, ids(10), attributes={"country": "JP"})
        query = examples(node, "pipelines.md", "sql")[1].replace(".allocator", str(node.data_dir))
        eventually(lambda: any(node.data_dir.glob("archive/assignments/*/*.parquet")))
        eventually(lambda: duckdb.sql(query).fetchall() == [("KR", 5), ("JP", 3), (None, 2)])
