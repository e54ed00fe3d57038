import pytest

from tests.harness.release import Release
from tests.upgrade.old_data import OldData, wait_until_counted


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def old(release, tmp_path_factory):
    return OldData(release, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def upgraded(old, tmp_path_factory):
    """Today's code on a copy of the release's data, shared by one file's tests."""
    with old.serve(tmp_path_factory.mktemp("upgraded")) as node:
        wait_until_counted(node)
        yield node
        assert "Traceback" not in node.output(), node.output()
