"""Where the archive's published files are, for a program that reads them itself."""

from allocator.store.archive.files import published_path
from allocator.store.archive.storage import Storage
from allocator.store.batches import Kind
from allocator.store.redis.stream import Volume


class PublishedFiles:
    """Each kind's folder is listed once, when first asked about. Methods block, and fail with `OSError`."""

    def __init__(self, archive_uri: str) -> None:
        self._storage = Storage(archive_uri)
        self._listed: dict[Kind, set[str]] = {}

    def has(self, volume: Volume) -> bool:
        return all(published_path(volume.name, kind) in self._paths(kind) for kind in volume.kinds)

    def uri(self, volume: Volume, kind: Kind) -> str:
        return self._storage.uri(published_path(volume.name, kind))

    def _paths(self, kind: Kind) -> set[str]:
        if kind not in self._listed:
            self._listed[kind] = set(self._storage.files_under(kind))
        return self._listed[kind]
