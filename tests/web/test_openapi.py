import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from tests.harness.api import ids, ok
from tests.harness.doors import chromium, guarded_node, operations

# Raise it for a longer run: TEST_FUZZ_EXAMPLES=500 pytest tests/web/test_openapi.py
EXAMPLES = os.environ.get("TEST_FUZZ_EXAMPLES", "15")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,unsupported_method"
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with guarded_node(tmp_path_factory.mktemp("openapi")) as serve:
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


@pytest.fixture
def document(served):
    return ok(served.anonymous.get("/openapi.json"))


def closed(document):
    """The published shapes leave room for new fields. Here, a field that is not described is a fault."""
    for schema in document["components"]["schemas"].values():
        schema.setdefault("additionalProperties", False)
    return document


def validate(document, schema, value):
    jsonschema_rs.validate({**schema, "components": document["components"]}, value, validate_formats=True)


def test_every_call_is_described_with_examples_that_fit_their_shapes(document):
    closed(document)
    for method, path, operation in operations(document):
        assert "default" in operation["responses"], f"describe {method} {path} in web/openapi/calls.py"
        assert operation["description"] and all(one["description"] for one in operation["parameters"])
        assert ("requestBody" in operation) == (method in ("POST", "PUT")), path
        for part in (operation.get("requestBody", {}), *operation["responses"].values()):
            examples = [body for body in part.get("content", {}).values() if "example" in body]
            assert examples or "content" not in part, path
            for body in examples:
                validate(document, body["schema"], body["example"])


def test_real_answers_have_no_field_that_is_not_described(served, document, event):
    metrics = [
        {"key": "bought", "event": event},
        {"key": "spent", "event": event, "type": "value"},
        {"key": "harm", "event": event, "goal": "lower", "guardrail": True},
    ]
    key = served.create(start=False, strategy="bandit", holdout=10, random_bucket=10, metrics=metrics)
    for verb in ("shadow", "start"):
        served.do(key, verb)
        served.assign_all(key, ids(900))
    served.send([{"user_id": f"u{n}", "event": event, "value": 1.01**n % 50} for n in range(0, 900, 2)])
    served.send([{"user_id": "u1", "event": "unused"}, {"event": event}])
    served.edit(key, description="Edited")
    served.do(key, "ship", variant="b", holdback=5)
    assert served.results(key)["metrics"][1]["model"]["ranking"]

    closed(document)
    for method, path, operation in operations(document):
        if method == "POST" and not path.startswith("/admin"):
            example = json.dumps(operation["requestBody"]["content"]["application/json"]["example"])
            responses = [served.http.post(path.format(key=key), content=example.replace("checkout", key))]
        elif method == "GET" and path != "/metrics":
            query = {"experiment": key, "user_id": "u1", "format": "ndjson"}
            queries = [{"phase": "shadow"}, {}, {"by": "day"}] if path.endswith("results") else [query]
            responses = [served.http.get(path.format(key=key), params=one) for one in queries]
        else:
            continue
        for response in responses:
            assert response.status_code == 200, response.text
            schema = operation["responses"]["200"]["content"][response.headers["content-type"]]["schema"]
            assert response.content
            for line in response.content.splitlines():
                validate(document, schema, json.loads(line))


def test_generated_requests_get_no_500_and_no_answer_outside_the_schema(served, document, tmp_path):
    served.create("checkout", variants=[{"key": "green"}, {"key": "orange"}], metrics=[{"key": "purchase"}])
    for _, _, operation in operations(document):
        del operation["responses"]["default"]  # or any status would pass
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    phases = "examples,fuzzing" + (",coverage,stateful" if "TEST_FUZZ_EXAMPLES" in os.environ else "")
    command = [
        Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", served.url,
        "--header", f"Authorization: Bearer {served.token}", "--checks", CHECKS, "--phases", phases,
        "--max-examples", EXAMPLES, "--seed", "1", "--generation-database", "none",
        "--suppress-health-check", "all", "--request-timeout", "60",
    ]  # fmt: skip
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert f"Tested: {len(operations(document))}\n" in done.stdout


def test_a_wrong_method_is_told_all_the_right_ones(served, document):
    for path, methods in document["paths"].items():
        response = served.http.patch(path.format(key="any", node="any"))
        allowed = set(response.headers["Allow"].lower().split(", ")) - {"head"}
        assert (response.status_code, allowed) == (405, set(methods)), path


def test_the_docs_page_shows_every_call_from_the_node_alone(served, document):
    with chromium() as browser:
        page, fetched, errors = browser.new_page(), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(f"{served.url}/docs")
        page.get_by_text("Assign many users").click()
        page.get_by_text("An answer or an error for each").wait_for()
        assert page.locator(".opblock").count() == len(operations(document))
    assert [url for url in fetched if not url.startswith((served.url, "data:"))] == errors == []


def test_no_process_builds_the_description_at_start_up():
    script = "import sys, allocator.web.backoffice as b; b.whole_app(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if name.startswith("allocator.web.openapi")] == ["allocator.web.openapi"]


def test_the_reference_page_lists_every_call(document):
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    listed = set(re.findall(r"`(GET|POST|PUT|DELETE) (/[^`]*)`", page))
    assert listed == {(method, path) for method, path, _ in operations(document)}
