"""The journal's segments of events, and of changes to experiments.

They follow Redis, so that what got a 503 is not in them.
"""

import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from allocator.store.disk.journal import FRAME_HEAD, HEADER, framed, open_segment, segment_bytes

CHANGES_SUFFIX = ".changes"

_RETRY_SECONDS = 1.0


class Place(NamedTuple):
    """Where in a journal some frames lie. A segment's first stretch begins at 0, before its header."""

    segment: str
    start: int
    end: int


class FollowingJournal:
    """Redis has the facts already, so a disk that takes no writes costs only their second copy."""

    def __init__(self, folder: Path, limit: int, suffix: str) -> None:
        self._suffix = suffix
        self._folder = folder
        self._limit = limit
        self._writer = secrets.token_hex(6)
        self._segments = 0
        self._file: int | None = None
        self._size = 0
        self._retry_at = 0.0

    def place_for(self, bodies: Sequence[bytes]) -> Place:
        """Where `write` would put them. While the disk takes none, it is a segment with no file."""
        if self._size >= segment_bytes(self._limit):
            self.seal()
        if not self._size or (self._file is None and time.monotonic() >= self._retry_at):
            self._open()
        end = self._size + sum(FRAME_HEAD.size + len(body) for body in bodies)
        return Place(self._name, self._size if self._size > len(HEADER) else 0, end)

    def write(self, bodies: Sequence[bytes]) -> None:
        data = b"".join(map(framed, bodies))
        self._size += len(data)
        if self._file is None:
            return
        with suppress(OSError):
            if os.write(self._file, data) == len(data):
                return
        self.seal()
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def seal(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = None, 0

    @property
    def _name(self) -> str:
        return f"{self._writer}-{self._segments:08d}"

    def _open(self) -> None:
        path = self._folder / f"{self._writer}-{self._segments + 1:08d}{self._suffix}"
        if time.monotonic() >= self._retry_at:
            try:
                # The journal's second half is left for answers, of which it holds the only copy.
                self._file = open_segment(path, self._limit // 2)
            except OSError:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        if self._file is not None or not self._size:
            self._segments, self._size = self._segments + 1, len(HEADER)
