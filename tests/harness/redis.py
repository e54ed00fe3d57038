import os
import socket
import subprocess

import redis

from tests.harness.waiting import eventually

# Name another build here to run the tests against it.
REDIS_SERVER = os.environ.get("TEST_REDIS_SERVER", "redis-server")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    """A persistent Redis on a loopback port, which keeps its port and data when started again."""

    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.process = None

    def start(self):
        settings = (
            f"--port {self.port} --bind 127.0.0.1 --appendonly yes --appendfsync no --logfile redis.log"
        )
        self.process = subprocess.Popen(
            [REDIS_SERVER, *settings.split(), "--save", "", *self.options], cwd=self.folder
        )
        eventually(self._answers)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except (redis.AuthenticationError, redis.ResponseError):
            return True
        except redis.ConnectionError:
            return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
