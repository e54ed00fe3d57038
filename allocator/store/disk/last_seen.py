"""What a node has seen of its store beyond the experiments, so that it can tell when Redis has gone back."""

from contextlib import suppress
from pathlib import Path

import msgspec

from allocator.store.disk.datadir import write_whole


class LastSeen(msgspec.Struct):
    store: str
    heartbeat: int = 0  # the highest; 0 until this node has been one of the deployment's own
    deletions: dict[str, int] = {}  # the time of each, by generation


def read_last_seen(root: Path, store: str) -> LastSeen:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        found = msgspec.json.decode((root / "last-seen.json").read_bytes(), type=LastSeen)
        if found.store == store:
            return found
    return LastSeen(store)


def write_last_seen(root: Path, last_seen: LastSeen) -> None:
    write_whole(root / "last-seen.json", msgspec.json.encode(last_seen))
