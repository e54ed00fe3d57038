"""A node's data directory, and the small files in it that let it serve while Redis is down."""

import logging
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

import msgspec

from allocator.store.disk import stand_ins
from allocator.store.formats import newer_format, upgraded_id

if TYPE_CHECKING:
    from allocator.core.experiment import Experiment

REDIS_SOCKET, BACKOFFICE_SOCKET = "redis.sock", "backoffice.sock"
_log = logging.getLogger(__name__)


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
        """A Unix socket in `run`, as this process can reach it."""
        return stand_ins.socket_path(self.root, f"{self.run.name}/{name}")

    @property
    def cache(self) -> Path:
        """The counter's database, which the log can fill again."""
        return stand_ins.database_folder(self.root / "cache")

    def private_redis_url(self) -> str:
        return f"unix://{quote(self.socket_path(REDIS_SOCKET))}"

    def node_id(self) -> str:
        return (self.root / "node-id").read_text()

    def store_id(self) -> str:
        """The store that this node belongs to, or '' before it has first reached Redis."""
        try:
            return upgraded_id((self.root / "store-id").read_text())
        except FileNotFoundError:
            return ""

    def belong_to(self, store: str) -> None:
        write_whole(self.root / "store-id", store.encode())

    def revision(self, store: str) -> int:
        """The catalog's revision that the snapshot has reached, if it is of that store."""
        with suppress(FileNotFoundError):
            of, _, revision = (self.root / "revision").read_text().partition(" ")
            if upgraded_id(of) == store:
                return int(revision)
        return 0

    def reach(self, store: str, revision: int) -> None:
        write_whole(self.root / "revision", f"{store} {revision}".encode())

    def snapshot(self) -> Iterator["Experiment"]:
        """Oldest first, so that of two with one key the later comes last."""
        # Commands that only look for the node's address would spend most of their time on these imports.
        from allocator.core.stored import read_stored

        found = []
        for path in self._snapshot.glob("*.json"):
            try:
                document = path.read_bytes()
            except FileNotFoundError:
                continue
            if experiment := read_stored(document, None):
                found.append(experiment)
            elif document.startswith(b'{"format":') and not document.startswith(b'{"format":1,'):
                raise newer_format(path)
            else:
                _log.error("%s is damaged: its experiment is unknown here until Redis answers.", path)
        return iter(sorted(found, key=lambda experiment: experiment.created_at))

    def keep(self, experiment: "Experiment") -> None:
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
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers, and whoever comes after a crash, see the old contents or the new."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def flush(paths: Iterable[Path]) -> None:
    """Put files or folders, whoever is writing them, beyond the reach of a power cut."""
    for path in paths:
        with suppress(FileNotFoundError):
            file = os.open(path, os.O_RDONLY)
            try:
                os.fsync(file)
            finally:
                os.close(file)
