"""The archive's small JSON files, which are all that an emptied Redis needs to find the log again."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import msgspec

from allocator.store.archive.storage import Storage
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Volume

_READ_AT_ONCE = 16


class Marker(msgspec.Struct):
    format: int
    id: str


class Owner(msgspec.Struct):
    """The Redis that last wrote to the archive. Its nodes write this again every few seconds."""

    store: str
    log: str
    heartbeat: int
    written_at: int
    nodes: list[str]  # that were alive
    writer: str  # the one of them that wrote it
    machine: str  # a digest of that node's host, data directory and Redis: its copy has the same node id
    is_private: bool


class _Manifest(NamedTuple):
    first: int  # batch
    last: int
    path: str


class Records:
    """Every method blocks. Failures are `OSError`s."""

    def __init__(self, uri: str) -> None:
        self._storage = Storage(uri)

    def id(self) -> str | None:
        with suppress(msgspec.DecodeError):
            marker = msgspec.json.decode(self._storage.get("archive.json") or b"", type=Marker)
            if marker.format > FORMAT:
                raise OSError("it is in a newer format: upgrade allocator")
            return marker.id
        return None

    def mark(self, archive_id: str) -> None:
        self._storage.put("archive.json", msgspec.json.encode(Marker(FORMAT, archive_id)))

    def owner(self) -> Owner | None:
        found = self._storage.get("owner.json")
        try:
            return None if found is None else msgspec.json.decode(found, type=Owner)
        except msgspec.DecodeError:
            raise OSError("owner.json is damaged: delete it while Redis holds the data") from None

    def has_owned(self, log: str) -> bool:
        """Whether the files are of this log, and not of one before a reset."""
        owner = self.owner()
        return owner is not None and owner.log == log

    def note_owner(self, owner: Owner) -> None:
        self._storage.put("owner.json", msgspec.json.encode(owner))

    def describe(self, log: str, volume: Volume) -> None:
        """From now on the volume is part of the log, whatever Redis says."""
        self._storage.put(path := _path(log, volume), msgspec.json.encode(volume))
        self._storage.flush([path])

    def forget(self, log: str, volume: Volume) -> None:
        self._storage.delete(_path(log, volume))

    def goes_beyond(self, log: str, listed: int, written: Iterable[Volume]) -> bool:
        """Whether it has batches after the `listed` one, in any volume but these."""
        expected = {_path(log, volume) for volume in written}
        return any(
            one.last > listed and one.path not in expected for one in _chain(self._manifests(log), listed)
        )

    def describe_only(self, log: str, volumes: Iterable[Volume]) -> None:
        wanted, found = {_path(log, one): one for one in volumes}, {one.path for one in self._manifests(log)}
        for path in wanted.keys() - found:
            self.describe(log, wanted[path])
        for path in found - wanted.keys():
            self._storage.delete(path)

    def volumes(self, log: str, known: int = 0) -> list[Volume]:
        """In order, and each batch once: a compacted volume comes before those that it stands for. A gap is
        refused, unless the caller knows the log beyond it, up to the batch `known`."""
        while True:
            paths = [one.path for one in _chain(self._manifests(log), known)]
            with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
                volumes = list(filter(None, threads.map(self._volume, paths)))
            if len(volumes) == len(paths):  # or some were compacted meanwhile
                return volumes

    def note_absent(self, node: str) -> None:
        """For a node that is answering, and cannot tell Redis so."""
        self._storage.put(f"absent/{node}", b"{}")

    def absent(self) -> dict[str, float]:
        """When each such node last said so."""
        found = self._storage.files_under("absent")
        return {path.removeprefix("absent/"): at for path, at in found.items() if "." not in path}

    def forget_absent(self, node: str) -> None:
        self._storage.delete(f"absent/{node}")

    def _manifests(self, log: str) -> list[_Manifest]:
        found = []
        for path in self._storage.files_under(f"volumes/{log}"):
            first, _, rest = path.rpartition("/")[2].partition("-")
            last = rest.partition("-")[0]
            if path.endswith(".json") and first.isdigit() and last.isdigit():
                found.append(_Manifest(int(first), int(last), path))
        return found

    def _volume(self, path: str) -> Volume | None:
        found = self._storage.get(path)
        try:
            return None if found is None else msgspec.json.decode(found, type=Volume)
        except msgspec.DecodeError:
            raise OSError(f"{path} is damaged") from None


def _path(log: str, volume: Volume) -> str:
    unique = volume.name.removesuffix(".parquet").rpartition("-")[2]
    return f"volumes/{log}/{volume.first:012d}-{volume.last:012d}-{unique}.json"


def _chain(manifests: list[_Manifest], known: int) -> list[_Manifest]:
    chain: list[_Manifest] = []
    for one in sorted(manifests, key=lambda one: (one.first, -one.last)):
        end = chain[-1].last if chain else 0
        if chain and one.first > end + 1:
            if one.first > known + 1:
                raise OSError(f"volumes/ has no file for the batches {end + 1} to {one.first - 1}")
            chain = []
        if one.first > end:
            chain.append(one)
    return chain
