"""The journal: every answer is in a local file before it is sent, and stays there until Redis has it.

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

HEADER = b"allocator journal 1\n"
FRAME_HEAD = struct.Struct("<II")
SUFFIX = ".journal"

_SEGMENT_BYTES = 16 << 20
_HELD_BYTES = 32 << 20
_RETRY_SECONDS = 0.25
_log = logging.getLogger(__name__)


class Frame(msgspec.Struct, array_like=True, gc=False):
    """The answers of one turn of the event loop."""

    time: int
    serial: int  # the first answer's; the rest count up
    records: Sequence[bytes]  # each an `Entry`
    users: Sequence[bytes]
    tickets: dict[int, str]  # by position, the assignment ids of per-request draws


def journal_bytes(folder: Path) -> int:
    total = 0
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total


class Journal:
    """When the disk or the journal's limit is reached, frames wait in memory; past that they are counted."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.writer = secrets.token_hex(6)
        self.held = 0  # answers
        self.lost = 0
        self._folder = folder
        self._limit = limit
        self._segment_bytes = min(_SEGMENT_BYTES, limit // 16)
        self._segments = 0
        self._file: int | None = None
        self._size = 0
        self._waiting: deque[tuple[bytes, int]] = deque()
        self._waiting_bytes = 0
        self._retry_at = 0.0
        self._encode = msgspec.msgpack.Encoder().encode

    def append(self, frame: Frame) -> None:
        body = self._encode(frame)
        data = FRAME_HEAD.pack(len(body), zlib.crc32(body)) + body
        if self._waiting:
            self.retry()
        if self._waiting or not self._write(data):
            self._hold(data, len(frame.users))

    def retry(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        while self._waiting and self._write(self._waiting[0][0]):
            data, answers = self._waiting.popleft()
            self._waiting_bytes -= len(data)
            self.held -= answers

    def close(self) -> None:
        self._retry_at = 0.0
        self.retry()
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
            if self._file is None or self._size >= self._segment_bytes:
                self._file = self._open()
            if os.write(self._file, data) != len(data):
                os.ftruncate(self._file, self._size)
                raise OSError("the disk is full")
        except OSError as error:
            if not self._waiting:
                _log.error("The journal cannot be written (%s): holding answers in memory.", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            # Once drained, a finished segment can be deleted, which may be what frees the disk.
            self._seal()
            return False
        self._size += len(data)
        return True

    def _open(self) -> int:
        self._seal()
        self._folder.mkdir(exist_ok=True)
        if journal_bytes(self._folder) >= self._limit:
            raise OSError(f"it has reached its limit of {self._limit} bytes")
        self._segments += 1
        unnamed = self._folder / f"{self.writer}.new"
        file = os.open(unnamed, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.write(file, HEADER) != len(HEADER):
                raise OSError("the disk is full")
            unnamed.rename(self._folder / f"{self.writer}-{self._segments:08d}{SUFFIX}")
        except OSError:
            os.close(file)
            unnamed.unlink(missing_ok=True)
            raise
        self._size = len(HEADER)
        return file

    def _seal(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
