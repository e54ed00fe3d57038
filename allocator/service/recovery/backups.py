"""Taking a backup of a running store, and restoring one."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from allocator.core import lifecycle
from allocator.core.errors import Conflict, Invalid, NotFound
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.service.recovery.reinstate import Occasion, reinstate
from allocator.service.recovery.reset import holds_experiments, reopen
from allocator.service.results.freshness import wait_for_answers
from allocator.service.upgrade import upgrader
from allocator.store.archive.files import Archive, MissingFile
from allocator.store.disk.backup_file import Archived, Batch, Key, Record, Summary, records, writing
from allocator.store.formats import upgraded_id, upgrading
from allocator.store.redis import dump, identity, keys
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.store.redis.stream import Stream, Volume

_CATCH_UP_SECONDS = 5.0
_STEP_SECONDS = 1.0
_RESTORE = Occasion("restore", "operator")


class Restored(NamedTuple):
    backup: Summary
    kept: int  # definitions that the node had newer than the backup's


async def back_up(client: Client, path: Path, own_archive: Archive) -> Summary:
    """`own_archive` is the one in the data directory. If it holds the log, it goes into the backup too."""
    store = await identity.held(client)
    if not store or identity.is_interim(store):
        raise NotFound("Redis holds no data to back up.")
    client.store = store
    stream, stamped = Stream(client), await identity.stamped(client) or store
    if not (await stream.state()).is_open:
        raise upgrading()
    await wait_for_answers(client, _CATCH_UP_SECONDS)
    with writing(path) as write:
        async with dump.held_still(client):
            async for record in dump.read_still(client):
                write(record)
            volumes, archive = await stream.volumes(), await stream.archive_id()
            taken_at, generations = clock.now(), await _copy_log(client, write)
        with_archive = archive is not None and own_archive.id() == archive
        for volume in volumes if with_archive else ():
            _copy_volume(own_archive, volume, write)
        write(summary := Summary(stamped, taken_at, generations, archive, with_archive))
    return summary


def _copy_volume(archive: Archive, volume: Volume, write: Callable[[Record], None]) -> None:
    for kind in volume.kinds:
        with suppress(MissingFile):
            write(Archived(volume, archive.contents(volume, kind), kind))


async def _copy_log(client: Client, write: Callable[[Record], None]) -> list[str]:
    generations = []
    async for record in dump.read_log(client):
        write(record)
        if isinstance(record, Key) and record.name == keys.shared("experiments").encode():
            generations = [Experiment.model_validate_json(one).generation for one in record.contents[1::2]]
    for generation in generations:
        for key in await dump.read_pasts(client, generation):
            write(key)
    return generations


async def restore(node: Node, path: Path, force: bool) -> Restored:
    """Counts go back to the backup's instant. Definitions never do: a pause must stand, and a variant that a
    user has been given must go on existing."""
    backup, client, archive = _checked(path), node.client, Archive(node.settings.archive_uri)
    mine, experiments = node.data.store_id(), node.snapshot.experiments()
    held = await identity.held(client)
    if not force and held and not identity.is_interim(held) and await holds_experiments(client, held):
        raise Conflict(
            "Redis holds experiments: give --force to replace all their counts with the backup's.",
            "not_empty",
        )
    if backup.archive and archive.id() != backup.archive:
        if not backup.with_archive:
            raise Conflict(
                "The backup's log goes on in an archive that is not this node's: give it with --archive.",
                "wrong_archive",
            )
        archive.mark(backup.archive)

    client.store = f"{identity.RESTORING}-{secrets.token_hex(4)}"
    # Redis's copy of the id says what format the data is in.
    format_of_backup, store = backup.store.partition(":")[0], upgraded_id(backup.store)
    await identity.stamp(client, f"{format_of_backup}:{client.store.partition(':')[2]}", range(keys.SHARDS))
    await asyncio.sleep(_STEP_SECONDS)  # no node may begin a step on the old data and end it on the new
    await dump.clear(client)
    await _load(client, archive, path, backup)
    if store != backup.store:
        await upgrader.convert(client)
        await upgrader.finish(client)
    if mine == store:
        await _stop_deleted(client, experiments, node.snapshot.reached)
    kept = await reinstate(client, experiments, node.snapshot.reached, _RESTORE)
    # Nodes that have experiments keep to their store, and those that have none join whichever is there.
    await reopen(node, mine if experiments else store)
    return Restored(backup, kept)


def _checked(path: Path) -> Summary:
    for record in records(path):
        if isinstance(record, Key):
            sound = dump.is_ours(record)
        else:
            sound = not isinstance(record, Archived) or ".." not in record.volume.name
        if not sound:
            raise Invalid(f"{path} holds data that is not allocator's.")
    assert isinstance(record, Summary)
    identity.checked(record.store, path)
    return record


async def _load(client: Client, archive: Archive, path: Path, backup: Summary) -> None:
    loader = dump.Loader(client, await client.routes())
    # The keys of an experiment that was deleted during the backup would never be freed.
    wanted = {None, *backup.generations}
    for record in records(path):
        if isinstance(record, Archived):
            archive.put_back(record.volume, record.kind, record.contents)
        elif isinstance(record, Batch) or (isinstance(record, Key) and dump.generation_of(record) in wanted):
            await loader.add(record)
    await loader.flush()


async def _stop_deleted(client: Client, experiments: list[Experiment], revision: int) -> None:
    """An experiment that was deleted after the backup comes back for its results, not to run again."""
    catalog = Catalog(client)
    listing = await catalog.listing("")
    if not listing or listing.revision >= revision:
        return
    for stored in await catalog.read(sorted(listing.tokens.keys() - {one.key for one in experiments})):
        with suppress(Conflict):
            if stored.experiment.state != "draft" and (
                change := lifecycle.stop(stored.experiment, clock.now(), force=True)
            ):
                stopped = change.experiment.but(version=stored.experiment.version + 1)
                detail = "It had been deleted since the backup, so it is stopped."
                await catalog.save(stopped, stored.token, _RESTORE.entry(stopped, detail))
