"""Taking a backup of a running store, and restoring one."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from allocator.core.errors import Conflict, Invalid, NotFound, Unavailable
from allocator.service import clock
from allocator.service.ledger.backfill import being_refilled
from allocator.service.node import ALIVE_SECONDS, Node, alive
from allocator.service.recovery.catching_up import catch_up, fenced
from allocator.service.recovery.ownership import Ownership
from allocator.service.recovery.rebuilding import check_described, holds_experiments
from allocator.service.recovery.reinstate import Occasion
from allocator.service.results.freshness import wait_for_answers
from allocator.service.upgrade import upgrader
from allocator.store.archive.files import Archive, MissingFile
from allocator.store.archive.records import Records
from allocator.store.disk.backup_file import Archived, Batch, Key, Summary, records, writing
from allocator.store.formats import FORMAT, format_of, store_name, upgraded_id, upgrading
from allocator.store.redis import dump, heartbeat, identity, keys, ledger, splice
from allocator.store.redis.client import Client, pairs
from allocator.store.redis.jobs import read_job
from allocator.store.redis.stream import Stream

_CATCH_UP_SECONDS = 5.0


class Restored(NamedTuple):
    backup: Summary
    kept: int  # definitions that the archive or the node had newer than the backup's
    is_read_only: bool  # another Redis may still be writing to the archive


class _LogPosition(NamedTuple):
    id: str
    archived: int


async def back_up(client: Client, path: Path, own_archive_uri: str) -> Summary:
    """If the archive in the data directory holds the log, it goes into the backup too."""
    store = await identity.held(client)
    if not store or identity.is_interim(store):
        raise NotFound("Redis holds no data to back up.")
    client.store = store
    if not (await Stream(client).state()).is_open:
        raise upgrading()
    await wait_for_answers(client, _CATCH_UP_SECONDS)
    with writing(path) as write:
        taken_at, copy = clock.now(), dump.Copy(client)
        async for record in copy.records():
            write(record)
        with_archive = copy.archive is not None and Records(own_archive_uri).id() == copy.archive
        archive = Archive(own_archive_uri)
        for volume in copy.volumes if with_archive else ():
            for kind in volume.kinds:
                with suppress(MissingFile):
                    write(Archived(volume, archive.contents(volume, kind), kind))
        write(summary := Summary(store, taken_at, copy.generations, copy.archive, with_archive))
    return summary


async def restore(node: Node, path: Path, force: bool) -> Restored:
    """Load the backup, and then catch it up as any Redis that has gone back in time."""
    (backup, log), ownership = _checked(path), Ownership(node)
    held = await identity.held(node.client)
    if held and not force and await _would_replace(node, held, backup):
        raise Conflict(
            "Redis holds experiments: give --force to replace its data with the backup's.", "not_empty"
        )
    # Nodes that have experiments keep to their store, and those that have none join whichever is there.
    store = node.data.store_id() if node.snapshot.experiments() else upgraded_id(backup.store)
    owner, is_newcomer = await ownership.owner(), not node.data.store_id()
    is_in_use = owner is not None and await ownership.is_in_use_elsewhere(owner)
    is_other_archive = backup.archive not in (None, ownership.records.id())
    if is_other_archive and not backup.with_archive:
        raise Conflict(
            "The backup's log goes on in an archive that is not this node's: give it with --archive.",
            "wrong_archive",
        )
    if owner and is_in_use and (is_other_archive or owner.store != store):
        raise Conflict(
            "This node's archive is in use by another deployment: check --archive.", "wrong_archive"
        )
    await check_described(node, log.id, log.archived, backup.store)

    before, data_format = await identity.stamped(node.client), format_of(backup.store)
    async with fenced(node, before, identity.RESTORING, store, data_format) as client:
        if backup.archive and is_other_archive:
            ownership.records.mark(backup.archive)
        await dump.clear(client)
        await _load(client, Archive(node.settings.archive_uri), path, backup)
        await splice.name_log(client, log.id)
        kept = await catch_up(
            node, client, owner, Occasion("restore", "operator", revives=backup.generations)
        )
        if data_format != FORMAT:
            await upgrader.convert(client)
            await upgrader.finish(client)
        if owner and not is_in_use:
            await ownership.claim(client, store, owner)
        # Nodes of format 1 do not say that they are using an archive, so only one of them can vouch for it.
        if not owner and backup.archive and not backup.with_archive and is_newcomer:
            await heartbeat.set_read_only(client, True)
        is_read_only = (await Stream(client).state()).is_read_only
    node.client.store = store
    return Restored(backup, kept, is_read_only)


async def wait_for_ledger(node: Node) -> None:
    """Until the nodes have refilled it, unless none is running, or they cannot."""
    began = time.monotonic()
    with suppress(Unavailable):
        await node.snapshot.refresh()
        while await being_refilled(node) and not (await read_job(node.client, ledger.LEASE)).failure:
            if time.monotonic() > began + ALIVE_SECONDS and not alive(await node.presence.nodes.members()):
                return
            await asyncio.sleep(0.1)


async def _would_replace(node: Node, held: str, backup: Summary) -> bool:
    """A private Redis that was emptied has usually been rebuilt by the time that its operator restores it."""
    if identity.is_interim(held):
        return False
    if held == upgraded_id(backup.store) and await identity.was_rebuilt_unasked(node.client):
        return False
    return await holds_experiments(node, held)


def _checked(path: Path) -> tuple[Summary, _LogPosition]:
    state: dict[bytes, bytes] = {}
    for record in records(path):
        if isinstance(record, Key):
            sound = dump.is_ours(record)
            if keys.without_prefix(record.name) == b"log:state":
                state = pairs(record.contents)
        else:
            sound = not isinstance(record, Archived) or ".." not in record.volume.name
        if not sound:
            raise Invalid(f"{path} holds data that is not allocator's.")
    assert isinstance(record, Summary)
    identity.checked(record.store, path)
    log = state.get(b"id", b"").decode() or store_name(record.store)
    return record, _LogPosition(log, int(state.get(b"archived", 0)))


async def _load(client: Client, archive: Archive, path: Path, backup: Summary) -> None:
    loader = dump.Loader(client, await client.routes())
    # The keys of an experiment that was deleted during the backup would never be freed.
    wanted = {None, *backup.generations}
    for record in records(path):
        if isinstance(record, Archived):
            archive.put_back(record.volume, record.kind, record.contents)
        elif isinstance(record, Batch) or (isinstance(record, Key) and dump.generation_of(record) in wanted):
            await loader.add(record)
    await loader.finish()
