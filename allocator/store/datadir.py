"""A node's data directory, and the small files in it that let it serve while Redis is down."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from allocator.core.experiment import Experiment

REDIS_SOCKET, BACKOFFICE_SOCKET = "redis.sock", "backoffice.sock"


class DataDir:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.journal = root / "journal"
        self.redis = root / "redis"
        self.run = root / "run"  # wiped at every start
        self.admin_token = root / "admin-token"
        self.url = self.run / "url"  # where `serve` listens, for the other commands
        self._snapshot = root / "snapshot"
        self._pauses = root / "pauses"

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.journal, self.run, self._snapshot, self._pauses):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not (self.root / "node-id").exists():
            write_whole(self.root / "node-id", secrets.token_hex(6).encode())

    def socket_path(self, name: str) -> str:
        """A Unix socket in `run`. A path may have about 100 bytes, so a deep one goes through a link."""
        folder = self.run.resolve()
        if len(os.fsencode(folder / name)) < 100:
            return str(folder / name)
        links = Path("/tmp") / f"allocator-{os.getuid()}"
        links.mkdir(mode=0o700, exist_ok=True)
        if links.lstat().st_uid != os.getuid():
            raise PermissionError(f"{links} belongs to another user")
        link = links / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        with suppress(FileExistsError):
            link.symlink_to(folder)
        return str(link / name)

    def private_redis_url(self) -> str:
        return f"unix://{quote(self.socket_path(REDIS_SOCKET))}"

    def node_id(self) -> str:
        return (self.root / "node-id").read_text()

    def store_id(self) -> str:
        """The store that this node belongs to, or '' before it has first reached Redis."""
        try:
            return (self.root / "store-id").read_text()
        except FileNotFoundError:
            return ""

    def belong_to(self, store: str) -> None:
        write_whole(self.root / "store-id", store.encode())

    def snapshot(self) -> Iterator[Experiment]:
        for path in sorted(self._snapshot.glob("*.json"), key=lambda path: path.stat().st_mtime):
            with suppress(FileNotFoundError):
                yield Experiment.model_validate_json(path.read_bytes())

    def keep(self, experiment: Experiment) -> None:
        write_whole(self._snapshot / f"{experiment.generation}.json", experiment.model_dump_json().encode())

    def drop(self, generation: str) -> None:
        (self._snapshot / f"{generation}.json").unlink(missing_ok=True)

    def pauses(self) -> frozenset[str]:
        """The generations that were paused here while Redis could not be told."""
        return frozenset(name for name in os.listdir(self._pauses) if "." not in name)

    def pause(self, generation: str, by: str, note: str) -> None:
        path = self._pauses / generation
        # The name alone is the pause, and an empty file still fits on a full disk.
        path.touch()
        with suppress(OSError):
            write_whole(path, msgspec.json.encode((by, note)))

    def pause_note(self, generation: str) -> tuple[str, str]:
        """Who paused it, and why."""
        return msgspec.json.decode(
            (self._pauses / generation).read_bytes() or b'["admin",""]', type=tuple[str, str]
        )

    def unpause(self, generation: str) -> None:
        (self._pauses / generation).unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """Readers, and whoever comes after a crash, see the old contents or the new."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
