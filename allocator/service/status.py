"""How the node and the store are doing: for `/metrics`, `/admin/status` and the dashboard."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from allocator.core.errors import NotFound, Unavailable
from allocator.core.ids import quoted
from allocator.service import clock
from allocator.service.documents import open_phase_notes
from allocator.service.node import ALIVE_SECONDS, Node
from allocator.store.client import StoreLost
from allocator.store.meters import read_meters

_PATIENCE_SECONDS = 1.0
_UPDATER_LATE_SECONDS = 15
EVENT_OUTCOMES = ("accepted", "matched", "unmatched", "duplicate", "ignored", "rejected")


@dataclass
class NodeStatus:
    id: str
    silent_seconds: float
    lag_seconds: float  # how old its oldest answer that is not yet in Redis may be


@dataclass
class Status:
    node: str
    redis_up: bool = False
    store_lost: bool = False
    problems: list[str] = field(default_factory=list)  # a sentence each
    nodes: list[NodeStatus] = field(default_factory=list)
    updater_age_seconds: float | None = None
    journal_backlog_bytes: float = 0
    stream_bytes: int | None = None
    inbox_events: int | None = None
    alarms: dict[str, list[str]] = field(default_factory=dict)  # by experiment


async def status(node: Node) -> Status:
    found = Status(node.data.node_id())
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await _ask_redis(node, found)
        found.redis_up = True
    except (Unavailable, TimeoutError) as error:
        found.redis_up = found.store_lost = isinstance(error, StoreLost)
        found.problems.append(str(error) or "Redis is not answering.")

    reading = read_meters(node.data.run)
    found.journal_backlog_bytes = reading.gauges.get(("journal_backlog_bytes",), 0)
    if reading.gauges.get(("journal_held_answers",)):
        found.problems.append("The journal cannot be written: free some disk, or bring Redis back.")
    if lost := reading.counters.get(("unlogged_answers",)):
        found.problems.append(f"{lost:,.0f} answers since this node started could not be logged.")
    if reading.gauges.get(("archive_failing",)):
        found.problems.append("The archive cannot be written, or is not the one that other nodes use.")
    return found


async def _ask_redis(node: Node, found: Status) -> None:
    await node.snapshot.refresh()
    # A write on every route, for Redis also fails by being full or read-only, or by losing one shard.
    await node.presence.check_writable()
    now = clock.now()
    for name, member in (await node.presence.nodes.members()).items():
        found.nodes.append(NodeStatus(name, round(member.silence, 3), max(now - member.value, 0) / 1000))
        if member.silence > 5 * ALIVE_SECONDS:
            found.problems.append(f"Node {name} is silent, and may hold answers that are not yet logged.")
    if updater := (await node.presence.duties.members()).get("updater"):
        found.updater_age_seconds = round(updater.silence, 3)
        if updater.silence > _UPDATER_LATE_SECONDS:
            found.problems.append("No updater is running: bandits, ramps and guardrails stand still.")
    backlog = await node.inbox.backlog()
    found.stream_bytes, found.inbox_events = (await node.stream.state()).bytes, backlog.fresh + backlog.parked
    notes = await open_phase_notes(node, node.snapshot.experiments())
    found.alarms = {key: some.alarms for key, some in notes.items() if some.alarms}


async def event_health(node: Node) -> dict[str, Any]:
    """What became of recent events on all nodes, so that wrong names and ids are noticed."""
    hour = clock.now() // 3_600_000
    hours = await node.inbox.tallies(range(hour - 23, hour + 1))
    return {"recent": _summed(hours[-2:]), "day": _summed(hours), "refused": await node.inbox.refused()}


def _summed(hours: list[dict[str, int]]) -> dict[str, Any]:
    total = sum(map(Counter, hours), Counter[str]())
    settled = total["matched"] + total["duplicate"] + total["unmatched"]
    share = total["unmatched"] / settled if settled else None
    return {outcome: total[outcome] for outcome in EVENT_OUTCOMES} | {"unmatched_share": share}


async def forget_node(node: Node, name: str) -> None:
    """Stop waiting for a node that will not come back."""
    if name not in await node.presence.nodes.members():
        raise NotFound(f"No node has the id {quoted(name)}.", "unknown_node")
    await node.presence.nodes.remove(name)
