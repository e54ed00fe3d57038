"""Why a pass failed, in an operator's words."""

import errno
import shutil
from pathlib import Path

from allocator.counting.engine import CacheError, DiskFull, OutOfMemory

_LOW_DISK_BYTES = 64 << 20


def reason_for(error: Exception, data_dir: Path) -> str:
    if isinstance(error, OutOfMemory | MemoryError):
        return "it is short of memory: raise ALLOCATOR_COUNTER_MEMORY"
    if _is_for_want_of_disk(error, data_dir):
        return "its disk is full: free some"
    return str(error).partition("\n")[0].rstrip(".") or f"it met a {type(error).__name__}"


def _is_for_want_of_disk(error: Exception, data_dir: Path) -> bool:
    if isinstance(error, CacheError):
        return shutil.disk_usage(data_dir).free < _LOW_DISK_BYTES
    if isinstance(error, OSError):
        return error.errno == errno.ENOSPC
    return isinstance(error, DiskFull)
