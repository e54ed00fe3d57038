import pytest

from tests.harness.redis import RedisServer
from tests.harness.serve import Serve


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def serve(redis, tmp_path):
    """Makes nodes of one deployment, unless their settings say otherwise."""
    shared = {"redis_url": redis.url, "archive": tmp_path / "archive", "archive_every": "1s", "workers": 1}
    return lambda name, **settings: Serve(tmp_path / name, **shared | settings)
