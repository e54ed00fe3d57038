"""The upgrade from format 1, in two steps. Each can be cut short at any point, and is then taken up again.

`convert` carries the old data into the log, after which new nodes work as usual. `finish` deletes that data,
and waits until no old node is left to use it.
"""

import logging
import time

from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node, alongside, holding
from allocator.service.upgrade.carrying import CarriedPhase
from allocator.store.batches import Kind, definition_batch, epochs_batch
from allocator.store.formats import FORMAT
from allocator.store.redis import ledger
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.store.redis.format_1 import OldStore
from allocator.store.redis.ledger import Ledger
from allocator.store.redis.stream import Stream, Tallies

_LEASE_SECONDS = 5.0
_GONE_SECONDS = 5.0  # an old node that has been silent for so long is not waited for
_LOOK_SECONDS = 5.0  # between looks at a store that needed nothing
_NO_LIMIT = 1 << 50
_EPOCHS_PER_BATCH = 2_000
_log = logging.getLogger(__name__)


class Upgrader:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._look_at = 0.0
        self._unfinished = False
        self._alone_since: float | None = None

    async def convert(self) -> None:
        node = self._node
        if not node.snapshot.store or time.monotonic() < self._look_at:
            return
        log = await node.stream.state()
        self._unfinished = log.old_keys
        if not log.old_keys:
            self._look_at = time.monotonic() + _LOOK_SECONDS
        if not log.is_open and await self._lead():
            _log.warning("Upgrading the stored data. /assign goes on; events and reports wait.")
            async with alongside(clock.repeat("Holding the upgrade's lease", self._keep_lead, 1)):
                await convert(node.client)
            _log.warning("The stored data is upgraded.")

    async def finish_when_alone(self) -> None:
        if not self._unfinished:
            return
        alone_since, self._alone_since = self._alone_since or time.monotonic(), None
        followers, log = await self._node.presence.followers.members(), await self._node.stream.state()
        old = [member for name, member in followers.items() if not name.startswith(f"{FORMAT}:")]
        if not log.is_open or any(member.silence < _GONE_SECONDS / 2 for member in old):
            return
        # Silence counts only while Redis could have heard it: after an outage every node seems gone.
        self._alone_since = alone_since
        if log.old_keys and time.monotonic() - alone_since > _GONE_SECONDS / 2:
            async with holding(
                self._node, ledger.LEASE, self._node.data.node_id(), ledger.LEASE_SECONDS
            ) as is_mine:
                if is_mine and (await self._node.stream.state()).old_keys:
                    await finish(self._node.client)
                    self._unfinished = False

    async def _lead(self) -> bool:
        return await self._node.presence.hold("upgrade", self._node.data.node_id(), _LEASE_SECONDS)

    async def _keep_lead(self) -> None:
        await self._lead()


async def convert(client: Client) -> None:
    old, log = OldStore(client), await Stream(client).state()
    if log.is_open:
        return
    await old.fence()
    if not log.is_listed:
        await old.list_volumes()
    experiments, done = await _experiments(client), await old.carried()
    for experiment in experiments:
        if experiment.generation not in done:
            await _carry_counted(client, experiment)
            await old.note_carried(experiment)
    await old.carry_offsets()
    await old.end_counted_data()
    waiting = await old.waiting_events()
    for experiment in experiments:
        for name in experiment.phases:
            for batch in CarriedPhase(old, experiment, name, clock.now()).uncounted(waiting):
                await old.carry("carried", batch)
    await old.open_log(clock.now())


async def finish(client: Client) -> None:
    await _log_old_nodes_changes(client)
    with_ledgers = [one for one in await _experiments(client) if one.keeps_ledger and one.started]
    await OldStore(client).delete({f"{one.generation}:{one.phases['live'].id}" for one in with_ledgers})


async def _log_old_nodes_changes(client: Client) -> None:
    """They could still edit and delete experiments after those were carried, and logged none of it."""
    catalog, carried = Catalog(client), await OldStore(client).carried()
    batches: list[tuple[Kind, bytes]] = []
    for experiment in await _experiments(client):
        before = carried.pop(experiment.generation, None)
        version, epoch = (before.version, before.epoch.number) if before else (0, 0)
        if experiment.version > version:
            later = [
                entry for entry in await catalog.history(experiment.generation) if entry["version"] > version
            ]
            batches += [("definitions", definition_batch(experiment, clock.now(), entry)) for entry in later]
            epochs = await catalog.weights(
                experiment.generation, range(epoch + 1, experiment.epoch.number + 1)
            )
            batches.append(("epochs", epochs_batch(experiment, epochs)))
    deleted = dict.fromkeys(carried.keys() - (await catalog.deletions(carried)).keys(), clock.now())
    batches += [
        ("definitions", definition_batch(carried[name], at, None, True)) for name, at in deleted.items()
    ]
    for batch in batches:
        await Stream(client).append(None, [batch], _NO_LIMIT, Tallies())
    await catalog.note_deletions(deleted)


async def _carry_counted(client: Client, experiment: Experiment) -> None:
    old, numbers = OldStore(client), range(1, experiment.epoch.number + 1)
    for name in experiment.phases:
        async for batch in CarriedPhase(old, experiment, name, clock.now()).counted():
            await old.carry("carried", batch)
    if experiment.needs_backfill and not experiment.weights_pending:
        await Ledger(client).note_backfilled(experiment.generation)
    for entry in [None, *await Catalog(client).history(experiment.generation)]:
        await old.carry("definitions", definition_batch(experiment, clock.now(), entry))
    for start in range(0, len(numbers), _EPOCHS_PER_BATCH):
        if epochs := await Catalog(client).weights(
            experiment.generation, numbers[start : start + _EPOCHS_PER_BATCH]
        ):
            await old.carry("epochs", epochs_batch(experiment, epochs))


async def _experiments(client: Client) -> list[Experiment]:
    return [stored.experiment for stored in await Catalog(client).read_all()]
