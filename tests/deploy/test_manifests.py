import re
from pathlib import Path

import httpx
import yaml

from allocator.service.settings import Settings
from tests.harness.doors import guarded_node
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
NODES = yaml.safe_load((ROOT / "deploy/kubernetes/statefulset.yaml").read_text())["spec"]
POD = NODES["template"]["spec"]
(CONTAINER,) = POD["containers"]
VALUES = {one["name"]: one["value"] for one in CONTAINER["env"] if "value" in one}


def test_every_variable_is_a_setting():
    files = ("Dockerfile", "deploy/compose.yaml", "deploy/kubernetes/statefulset.yaml")
    named = {name for file in files for name in re.findall(r"ALLOCATOR_(\w+)", (ROOT / file).read_text())}
    assert (
        {"HOST", "ADMIN_TOKEN", "DRAIN_SECONDS"} <= named <= {name.upper() for name in Settings.model_fields}
    )


def test_the_images_data_directory_is_a_lasting_volume_everywhere():
    (data,) = re.findall(r"ALLOCATOR_DATA_DIR=(\S+)", (ROOT / "Dockerfile").read_text())
    (claim,) = NODES["volumeClaimTemplates"]
    assert {"name": claim["metadata"]["name"], "mountPath": data} in CONTAINER["volumeMounts"]
    assert (
        int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi")) << 30
        > Settings().journal_limit
    )
    assert (
        f"data:{data}"
        in yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["allocator"]["volumes"]
    )


def test_a_pod_that_is_told_to_stop_fails_readiness_but_answers_on(tmp_path):
    settings = {name.removeprefix("ALLOCATOR_").lower(): value for name, value in VALUES.items()}
    assert int(settings["drain_seconds"]) < POD["terminationGracePeriodSeconds"]

    def probe(kind):
        # A connection each, as the kubelet's are.
        return httpx.get(node.url + CONTAINER[f"{kind}Probe"]["httpGet"]["path"], verify=False).status_code

    with guarded_node(tmp_path, **settings | {"drain_seconds": 60}) as node:
        key = node.create()
        assert probe("startup") == probe("liveness") == probe("readiness") == 200
        node.process.terminate()
        eventually(lambda: probe("readiness") == 503)
        assert probe("liveness") == 200
        node.http.headers["Connection"] = "close"
        eventually(lambda: node.assign(key, "u1")["enrolled"])
