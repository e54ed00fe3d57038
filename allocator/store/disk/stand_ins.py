"""Other paths for what is in a data directory, where its own will not do.

Whatever is made outside it may be cleaned away at any time, so each call makes it again.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

OPEN_FILES, TEMPORARY = Path("/proc/self/fd"), Path("/tmp")
_SOCKET_PATH_BYTES = 100


def socket_path(root: Path, within: str) -> str:
    """A path short enough for a Unix socket. It may hold for this process alone."""
    root = root.resolve()
    if len(os.fsencode(root / within)) < _SOCKET_PATH_BYTES:
        return str(root / within)
    if OPEN_FILES.is_dir():
        return str(OPEN_FILES / str(_kept_open(root, root.stat().st_ino)) / within)
    link = stand_in(root, TEMPORARY)
    with suppress(FileExistsError):
        link.symlink_to(root)
    return str(link / within)


def database_folder(folder: Path) -> Path:
    """DuckDB follows links, and then takes a `?` to end the path."""
    folder = folder.resolve()
    if "?" not in str(folder):
        return folder
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if caches.is_absolute() and "?" not in str(caches.resolve()):
        with suppress(OSError):
            caches.mkdir(mode=0o700, exist_ok=True)
            return stand_in(folder, caches)
    return stand_in(folder, TEMPORARY)


def stand_in(path: Path, public: Path) -> Path:
    """A name for `path`, in a folder under `public` that no other user can write to."""
    folder = public / f"allocator-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]


@cache
def _kept_open(folder: Path, _inode: int) -> int:
    """The inode tells a folder from one that was made again under its name."""
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
