"""A real Spark Connect server on loopback, from the `pyspark` package. It needs Java."""

import os
import socket
import subprocess
from pathlib import Path

import pyspark

from tests.harness.redis import free_port
from tests.harness.waiting import eventually

_HOME = Path(pyspark.__file__).parent

# On little data, the optimising compiler costs far more than it saves.
FOR_LITTLE_DATA = {
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
}


class SparkServer:
    """It keeps its port when started again. `process` is the JVM."""

    def __init__(self, folder, cores=2, memory="2g", **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"sc://127.0.0.1:{self.port}"
        self._settings = {
            "spark.master": f"local[{cores}]",
            "spark.driver.memory": memory,
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": self.port,
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.log.level": "WARN",
            "spark.local.dir": folder,
            # As docs/spark.md advises.
            "spark.sql.shuffle.partitions": cores,
            "spark.sql.codegen.cache.maxEntries": 2000,
            "spark.cleaner.periodicGC.interval": "1min",
            **settings,
        }

    def start(self):
        options = [word for name, value in self._settings.items() for word in ("--conf", f"{name}={value}")]
        server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        with (self.folder / "spark.log").open("ab") as log:
            self.process = subprocess.Popen(
                [_HOME / "bin" / "spark-submit", *options, *server],
                cwd=self.folder,
                env=os.environ | {"SPARK_HOME": str(_HOME), "SPARK_LOCAL_IP": "127.0.0.1"},
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._is_listening, 120)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"Spark ended:\n{(self.folder / 'spark.log').read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
