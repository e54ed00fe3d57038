"""Reading the journal's segments, while they are written and after."""

import fcntl
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from allocator.store.disk.following import CHANGES_SUFFIX
from allocator.store.disk.journal import ANSWERS_SUFFIX, EVENTS_SUFFIX, FRAME_HEAD, HEADER, spill_folder
from allocator.store.formats import newer_format

_READ_BYTES = 192 << 10
_READ_FRAMES = 900  # each may be a batch of its own, and a command takes only so many words
# How every frame's body begins: an array, then a 64-bit time.
_BODY = re.compile(rb"[\x90-\x9f]\xcf\x00\x00")
_KNOWN_HEADERS = (b"allocator journal 1\n", HEADER)


class Segment(NamedTuple):
    path: Path
    size: int
    finished: bool  # its writer has moved on, or died

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def holds_events(self) -> bool:
        return self.path.suffix == EVENTS_SUFFIX

    @property
    def holds_changes(self) -> bool:
        return self.path.suffix == CHANGES_SUFFIX

    @property
    def follows_redis(self) -> bool:
        """Its writer gave Redis the facts first, so Redis lacks them only if it has lost writes."""
        return self.holds_events or self.holds_changes

    @property
    def writer(self) -> str:
        return self.name.partition("-")[0]


class Stretch(NamedTuple):
    frames: list[bytes]
    end: int
    damaged: int  # records that were passed over


def list_segments(folder: Path) -> list[Segment]:
    segments = []
    everything = (path for place in (folder, spill_folder(folder)) if place for path in place.glob("*"))
    paths = (path for path in everything if path.suffix in (ANSWERS_SUFFIX, EVENTS_SUFFIX, CHANGES_SUFFIX))
    for path in sorted(paths, key=lambda path: path.name):
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                finished = True
            except BlockingIOError:
                finished = False
            segments.append(Segment(path, os.fstat(file.fileno()).st_size, finished))
    return segments


def read_stretch(segment: Segment, start: int) -> Stretch:
    """The whole frames that follow `start`, as many as take about a millisecond to read."""
    with segment.path.open("rb") as file:
        start = start or _after_header(file)
        file.seek(start)
        frames: list[bytes] = []
        at, damaged = start, 0
        while at < min(segment.size, start + _READ_BYTES) and len(frames) < _READ_FRAMES:
            if body := _whole_body(file, segment.size - at):
                frames.append(body)
                at += FRAME_HEAD.size + len(body)
            elif following := _next_frame(file, at, segment.size):
                at, damaged = file.seek(following), damaged + 1
            elif segment.finished:
                # Torn by a crash, and so never answered.
                return Stretch(frames, segment.size, damaged + 1)
            else:
                break  # still being written
        return Stretch(frames, at, damaged)


def check_formats(folder: Path) -> None:
    for segment in list_segments(folder):
        with segment.path.open("rb") as file:
            _after_header(file)


def _after_header(file: BinaryIO) -> int:
    header = file.read(len(HEADER))
    if header not in _KNOWN_HEADERS and re.fullmatch(rb"allocator journal \d[\d\n]", header):
        raise newer_format(file.name)
    return len(header)


def _whole_body(file: BinaryIO, room: int) -> bytes | None:
    length, checksum = FRAME_HEAD.unpack(file.read(FRAME_HEAD.size).ljust(FRAME_HEAD.size, b"\xff"))
    if FRAME_HEAD.size + length > room:
        return None
    body = file.read(length)
    return body if zlib.crc32(body) == checksum else None


def _next_frame(file: BinaryIO, damaged: int, size: int) -> int | None:
    """A power cut can leave a hole, and what follows it is still good."""
    file.seek(damaged)
    for match in _BODY.finditer(file.read(size - damaged), FRAME_HEAD.size + 1):
        at = file.seek(damaged + match.start() - FRAME_HEAD.size)
        if _whole_body(file, size - at):
            return at
    return None
