"""Where a body stays from its first byte until it is parsed: in memory while there is room, else on disk.

So a body is always taken as fast as it is sent, and no sender has to wait for a slow one.
"""

import io
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from allocator.core import limits
from allocator.core.errors import Unavailable

# No more than a connection's own buffer, so a call such as `pause` is never refused for want of room.
_ALWAYS_TAKEN_BYTES = 64 << 10
_LEFT_FOR_THE_JOURNAL = 256 << 20


@dataclass
class Room:
    """How many bytes all the spools of one process hold."""

    folder: Path
    in_memory: int = 0
    in_all: int = 0


class Spool:
    def __init__(self, room: Room) -> None:
        self.size = 0
        self._room = room
        self._file: IO[bytes] = io.BytesIO()
        self._in_memory = 0

    def write(self, chunk: bytes) -> None:
        room = self._room
        self.size += len(chunk)
        room.in_all += len(chunk)
        is_small = self.size <= _ALWAYS_TAKEN_BYTES
        if room.in_all > limits.BODIES_BYTES and not is_small:
            raise Unavailable(f"Over {limits.BODIES_BYTES} bytes of bodies are waiting: retry.", "busy")
        has_memory = is_small or room.in_memory + len(chunk) <= limits.BODIES_MEMORY
        if has_memory and isinstance(self._file, io.BytesIO):
            self._file.write(chunk)
            self._in_memory += len(chunk)
            room.in_memory += len(chunk)
            return
        try:
            self._write_to_disk(chunk)
        except OSError:
            raise _no_disk() from None

    def rewound(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file

    def close(self) -> None:
        self._room.in_all -= self.size
        self._room.in_memory -= self._in_memory
        self._file.close()

    def _write_to_disk(self, chunk: bytes) -> None:
        if shutil.disk_usage(self._room.folder).free < _LEFT_FOR_THE_JOURNAL:
            raise _no_disk()
        if isinstance(self._file, io.BytesIO):
            chunk = self._file.getvalue() + chunk
            self._file = tempfile.TemporaryFile(dir=self._room.folder, buffering=0)  # noqa: SIM115
            self._room.in_memory -= self._in_memory
            self._in_memory = 0
        if self._file.write(chunk) != len(chunk):
            raise _no_disk()


def _no_disk() -> Unavailable:
    return Unavailable(
        f"Over {limits.BODIES_MEMORY} bytes of bodies are waiting, and the disk has no room: retry.", "busy"
    )
