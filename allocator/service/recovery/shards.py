"""Noticing that the ledger has lost rows, though the log has not: a Cluster's shards go back one by one."""

import logging

from allocator.service.node import Node
from allocator.store.redis import heartbeat
from allocator.store.redis.catalog import Catalog
from allocator.store.redis.client import Client
from allocator.store.redis.ledger import Ledger

_log = logging.getLogger(__name__)


async def mind_shards(node: Node) -> None:
    """Whatever the ledger was given before this call, the next will notice the loss of."""
    if routes := await heartbeat.beat_shards(node.client):
        _log.error("A shard of Redis has lost recent writes: refilling the ledger.")
        node.meter.count("rollbacks")
        await invalidate_ledger(node.client)
        await heartbeat.forget_shards(node.client, routes)


async def invalidate_ledger(client: Client) -> None:
    experiments = [stored.experiment for stored in await Catalog(client).read_all()]
    await Ledger(client).call_for_refill([one.generation for one in experiments if one.keeps_ledger])
    await Ledger(client).change_version()
