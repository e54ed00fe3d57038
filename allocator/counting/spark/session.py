"""A Spark Connect session, which fails soon, and in plain words, if the server is down or hangs."""

import atexit
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import grpc
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.connect.plan import CachedRemoteRelation
from pyspark.sql.connect.session import SparkSession

from allocator.counting.engine import EngineError
from allocator.counting.spark.address import Address

_PING_SECONDS = 2.0
_PATIENCE_SECONDS = 15.0
_RELEASE_SECONDS = 0.5
_LONGEST_MESSAGE = 300
_SETTINGS = {
    # A token's arithmetic wraps round.
    "spark.sql.ansi.enabled": "false",
    # What Spark infers about a checkpoint's columns can break a later union, with "key not found".
    "spark.sql.constraintPropagation.enabled": "false",
    # A server's own settings must not turn a lost file into smaller sums.
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    # A larger upload would be cached, for as long as the session lasts.
    "spark.sql.session.localRelationCacheThreshold": str(1 << 30),
}


class Session:
    """A query may rightly take hours, so none has a deadline. A thread asks if the server is there."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._ended = threading.Event()
        self._why_ended = "was left, for the counter is stopping"
        self._unset = dict(_SETTINGS)  # until first use, so that opening never waits
        self._dropped: SimpleQueue[str] = SimpleQueue()  # the ids of checkpoints
        self._spark = SparkSession(address.url)
        # Its own retries go on for ten minutes, and in threads that keep the process from ending.
        self._spark.client.set_retry_policies([])
        self._spark.client.disable_reattachable_execute()
        atexit.unregister(self._spark.client._on_exit)  # it would keep every failed client in memory
        atexit.register(self.close)  # a channel that is left to the end of the interpreter hangs it
        for chore in (self._watch, self._free_dropped):
            threading.Thread(target=chore, daemon=True).start()

    @contextmanager
    def using(self) -> Iterator[SparkSession]:
        self.check()
        SparkSession._active_session.session = self._spark  # this thread's checkpoints belong to it
        try:
            while self._unset:
                self._spark.conf.set(*self._unset.popitem())
            yield self._spark
        except Exception as error:
            self.check()  # a closed channel fails in many ways
            if isinstance(error, PySparkException | grpc.RpcError):
                raise self._error(_trouble(error)) from None
            raise

    def checkpoint(self, frame: DataFrame) -> DataFrame:
        """Its rows, computed now and held by the executors until nothing here refers to them."""
        with self.using():
            kept = frame.localCheckpoint()
        # The client would call the server from whichever thread drops it, which may be the event loop's.
        plan = kept._plan
        plan._spark_session = None
        weakref.finalize(plan, self._dropped.put, plan._relation_id)
        return kept

    def check(self) -> None:
        if self._ended.is_set():
            raise self._error(self._why_ended)

    def close(self) -> None:
        """Any query fails at once. The server frees what the session holds, if it hears."""
        if not self._ended.is_set():
            self._ended.set()
            _ends_within(_RELEASE_SECONDS, self._release)
        self._spark.client.close()
        atexit.unregister(self.close)

    def _release(self) -> None:
        with suppress(Exception):
            self._spark.client.release_session()

    def _watch(self) -> None:
        while not self._ended.wait(_PING_SECONDS):
            if not _ends_within(_PATIENCE_SECONDS, self._ping):
                self._end(f"has not answered for {_PATIENCE_SECONDS:.0f} s")

    def _ping(self) -> None:
        try:
            self._spark.conf.get("spark.sql.ansi.enabled")
        except Exception as error:
            self._end(_trouble(error))

    def _free_dropped(self) -> None:
        while not self._ended.wait(_PING_SECONDS):
            while not self._dropped.empty():
                CachedRemoteRelation(self._dropped.get(), self._spark)  # which frees it as it is dropped

    def _end(self, why: str) -> None:
        if not self._ended.is_set():
            self._why_ended = why
            self.close()

    def _error(self, trouble: str) -> EngineError:
        trouble = self._address.without_secrets(trouble)[:_LONGEST_MESSAGE]
        return EngineError(f"Spark at {self._address.server} {trouble}")


def _trouble(error: Exception) -> str:
    text = str(error)
    if "StatusCode.UNAVAILABLE" in text:
        return "cannot be reached"
    if "StatusCode.UNAUTHENTICATED" in text:
        return "refuses the token in ALLOCATOR_ENGINE, or wants one"
    if "INVALID_HANDLE.SESSION" in text:
        return "has been restarted, or has closed the session"
    return "failed: " + " ".join(text.partition("JVM stacktrace")[0].split())


def _ends_within(seconds: float, call: Callable[[], None]) -> bool:
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()
