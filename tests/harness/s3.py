"""A local S3 server: SeaweedFS's `weed`, from PATH or TEST_WEED."""

import os
import subprocess

import pyarrow.fs

from tests.harness.redis import free_port
from tests.harness.waiting import eventually

WEED = os.environ.get("TEST_WEED", "weed")
_KEY, _SECRET = "test-key", "test-secret"


class S3Server:
    def __init__(self, folder):
        folder.mkdir(parents=True)
        # Everything is given, so that the AWS library looks for no credentials or region elsewhere.
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.folder = folder
        self._ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self._endpoint = f"127.0.0.1:{self._ports['s3.port']}"
        options = f"region=us-east-1&scheme=http&endpoint_override={self._endpoint}"
        self.uri = f"s3://{_KEY}:{_SECRET}@log/allocator?{options}"

    def __enter__(self):
        options = {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "dir": self.folder,
            **self._ports,
        }
        with (self.folder / "weed.log").open("ab") as log:
            self.process = subprocess.Popen(
                [WEED, "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self.folder,
                env=os.environ | {"AWS_ACCESS_KEY_ID": _KEY, "AWS_SECRET_ACCESS_KEY": _SECRET},
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._make_bucket, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _make_bucket(self):
        files, _ = pyarrow.fs.FileSystem.from_uri(f"{self.uri}&allow_bucket_creation=true")
        try:
            files.create_dir("log")
            files.open_output_stream("log/ready").close()
        except OSError as error:
            raise AssertionError(error) from error
