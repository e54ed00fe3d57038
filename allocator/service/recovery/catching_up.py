"""Catching Redis up with the archive, whether it has gone back in time, been emptied, or been restored.

The nodes' journals then add what the archive lacks, the ledger is refilled, and the log is counted again.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from typing import Any

import pyarrow as pa

from allocator.core.errors import Conflict
from allocator.service import clock
from allocator.service.node import Node, alongside
from allocator.service.recovery.recollection import Recollection
from allocator.service.recovery.reinstate import Occasion, reinstate
from allocator.service.recovery.shards import invalidate_ledger
from allocator.store.archive.files import Archive, MissingFile
from allocator.store.archive.records import Owner, Records
from allocator.store.batches import DefinitionRow, EpochRow, Kind
from allocator.store.formats import FORMAT, in_format, store_name
from allocator.store.redis import heartbeat, identity, splice
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.store.redis.format_1 import OldStore
from allocator.store.redis.stream import Stream, Volume

_READ_AT_ONCE = 16
_log = logging.getLogger(__name__)


class FenceHeld(Conflict):
    code = "restoring"


@asynccontextmanager
async def fenced(
    node: Node, before: str | None, kind: str, store: str, data_format: int = FORMAT
) -> AsyncIterator[Client]:
    """A client that has Redis to itself, if that held the id `before`. The others come back under `store`,
    unless it fails: the work is then taken up again."""
    async with aclosing(node.new_client()) as client:
        client.store = identity.interim_id(kind, store)
        if not await identity.fence(client, before, in_format(client.store, data_format)):
            raise FenceHeld("Another process is rebuilding or restoring Redis: wait for that.")
        async with alongside(clock.repeat("Holding the fence", lambda: identity.keep_fence(client), 1)):
            yield client
        is_upgraded = not (await Stream(client).state()).old_keys
        await identity.lift_fence(client, in_format(store, FORMAT if is_upgraded else 1))


async def catch_up(node: Node, client: Client, owner: Owner | None, occasion: Occasion) -> int:
    """With a fenced client. Returns how many definitions were put back."""
    uri, limit, stream = node.settings.archive_uri, node.settings.stream_limit, Stream(client)
    await splice.finish(client, limit)  # of an attempt that was cut short
    log = await stream.state()
    if not log.is_listed:
        await OldStore(client).list_volumes()
    volumes = await asyncio.to_thread(described_volumes, uri, log.id, log.archived, store_name(client.store))

    adopted = [volume for volume in volumes if volume.last > log.archived]
    recollection = await asyncio.to_thread(recall, Archive(uri), adopted)
    recollection.add_snapshot(node.snapshot.experiments(), node.snapshot.last_seen.deletions)
    put_back = await reinstate(client, recollection, occasion)
    await Catalog(client).raise_revision(node.snapshot.reached)

    await splice.begin(client, volumes)
    await splice.finish(client, limit)
    await invalidate_ledger(client)
    await heartbeat.restart(client, max(owner.heartbeat if owner else 0, node.snapshot.last_seen.heartbeat))
    await heartbeat.set_read_only(client, owner is not None)
    return put_back


def described_volumes(uri: str, log: str, archived: int, store: str) -> list[Volume]:
    """The archive's, for a Redis that lists them up to the batch `archived`. It refuses a gap, and blocks."""
    volumes = Records(uri).volumes(log, archived)
    begins = volumes[0].first if volumes else math.inf
    if begins > archived + 1 and Records(uri).has_owned(log):
        # The oldest may have been deleted, if their files have been too.
        first = Archive(uri).first_batch(store)
        if archived and volumes:
            raise OSError(f"volumes/ has no file for the batches {archived + 1} to {begins - 1}")
        if not archived and first is not None and first < begins:
            raise OSError(f"volumes/ has no file for the batches from {first}")
    return volumes


def recall(archive: Archive, volumes: Sequence[Volume]) -> Recollection:
    """What some volumes say of the experiments. It blocks."""

    def read(file: tuple[Volume, Kind]) -> list[dict[str, Any]]:
        try:
            return [row for table in archive.read(*file) for row in _rows(table)]
        except MissingFile as error:
            # It may be older than every experiment. If not, the nodes' snapshots still have them.
            _log.warning("The archive's %s.", error)
            return []

    recollection = Recollection()
    files = [
        (volume, kind) for volume in volumes for kind in volume.kinds if kind in ("definitions", "epochs")
    ]
    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
        for (_, kind), rows in zip(files, threads.map(read, files), strict=True):
            if kind == "epochs":
                recollection.add_epochs(EpochRow(**row) for row in rows)
            else:
                recollection.add_definitions(DefinitionRow(**row) for row in rows)
    return recollection


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    times = table["timestamp"].cast(pa.int64())
    rows: list[dict[str, Any]] = (
        table.drop_columns(["batch", "timestamp"]).append_column("timestamp", times).to_pylist()
    )
    return rows
