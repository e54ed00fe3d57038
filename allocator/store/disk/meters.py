"""Each process counts in plain numbers and copies them to a file of its own, for `/metrics` to add up."""

import fcntl
import os
import secrets
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

Series = tuple[str, ...]  # a name, then label values

_RESERVED_BYTES = 64 << 10


class Reading(msgspec.Struct, array_like=True):
    counters: dict[Series, float]
    gauges: dict[Series, float]


class _Gauges(msgspec.Struct, array_like=True):
    counters: msgspec.Raw
    gauges: dict[Series, float]


_Shape = TypeVar("_Shape", Reading, _Gauges)


class Meter:
    def __init__(self, folder: Path) -> None:
        self.counters: dict[Series, float] = {}
        self.gauges: dict[Series, float] = {}
        self._path = folder / f"{secrets.token_hex(6)}.meter"
        self._files: tuple[int, int] | None = None
        self._published = b""

    def count(self, *series: str, by: float = 1) -> None:
        self.counters[series] = self.counters.get(series, 0) + by

    def publish(self) -> None:
        data = msgspec.msgpack.encode(Reading(self.counters, self.gauges))
        if data == self._published:
            return
        # Overwritten in place, in space that is already its own, so a full disk can still be reported.
        with suppress(OSError):
            self._files = self._files or self._open()
            file = self._files[0]
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                os.pwrite(file, len(data).to_bytes(4) + data, 0)
                self._published = data
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)

    def _open(self) -> tuple[int, int]:
        self._path.touch()
        self._path.with_suffix(".alive").touch()
        file, alive = (os.open(path, os.O_WRONLY) for path in (self._path, self._path.with_suffix(".alive")))
        fcntl.flock(alive, fcntl.LOCK_EX)
        # On a disk that is already full, whatever room it can get will do.
        with suppress(OSError):
            os.write(file, bytes(_RESERVED_BYTES))
        return file, alive


def read_meters(folder: Path) -> Reading:
    """A dead process's counters still count, so that totals never fall; its gauges do not."""
    counters: Counter[Series] = Counter()
    for path in folder.glob("*.meter"):
        if reading := _read(path, Reading):
            counters.update(reading.counters)
    return Reading(dict(counters), read_gauges(folder))


def read_gauges(folder: Path) -> dict[Series, float]:
    gauges: Counter[Series] = Counter()
    for path in folder.glob("*.alive"):
        if _alive(path) and (reading := _read(path.with_suffix(".meter"), _Gauges)):
            gauges.update(reading.gauges)
    return dict(gauges)


def _read(path: Path, shape: type[_Shape]) -> _Shape | None:
    with path.open("rb") as file, suppress(msgspec.DecodeError):
        fcntl.flock(file, fcntl.LOCK_SH)
        return msgspec.msgpack.decode(file.read(int.from_bytes(file.read(4))), type=shape)
    return None


def _alive(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
