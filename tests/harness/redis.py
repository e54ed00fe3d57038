import itertools
import os
import socket
import subprocess
from contextlib import suppress

import redis

from tests.harness.waiting import eventually

# Name another build here to run the tests against it.
REDIS_SERVER = os.environ.get("TEST_REDIS_SERVER", "redis-server")

# Below the ports that the system gives to clients, one of which could take a server's while that is down.
# Processes that run side by side begin far apart.
_ports = (10_000 + number % 22_000 for number in itertools.count(os.getpid() * 1_709))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_ports))) as probe:
            return probe.getsockname()[1]


def certificates(folder):
    """A key, and a certificate for 127.0.0.1 that is its own authority."""
    folder.mkdir(parents=True)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split(), *files.split()], cwd=folder, check=True, capture_output=True)
    return folder


class RedisServer:
    """A persistent Redis on a loopback port, which keeps its port and data when started again."""

    def __init__(self, folder, *options, tls=None):
        """`tls` is a folder from `certificates`; clients must then show one too."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options, self.port, self.tls = folder, options, free_port(), tls
        self.query = (
            f"?ssl_ca_certs={tls}/cert.pem&ssl_certfile={tls}/cert.pem&ssl_keyfile={tls}/key.pem"
            if tls
            else ""
        )
        self.url = f"redis{'s' * bool(tls)}://127.0.0.1:{self.port}{self.query}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self._command(), cwd=self.folder)
        eventually(self._answers)
        return self

    def _command(self):
        storage = ["--appendonly", "yes", "--appendfsync", "no", "--save", ""]
        return [REDIS_SERVER, *self._network(), *storage, *self.options]

    def _network(self):
        ports = ["--port", str(self.port)]
        if self.tls:
            cert, key = f"{self.tls}/cert.pem", f"{self.tls}/key.pem"
            ports = [
                "--port",
                "0",
                "--tls-port",
                str(self.port),
                "--tls-cert-file",
                cert,
                "--tls-key-file",
                key,
            ]
            ports += ["--tls-ca-cert-file", cert, "--tls-replication", "yes", "--tls-cluster", "yes"]
        return [*ports, "--bind", "127.0.0.1", "--logfile", "redis.log"]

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
