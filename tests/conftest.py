import pytest

from tests.harness.serve import Serve


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """One node with two workers and a private Redis, for the tests that do it no harm."""
    with Serve(tmp_path_factory.mktemp("node"), archive_every="2s") as serve:
        yield serve
        assert "Traceback" not in serve.output(), serve.output()


@pytest.fixture
def event(request):
    """An event name that no other test's experiments listen to."""
    return request.node.name[:60] + f"-{abs(hash(request.node.nodeid))}"
