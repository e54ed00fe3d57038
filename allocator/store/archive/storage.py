"""The folder or object store that an archive is in. Paths are relative to it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from allocator.store.disk.datadir import flush, write_whole


class Storage:
    """Every method blocks. Failures are `OSError`s."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._is_local = uri.startswith("file:")

    def get(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), self._files.open_input_stream(self._whole(path)) as file:
            return bytes(file.read())
        return None

    def put(self, path: str, contents: bytes) -> None:
        """Readers see the old contents or the new."""
        if self._is_local:
            self._make_folder_for(path)
            write_whole(Path(self._whole(path)), contents)
        else:
            with self.create(path) as file:
                file.write(contents)

    def open(self, path: str) -> pa.NativeFile:
        return self._files.open_input_file(self._whole(path))

    def create(self, path: str) -> pa.NativeFile:
        self._make_folder_for(path)
        return self._files.open_output_stream(self._whole(path))

    def flush(self, paths: list[str]) -> None:
        """Put files, and their names, beyond the reach of a power cut."""
        if self._is_local:
            files = [Path(self._whole(path)) for path in paths]
            flush([*files, *{file.parent for file in files}])

    def move(self, source: str, target: str) -> None:
        self._make_folder_for(target)
        try:
            self._files.move(self._whole(source), self._whole(target))
        except OSError:
            # Another process may have done it meanwhile.
            if not self.is_file(target):
                raise

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._whole(path))

    def uri(self, path: str) -> str:
        """Without the credentials and options of the archive's own, and not percent-encoded."""
        return f"{self._uri.partition(':')[0]}://{self._whole(path)}"

    def is_file(self, path: str) -> bool:
        return bool(self._files.get_file_info(self._whole(path)).is_file)

    def files_under(self, folder: str) -> dict[str, float]:
        """Each one's path, and when it was written, in Unix seconds."""
        found = self._files.get_file_info(pyarrow.fs.FileSelector(self._whole(folder), True, True))
        return {
            file.path.removeprefix(self._whole("")): (file.mtime_ns or 0) / 1e9
            for file in found
            if file.is_file
        }

    @cached_property
    def _place(self) -> tuple[pyarrow.fs.FileSystem, str]:
        try:
            files, root = pyarrow.fs.FileSystem.from_uri(self._uri)
        except pa.ArrowInvalid:
            # Its own message would repeat the URI, with any secret key in it.
            raise OSError("--archive is neither a folder nor the URI of an object store") from None
        return files, root.rstrip("/")

    @property
    def _files(self) -> pyarrow.fs.FileSystem:
        return self._place[0]

    def _whole(self, path: str) -> str:
        return f"{self._place[1]}/{path}"

    def _make_folder_for(self, path: str) -> None:
        # An object store has no folders, and making one can need the right to make buckets.
        if self._is_local:
            self._files.create_dir(self._whole(path).rpartition("/")[0])
