"""One `serve` to a data directory, even after the last one was killed and left its children behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from allocator.core.errors import Conflict
from allocator.runtime import private_redis
from allocator.store.disk.datadir import DataDir

_ORPHANS_SECONDS = 30


@contextmanager
def sole_use(data: DataDir) -> Iterator[int]:
    """Yields a locked file for every child to inherit, so that the next `serve` can tell if any live on."""
    own, inherited = (
        os.open(data.root / name, os.O_WRONLY | os.O_CREAT, 0o600) for name in ("serve.lock", "children.lock")
    )
    try:
        if not _locked(own):
            raise Conflict(
                f"Another `allocator serve` is using {data.root}: stop it, or choose another --data-dir."
            )
        deadline = time.monotonic() + _ORPHANS_SECONDS
        while not _locked(inherited):
            if time.monotonic() > deadline:
                raise Conflict(
                    f"Processes of an earlier `serve` still hold {data.root / 'children.lock'}: end them."
                )
            private_redis.shut_down(data)
            time.sleep(0.05)
        yield inherited
    finally:
        os.close(own)
        os.close(inherited)


def _locked(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
