"""The archive's files that the counter has had to do without. Only the phases that need one go uncounted."""

import time
from pathlib import Path

import msgspec

from allocator.store.archive.files import Archive, MissingFile
from allocator.store.disk.datadir import write_whole
from allocator.store.redis.sums import Gap

_LOOK_SECONDS = 5.0


class Gaps:
    """They are kept in the cache's folder, and go when that does. Every method blocks."""

    def __init__(self, folder: Path, archive: Archive) -> None:
        self._path, self._archive = folder / "gaps.json", archive
        self._look_at = 0.0

    def all(self) -> list[Gap]:
        return msgspec.json.decode(self._path.read_bytes(), type=list[Gap]) if self._path.exists() else []

    def add(self, gap: Gap) -> None:
        """Before the cache keeps anything that was loaded without it."""
        if gap not in (known := self.all()):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            write_whole(self._path, msgspec.json.encode([*known, gap]))

    def is_any_filled(self) -> bool:
        """It looks only every few seconds."""
        if time.monotonic() < self._look_at:
            return False
        self._look_at = time.monotonic() + _LOOK_SECONDS
        return any(map(self._is_filled, self.all()))

    def _is_filled(self, gap: Gap) -> bool:
        try:
            for _ in self._archive.read(gap.volume, gap.kind):
                pass
        except MissingFile:
            return False
        return True
