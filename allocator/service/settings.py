"""A node's settings. Each is also a variable, such as ALLOCATOR_REDIS_URL."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from allocator.core.fields import Duration
from allocator.counting.spark.address import Address, parse_address

_SPARK_EXTRA = ("pyspark", "sqlglot", "grpc")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ALLOCATOR_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int | None = Field(default=None, ge=1, le=256)
    data_dir: Path = Path(".allocator")
    redis_url: SecretStr | None = None
    archive: str | None = None
    engine: SecretStr = SecretStr("duckdb")

    admin_token: SecretStr | None = None
    assign_token: SecretStr | None = None
    events_token: SecretStr | None = None

    redis_fsync: Literal["no", "always"] = "no"
    journal_limit: ByteSize = Field(default=ByteSize(2 << 30), ge=64 << 10)
    stream_limit: ByteSize = Field(default=ByteSize(512 << 20), ge=64 << 10)
    counter_memory: ByteSize = Field(default=ByteSize(768 << 20), ge=64 << 20)
    archive_every: Duration = "5m"
    keep_alive: Duration = "75s"  # longer than a load balancer's usual 60s, so that it closes first
    drain_seconds: int = Field(default=0, ge=0)

    @field_validator("engine")
    @classmethod
    def _check_engine(cls, engine: SecretStr) -> SecretStr:
        if _spark_in(engine) and not all(map(find_spec, _SPARK_EXTRA)):
            raise ValueError(
                "names Spark, which needs an extra: in the project's folder, pip install '.[spark]'"
            )
        return engine

    @property
    def spark(self) -> Address | None:
        return _spark_in(self.engine)

    @property
    def events_limit(self) -> int:
        """Answers stop at `stream_limit`, for they can wait in journals. Events cannot, and get more room."""
        return self.stream_limit + (64 << 20)

    @property
    def archive_uri(self) -> str:
        archive = self.archive or str(self.data_dir / "archive")
        return archive if "://" in archive else Path(archive).expanduser().resolve().as_uri()


def _spark_in(engine: SecretStr) -> Address | None:
    name = engine.get_secret_value()
    return None if name == "duckdb" else parse_address(name)
