"""Each process counts in plain numbers and copies them to a file of its own, for `/metrics` to add up."""

import fcntl
import os
import secrets
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

Series = tuple[str, ...]  # a name, then label values

_RESERVED_BYTES = 64 << 10


class Reading(msgspec.Struct, array_like=True):
    counters: dict[Series, float]
    gauges: dict[Series, float]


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
        with self._path.open("wb") as file:
            file.write(bytes(_RESERVED_BYTES))
        alive = os.open(self._path.with_suffix(".alive"), os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(alive, fcntl.LOCK_EX)
        return os.open(self._path, os.O_WRONLY), alive


def read_meters(folder: Path) -> Reading:
    """A dead process's counters still count, so that totals never fall; its gauges do not."""
    counters: Counter[Series] = Counter()
    gauges: Counter[Series] = Counter()
    for path in folder.glob("*.meter"):
        with path.open("rb") as file, suppress(msgspec.DecodeError):
            fcntl.flock(file, fcntl.LOCK_SH)
            reading = msgspec.msgpack.decode(file.read(int.from_bytes(file.read(4))), type=Reading)
            counters.update(reading.counters)
            if _alive(path):
                gauges.update(reading.gauges)
    return Reading(dict(counters), dict(gauges))


def _alive(path: Path) -> bool:
    with path.with_suffix(".alive").open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
