import subprocess
import sys

import pytest
from pydantic import ValidationError

from allocator.counting.spark.address import parse_address
from allocator.service.settings import Settings
from allocator.store.archive.locating import PublishedFiles
from allocator.store.redis.stream import Volume
from tests.harness.serve import Serve


@pytest.mark.parametrize(
    "engine",
    [
        "spark",
        "http://127.0.0.1:1/;token=hush",
        "sc://",
        "sc://127.0.0.1:99999",
        "sc://me:hush@127.0.0.1",
        "sc://127.0.0.1/hush",
        "sc://127.0.0.1/;token=hush=",
        "sc://127.0.0.1/;session_id=hush",
    ],
)
def test_a_bad_value_is_refused_and_not_repeated(engine):
    with pytest.raises(ValidationError, match="must") as refusal:
        Settings(engine=engine)
    assert "hush" not in str(refusal.value)


def test_serve_refuses_it_in_a_sentence(tmp_path):
    done = Serve(tmp_path, engine="spark").command("serve")
    assert done.returncode != 0
    assert "ALLOCATOR_ENGINE must be duckdb, or a Spark Connect URL" in " ".join(done.stderr.split())


def test_spark_without_the_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ValidationError, match=r"pip install '\.\[spark\]'"):
        Settings(engine="sc://127.0.0.1:1")


def test_an_address_shows_its_server_and_hides_its_token():
    address = parse_address("sc://[::1]/;use_ssl=true;token=hush%3D")
    assert repr(address) == "[::1]:15002"
    assert address.without_secrets("true: hush= or hush%3D") == "true: *** or ***"


def test_a_files_uri_has_none_of_the_archives_keys(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    volume, options = Volume("day/1.parquet", 1, 0, 0), "region=us-east-1&endpoint_override=127.0.0.1:1"
    files = PublishedFiles(f"s3://key:hush@log/allocator?{options}")
    assert files.uri(volume, "events") == "s3://log/allocator/events/day/1.parquet"
    with pytest.raises(OSError, match="--archive is neither"):
        PublishedFiles(f"s4://key:hush@log/allocator?{options}").has(volume)


def test_the_counter_imports_nothing_of_the_extra_by_default():
    script = "import sys, allocator.runtime.counter_process; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "duckdb" in modules
    assert not modules & {"pyspark", "sqlglot", "grpc"}
