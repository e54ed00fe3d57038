"""What a node has seen of its store beyond the experiments, so that it can tell when Redis has gone back."""

from contextlib import suppress
from pathlib import Path

import msgspec

from allocator.store.disk.datadir import write_whole


class Landmarks(msgspec.Struct):
    store: str
    pulse: int = 0  # the highest; 0 until this node has been one of the deployment's own
    deletions: dict[str, int] = {}  # the time of each, by generation


def read_landmarks(root: Path, store: str) -> Landmarks:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        found = msgspec.json.decode((root / "landmarks.json").read_bytes(), type=Landmarks)
        if found.store == store:
            return found
    return Landmarks(store)


def write_landmarks(root: Path, landmarks: Landmarks) -> None:
    write_whole(root / "landmarks.json", msgspec.json.encode(landmarks))
