"""The journal: every answer is in a local file before it is sent, and stays there until it is archived.

A process writes its own segments, and holds a lock on the one that is open, so that a reader can tell when
it is finished, even by `kill -9`. A segment is a header line, then frames: length, CRC-32, MessagePack.
"""

import fcntl
import logging
import os
import secrets
import struct
import time
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from allocator.store.disk.stand_ins import stand_in

HEADER = b"allocator journal 2\n"
FRAME_HEAD = struct.Struct("<II")
ANSWERS_SUFFIX, EVENTS_SUFFIX = ".journal", ".events"
SHARED_MEMORY = Path("/dev/shm")

_SEGMENT_BYTES = 16 << 20
_HELD_BYTES = 32 << 20
_RETRY_SECONDS = 0.25
_SPILL_BYTES = 48 << 20  # a container's shared memory is 64 MB by default
_SPILL_SECONDS = 5.0
_log = logging.getLogger(__name__)


class Frame(msgspec.Struct, array_like=True, gc=False):
    """The answers of one turn of the event loop."""

    time: int
    serial: int  # the first answer's; the rest count up
    records: Sequence[bytes]  # each an `Entry`
    users: Sequence[bytes]
    tickets: dict[int, str]  # by position, the assignment ids of per-request draws
    ids_name_generation: bool = False  # in format 1, assignment ids end with the digest
    attributes: Sequence[bytes] = ()  # each answer's dimensions as JSON, or b"". Empty if no answer has any


def framed(body: bytes) -> bytes:
    return FRAME_HEAD.pack(len(body), zlib.crc32(body)) + body


def journal_bytes(folder: Path) -> int:
    total = 0
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total


def spill_folder(folder: Path) -> Path | None:
    """Where segments go while the disk takes none: shared memory, if any, for it outlives a process."""
    with suppress(OSError):
        return stand_in(folder, SHARED_MEMORY)
    return None


class _AtLimit(OSError):
    pass


def open_segment(path: Path, limit: int) -> int:
    """It appears locked and with its header, unless the journal has reached `limit` bytes."""
    path.parent.mkdir(exist_ok=True)
    if journal_bytes(path.parent) >= limit:
        raise _AtLimit(f"it has reached its limit of {limit} bytes")
    unnamed = path.with_suffix(".new")
    file = os.open(unnamed, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        if os.write(file, HEADER) != len(HEADER):
            raise OSError("the disk is full")
        unnamed.rename(path)
    except OSError:
        os.close(file)
        unnamed.unlink(missing_ok=True)
        raise
    return file


def segment_bytes(limit: int) -> int:
    """Small beside the journal's limit, since only a finished segment can be deleted."""
    return min(_SEGMENT_BYTES, limit // 16)


class Journal:
    """What no segment can take waits in this process's memory; past that it is counted as lost."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.writer = secrets.token_hex(6)
        self.held = 0  # answers
        self.lost = 0
        self._folder = folder
        self._limit = limit
        self._segment_bytes = 0
        self._segments = 0
        self._file: int | None = None
        self._size = 0
        self._waiting: deque[tuple[bytes, int]] = deque()
        self._waiting_bytes = 0
        self._retry_at = 0.0
        self._spilling = False
        self._disk_again_at = 0.0
        self._encode = msgspec.msgpack.Encoder().encode

    def append(self, frame: Frame) -> None:
        data = framed(self._encode(frame))
        if self._waiting:
            self.retry()
        if self._waiting or not self._write(data):
            self._hold(data, len(frame.users))

    def retry(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        if self._spilling and time.monotonic() > self._disk_again_at:
            self._spilling = False
            self._seal()
        while self._waiting and self._write(self._waiting[0][0]):
            data, answers = self._waiting.popleft()
            self._waiting_bytes -= len(data)
            self.held -= answers

    def close(self) -> None:
        self._retry_at = 0.0
        self.retry()
        if self.lost or self.held:
            _log.error("This process could not log %d of its answers.", self.lost + self.held)
        self.lost, self.held = self.lost + self.held, 0
        self._waiting.clear()
        self._seal()

    def _hold(self, data: bytes, answers: int) -> None:
        if self._waiting_bytes + len(data) > min(_HELD_BYTES, self._limit):
            self.lost += answers
        else:
            self._waiting.append((data, answers))
            self._waiting_bytes += len(data)
            self.held += answers

    def _write(self, data: bytes) -> bool:
        try:
            if self._file is None or self._size >= self._segment_bytes or self._was_cleaned(self._file):
                self._file = self._open()
            if os.write(self._file, data) != len(data):
                os.ftruncate(self._file, self._size)
                raise OSError("the disk is full")
        except OSError as error:
            # Once drained, a finished segment can be deleted, which may be what frees the disk.
            self._seal()
            return self._write_elsewhere(data, error)
        self._size += len(data)
        return True

    def _was_cleaned(self, file: int) -> bool:
        """systemd empties a user's shared memory when that user logs out."""
        return self._spilling and os.fstat(file).st_nlink == 0

    def _write_elsewhere(self, data: bytes, error: OSError) -> bool:
        now = time.monotonic()
        if not self._spilling and not isinstance(error, _AtLimit) and (spill := spill_folder(self._folder)):
            if not self._waiting and now > self._disk_again_at + _SPILL_SECONDS:
                _log.error("The journal cannot be written (%s): using %s meanwhile.", error, spill)
            self._spilling, self._disk_again_at = True, now + _SPILL_SECONDS
            return self._write(data)
        if not self._waiting:
            _log.error("The journal cannot be written (%s): holding answers in memory.", error)
        self._spilling, self._retry_at = False, now + _RETRY_SECONDS
        return False

    def _open(self) -> int:
        self._seal()
        folder = stand_in(self._folder, SHARED_MEMORY) if self._spilling else self._folder
        limit = min(_SPILL_BYTES, self._limit) if self._spilling else self._limit
        self._segment_bytes = segment_bytes(limit // 4 if self._spilling else limit)
        file = open_segment(folder / f"{self.writer}-{self._segments + 1:08d}{ANSWERS_SUFFIX}", limit)
        self._segments += 1
        self._size = len(HEADER)
        return file

    def _seal(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
