"""The servers that allocator is measured against, each on the server's core."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from loadtest.rig import ON_SERVER_CORE, USER, Run, cpu_seconds, request, wrk
from tests.harness.redis import free_port
from tests.harness.waiting import eventually

ASSIGN = request(f"/assign?experiment=bench&user_id=u{USER}")


@dataclass
class Other:
    port: int
    process: psutil.Process
    template: str

    def load(self, seconds: int) -> Run:
        before = cpu_seconds(self.process)
        run = wrk(self.port, self.template, seconds)
        run.cpu["worker"] = cpu_seconds(self.process) - before
        return run


@contextmanager
def baseline() -> Iterator[Other]:
    port = free_port()
    options = f"--port {port} --loop uvloop --http httptools --no-access-log --log-level warning".split()
    with _running(
        [sys.executable, "-m", "uvicorn", "loadtest.baseline:app", *options], port, ASSIGN
    ) as other:
        yield other


@contextmanager
def nginx() -> Iterator[Other]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        paths = "".join(
            f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        configuration = Path(folder, "nginx.conf")
        configuration.write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}} "
            f"http {{ {paths} access_log off; keepalive_requests 100000000; default_type application/json; "
            f"""server {{ listen 127.0.0.1:{port}; return 200 '{{"variant":"a"}}'; }} }}"""
        )
        program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
        with _running([program, "-e", "stderr", "-c", str(configuration)], port, ASSIGN) as other:
            yield other


@contextmanager
def flagr(binary: Path) -> Iterator[Other]:
    """An even split of two variants, with every log and optional middleware off."""
    port = free_port()
    variants = [{"ID": number, "Key": key} for number, key in enumerate("ab", 1)]
    shares = [{"VariantID": one["ID"], "VariantKey": one["Key"], "Percent": 50} for one in variants]
    segment = {"ID": 1, "RolloutPercent": 100, "Distributions": shares}
    flag = {"ID": 1, "Key": "bench", "Enabled": True, "Segments": [segment], "Variants": variants}
    off = ("EVAL_LOGGING", "EVAL_DEBUG", "MIDDLEWARE_VERBOSE_LOGGER", "MIDDLEWARE_GZIP", "CORS", "PPROF")
    with tempfile.NamedTemporaryFile("w") as flags:
        json.dump({"Flags": [flag]}, flags)
        flags.flush()
        settings = {
            "HOST": "127.0.0.1",
            "PORT": str(port),
            "FLAGR_DB_DBDRIVER": "json_file",
            "FLAGR_DB_DBCONNECTIONSTR": flags.name,
            "FLAGR_LOGRUS_LEVEL": "error",
            **{f"FLAGR_{name}_ENABLED": "false" for name in off},
        }
        template = request("/api/v1/evaluation", {"flagKey": "bench", "entityID": f"u{USER}"})
        with _running([str(binary)], port, template, settings) as other:
            answer = httpx.post(
                f"http://127.0.0.1:{port}/api/v1/evaluation", json={"flagKey": "bench", "entityID": "u"}
            )
            if answer.json().get("variantKey") not in ("a", "b"):
                raise RuntimeError(f"Flagr assigned no variant: {answer.text}")
            yield other


@contextmanager
def _running(
    command: Sequence[str], port: int, template: str, settings: dict[str, str] | None = None
) -> Iterator[Other]:
    def answers() -> bool:
        try:
            return bool(httpx.get(f"http://127.0.0.1:{port}/").status_code)
        except httpx.TransportError:
            return False

    with subprocess.Popen([*ON_SERVER_CORE, *command], env=os.environ | (settings or {})) as process:
        try:
            eventually(answers)
            yield Other(port, psutil.Process(process.pid), template)
        finally:
            process.kill()
