"""DuckDB's exceptions as an engine's."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from allocator.counting.engine import CacheError, DamagedCache, DiskFull, OutOfMemory


@contextmanager
def as_engine_errors() -> Iterator[None]:
    """Its classes tell neither damage nor a full disk."""
    try:
        yield
    except duckdb.Error as error:
        summary = str(error).partition("\n")[0]
        if isinstance(error, duckdb.OutOfMemoryException):
            raise OutOfMemory(summary) from error
        if os.strerror(errno.ENOSPC) in str(error):
            raise DiskFull(summary) from error
        if "Corrupt database file" in str(error):
            raise DamagedCache(summary) from error
        raise CacheError(summary) from error
