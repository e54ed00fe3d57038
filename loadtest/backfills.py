"""`python -m loadtest.backfills`: the back office's memory, and `pause`, while many post large bodies."""

import argparse
import gzip
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
import pyarrow.parquet as pq

from loadtest.rig import check, peak, resident_megabytes, timed
from loadtest.table import Row, figure, print_rows
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.harness.wire import Wire, post

_EVENTS = 160_000
_USERS = 10_000
_CHUNK_BYTES = 64 << 10


class Post(NamedTuple):
    path: str
    body: bytes
    items: int
    gzipped: bool = False
    chunked: bool = False

    def as_gzip(self) -> "Post":
        return self._replace(body=gzip.compress(self.body), gzipped=True)

    def as_chunks(self) -> "Post":
        return self._replace(chunked=True)

    def send(self, node: Serve) -> httpx.Response:
        starts = range(0, len(self.body), _CHUNK_BYTES)
        chunks = (self.body[start : start + _CHUNK_BYTES] for start in starts)
        return node.http.post(
            self.path,
            content=chunks if self.chunked else self.body,
            headers={"Content-Encoding": "gzip"} if self.gzipped else {},
            timeout=300,
        )


def _crowds() -> dict[str, list[Post]]:
    """What the senders of each run post, in rotation."""
    events = [
        {"user_id": f"u{n}", "event": "sale", "value": 9.9, "event_id": f"o{n}"} for n in range(_EVENTS)
    ]
    calls = [
        {"userId": f"u{n}", "event": "sale", "properties": {"revenue": 9.9}, "messageId": f"m{n}"}
        for n in range(_EVENTS)
    ]
    attributes = {f"trait_{n}": f"value {n}" for n in range(50)}
    asks = [{"experiment": "shop", "user_id": f"u{n}", "attributes": attributes} for n in range(_USERS)]
    lines = Post("/events", "\n".join(map(json.dumps, events)).encode(), _EVENTS)
    array = Post("/events", json.dumps(events).encode(), _EVENTS)
    segment = Post("/v1/batch", json.dumps({"batch": calls}).encode(), _EVENTS)
    batch = Post("/assign/batch", json.dumps(asks).encode(), _USERS)
    return {
        "gzip": [lines.as_gzip(), array.as_gzip()],
        "mixed": [array, lines.as_chunks(), segment, segment.as_gzip()],
        "assign": [batch, batch.as_gzip()],
    }


def _slowest_pause(node: Serve, sending: Sequence[Future[httpx.Response]]) -> float:
    slowest = 0.0
    while not all(sender.done() for sender in sending):
        slowest = max(slowest, timed(lambda: node.do("other", "pause")))
        node.do("other", "start")
        time.sleep(0.2)
    return slowest


def _check_archived(node: Serve, kind: str, expected: int) -> None:
    def archived() -> bool:
        time.sleep(0.4)
        found = node.status()
        return found["stream_bytes"] == 0 and not found["journal_backlog_bytes"]

    eventually(archived, 300)
    # Else files could be compacted while they are counted.
    node.stop()
    files = (node.data_dir / "archive" / kind).rglob("*.parquet")
    rows = sum(pq.read_metadata(file).num_rows for file in files)
    check(rows == expected, f"{rows:,} {kind} are in the archive, and {expected:,} were acknowledged")


def _run(name: str, posts: Sequence[Post], workers: int) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Serve(Path(folder), workers=workers, archive_every="1s") as node,
    ):
        node.create("shop", metrics=[{"key": "sale"}])
        node.create("other")
        began = time.perf_counter()
        with (
            Wire(node) as stalled,
            peak(lambda: resident_megabytes(node, "backoffice"), every=0.05) as megabytes,
            ThreadPoolExecutor(len(posts)) as pool,
        ):
            stalled.send(post(posts[0].path, b" " * (15 << 20))[:-1])
            sending = [pool.submit(one.send, node) for one in posts]
            slowest = _slowest_pause(node, sending)
        seconds = time.perf_counter() - began
        taken = [one for one, sent in zip(posts, sending, strict=True) if sent.result().status_code == 200]
        items = sum(one.items for one in taken)
        _check_archived(node, "assignments" if name == "assign" else "events", items)
    yield Row.at_most(f"{name}: the back office's peak memory", megabytes(), 1_000, " MB")
    yield Row.at_most(f"{name}: the slowest `pause`", slowest, 1, " s")
    yield Row.at_least(f"{name}: senders that got 200", len(taken), len(posts), "")
    yield Row(f"{name}: acknowledged, and all in the archive", f"{items:,} in {figure(seconds, ' s')}")


def main() -> None:
    crowds = _crowds()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=crowds)
    parser.add_argument("--senders", type=int, default=32, help="besides one that stalls")
    parser.add_argument("--workers", type=int, default=2, help="every four have a back office")
    options = parser.parse_args()
    rows: list[Row] = []
    for name in [options.only] if options.only else crowds:
        posts = list(itertools.islice(itertools.cycle(crowds[name]), options.senders))
        rows += _run(name, posts, options.workers)
    sys.exit(print_rows(rows))


if __name__ == "__main__":
    main()
