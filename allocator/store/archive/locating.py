"""Where the archive's published files are, for a program that reads them itself."""

from functools import cached_property

import pyarrow.fs

from allocator.store.batches import Kind
from allocator.store.redis.stream import Volume


class PublishedFiles:
    """Each kind's folder is listed once, when first asked about. Methods block, and fail with `OSError`."""

    def __init__(self, archive_uri: str) -> None:
        self._archive_uri = archive_uri
        self._listed: dict[Kind, set[str]] = {}

    def has(self, volume: Volume) -> bool:
        return all(self._path(volume, kind) in self._paths(kind) for kind in volume.kinds)

    def uri(self, volume: Volume, kind: Kind) -> str:
        """Without the credentials and options of the archive's own, and not percent-encoded."""
        return f"{self._archive_uri.partition(':')[0]}://{self._path(volume, kind)}"

    @cached_property
    def _place(self) -> tuple[pyarrow.fs.FileSystem, str]:
        try:
            files, root = pyarrow.fs.FileSystem.from_uri(self._archive_uri)
        except pyarrow.ArrowInvalid:
            # Its own message would repeat the URI, with any secret key in it.
            raise OSError("--archive is neither a folder nor the URI of an object store") from None
        return files, root.rstrip("/")

    def _path(self, volume: Volume, kind: Kind) -> str:
        return f"{self._place[1]}/{kind}/{volume.name}"

    def _paths(self, kind: Kind) -> set[str]:
        if kind not in self._listed:
            files, root = self._place
            everything = pyarrow.fs.FileSelector(f"{root}/{kind}", allow_not_found=True, recursive=True)
            self._listed[kind] = {found.path for found in files.get_file_info(everything)}
        return self._listed[kind]
