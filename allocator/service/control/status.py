"""How the node and the store are doing: for `/metrics`, `/admin/status` and the dashboard."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from allocator.core.errors import Conflict, NotFound, Unavailable
from allocator.core.ids import quoted
from allocator.service import clock
from allocator.service.control.documents import open_phase_notes
from allocator.service.node import ALIVE_SECONDS, Node
from allocator.store.disk.meters import read_meters
from allocator.store.disk.segments import list_segments
from allocator.store.redis.client import StoreLost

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
    journal_spilling: bool = False  # to shared memory, for the disk takes no writes
    local_pauses: list[str] = field(default_factory=list)  # experiments that only this node has paused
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

    _ask_disk(node, found)
    return found


def _ask_disk(node: Node, found: Status) -> None:
    data, reading = node.data, read_meters(node.data.run)
    gauges, pauses = reading.gauges, data.pauses()
    found.journal_backlog_bytes = gauges.get(("journal_backlog_bytes",), 0)
    found.journal_spilling = any(
        one.path.parent != data.journal and not one.finished for one in list_segments(data.journal)
    )
    found.local_pauses = sorted(one.key for one in node.snapshot.experiments() if one.generation in pauses)
    if found.local_pauses:
        keys = ", ".join(found.local_pauses)
        found.problems.append(f"Paused on this node alone, until Redis takes writes again: {keys}.")
    if found.journal_spilling:
        found.problems.append("The disk takes no writes, so the journal is in shared memory: free some disk.")
    if gauges.get(("journal_held_answers",)):
        found.problems.append("The journal cannot be written: free some disk, or bring Redis back.")
    if lost := reading.counters.get(("unlogged_answers",)):
        found.problems.append(f"{lost:,.0f} answers since this node started could not be logged.")
    if reading.counters.get(("rollbacks",)):
        found.problems.append("Redis has lost recent writes since this node started: replay recent events.")
    if gauges.get(("archive_wrong",)):
        found.problems.append("This node's archive is not the one that holds the log: check --archive.")
    elif gauges.get(("archive_failing",)):
        found.problems.append("The archive cannot be used; this node's log says why.")


async def _ask_redis(node: Node, found: Status) -> None:
    await node.snapshot.refresh()
    # A write on every route, for Redis also fails by being full or read-only, or by losing one shard.
    await node.presence.check_writable()
    if await node.client.may_evict():
        found.problems.append("Redis may evict enrolments unnoticed: set its maxmemory-policy to noeviction.")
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
    member = (await node.presence.nodes.members()).get(name)
    if member is None:
        raise NotFound(f"No node has the id {quoted(name)}.", "unknown_node")
    if member.silence < ALIVE_SECONDS:
        raise Conflict(f"Node {name} is running: stop it instead.", "node_running")
    await node.presence.nodes.remove(name)
