"""Opening the engine that the settings name."""

import secrets

from allocator.counting.duck.engine import DuckEngine, discard
from allocator.counting.engine import Engine
from allocator.service.node import Node


class Engines:
    """Every method blocks."""

    def __init__(self, node: Node) -> None:
        self._settings = node.settings
        self._folder = node.data.cache
        # Redis keeps a note for each, so a Spark that fails again and again must not get a new one each time.
        self._spark_cache = secrets.token_hex(8)

    def open(self) -> Engine:
        settings = self._settings
        if settings.spark is None:
            return DuckEngine(self._folder, settings.counter_memory)
        from allocator.counting.spark.engine import SparkEngine  # only now, for it needs the extra

        return SparkEngine(settings.spark, settings.archive_uri, settings.counter_memory, self._spark_cache)

    def discard(self) -> None:
        """Forget what has been counted."""
        discard(self._folder)
        self._spark_cache = secrets.token_hex(8)
