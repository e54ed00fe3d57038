"""Reading the journal's segments, while they are written and after."""

import fcntl
import os
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from allocator.store.journal import FRAME_HEAD, HEADER, SUFFIX, Frame

_READ_BYTES = 1 << 20
_decode = msgspec.msgpack.Decoder(Frame).decode


class Segment(NamedTuple):
    path: Path
    size: int
    finished: bool  # its writer has moved on, or died

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def writer(self) -> str:
        return self.name.partition("-")[0]


class Stretch(NamedTuple):
    frames: list[Frame]
    end: int
    damaged: int  # records that were passed over


class UnknownFormat(OSError):
    pass


def list_segments(folder: Path) -> list[Segment]:
    segments = []
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        with path.open("rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                finished = True
            except BlockingIOError:
                finished = False
            segments.append(Segment(path, os.fstat(file.fileno()).st_size, finished))
    return segments


def read_stretch(segment: Segment, start: int) -> Stretch:
    """The whole frames that follow `start`, about a megabyte of them at most."""
    with segment.path.open("rb") as file:
        if start == 0:
            header = file.read(len(HEADER))
            if header != HEADER and header.startswith(HEADER[:-2]) and len(header) == len(HEADER):
                raise UnknownFormat(f"{segment.path.name} is in a newer format: upgrade allocator")
            start = len(header)
        file.seek(start)
        frames: list[Frame] = []
        at, damaged = start, 0
        while at < min(segment.size, start + _READ_BYTES):
            head = file.read(FRAME_HEAD.size)
            length, checksum = FRAME_HEAD.unpack(head.ljust(FRAME_HEAD.size, b"\xff"))
            end = at + FRAME_HEAD.size + length
            if not length or end > segment.size:
                # Still being written; or torn by a crash, and then it was never answered.
                return (
                    Stretch(frames, segment.size, damaged + 1)
                    if segment.finished
                    else Stretch(frames, at, damaged)
                )
            body = file.read(length)
            if zlib.crc32(body) == checksum:
                frames.append(_decode(body))
            else:
                damaged += 1
            at = end
        return Stretch(frames, at, damaged)
