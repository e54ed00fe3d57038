import pytest

from tests.harness.spark import FOR_LITTLE_DATA, SparkServer


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with SparkServer(tmp_path_factory.mktemp("spark"), **FOR_LITTLE_DATA) as server:
        yield server
