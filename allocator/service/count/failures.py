"""Why a pass failed, in an operator's words, and whether the cache can be trusted afterwards."""

import shutil
from pathlib import Path

from allocator.counting.engine import EngineError, OutOfMemory, is_full_disk

_LOW_DISK_BYTES = 64 << 20


def spoils_cache(error: Exception) -> bool:
    """It may be damaged, as one is that was begun on a full disk."""
    return isinstance(error, EngineError) and not isinstance(error, OutOfMemory) and not is_full_disk(error)


def reason_for(error: Exception, data_dir: Path) -> str:
    if isinstance(error, OutOfMemory | MemoryError):
        return "it is short of memory: raise ALLOCATOR_COUNTER_MEMORY"
    short_of_disk = isinstance(error, EngineError) and shutil.disk_usage(data_dir).free < _LOW_DISK_BYTES
    if short_of_disk or is_full_disk(error):
        return "its disk is full: free some"
    return str(error).partition("\n")[0].rstrip(".")
