"""How the node and the store are doing: for `/metrics`, `/admin/status` and the dashboard."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from allocator.core.errors import Conflict, NotFound, Unavailable
from allocator.core.experiment import Experiment
from allocator.core.fields import seconds
from allocator.core.ids import quoted
from allocator.core.stored import PartlyRead
from allocator.service import clock
from allocator.service.control.documents import Alarm, noted_problems, open_phase_notes, raised_alarms
from allocator.service.ledger.backfill import being_refilled
from allocator.service.node import ALIVE_SECONDS, Node
from allocator.stats.plain import Time
from allocator.store.disk.meters import read_meters
from allocator.store.disk.segments import list_segments
from allocator.store.redis import ledger, sums
from allocator.store.redis.client import StoreLost
from allocator.store.redis.cuts import Cuts
from allocator.store.redis.jobs import read_job
from allocator.store.redis.sums import Progress
from allocator.store.redis.tallies import read_refused, read_tallies

_PATIENCE_SECONDS = 1.0
_UPDATER_LATE_SECONDS = 15
_COUNTER_LATE_SECONDS = 30
_ARCHIVE_LATE_SECONDS = 60
_STARTED = time.monotonic()
EVENT_OUTCOMES = ("accepted", "matched", "unmatched", "duplicate", "ignored", "rejected")


@dataclass(frozen=True)
class NodeStatus:
    """A node that has reported to Redis."""

    id: str
    silent_seconds: float
    lag_seconds: float
    """How old its oldest answer that is not yet in Redis may be."""


@dataclass(frozen=True)
class Status:
    """What only Redis can tell is null or empty while it is down."""

    node: str
    """The id of the node that answered."""
    redis_up: bool = False
    store_lost: bool = False
    problems: list[str] = field(default_factory=list)
    """A sentence each."""
    nodes: list[NodeStatus] = field(default_factory=list)
    updater_age_seconds: float | None = None
    counter_age_seconds: float | None = None
    """How old the sums behind the reports are."""
    journal_backlog_bytes: float = 0
    journal_spilling: bool = False
    """The journal is in shared memory, for the disk takes no writes."""
    local_pauses: list[str] = field(default_factory=list)
    """Experiments paused on this node while Redis could not be told."""
    stream_bytes: int | None = None
    inbox_events: int | None = None
    """Events that wait to be counted, or for an enrolment."""
    archive_age_seconds: float | None = None
    """How long the oldest batch in the stream has waited for the archive."""
    archive_overdue: bool | None = None
    ledger_stuck: bool | None = None
    """It lacks users, and cannot be filled from the log."""
    ledger_percent: int | None = None
    """How far the ledger has been refilled from the log. Null unless that is under way."""
    counter_percent: int | None = None
    """How much of the log the counter has read, while it has no sums to show yet."""
    alarms: dict[str, list[Alarm]] = field(default_factory=dict)
    """By experiment."""


@dataclass(frozen=True)
class EventCounts:
    """Events, by what became of them."""

    accepted: int
    matched: int
    unmatched: int
    duplicate: int
    ignored: int
    rejected: int
    unmatched_share: float | None


@dataclass(frozen=True)
class RefusedEvent:
    """An event that will not count."""

    time: Time
    outcome: Literal["ignored", "rejected"]
    event: str
    detail: str


@dataclass(frozen=True)
class EventHealth:
    """What became of recent events on all nodes, so that wrong names and ids are noticed."""

    recent: EventCounts
    """This hour and the one before."""
    day: EventCounts
    refused: list[RefusedEvent]


async def status(node: Node) -> Status:
    found = Status(node.data.node_id())
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            found = await _with_presence(node, found)
            found = await _with_backlogs_and_alarms(node, found)
            found = await _with_archive(node, found)
            found = await _with_ledger(node, found)
        found = replace(found, redis_up=True)
    except (Unavailable, TimeoutError) as error:
        lost, problem = isinstance(error, StoreLost), str(error) or "Redis is not answering."
        found = replace(found, redis_up=lost, store_lost=lost, problems=[*found.problems, problem])
    return _with_disk(node, found)


async def _with_presence(node: Node, found: Status) -> Status:
    await node.snapshot.refresh()
    # A write on every route, for Redis also fails by being full or read-only, or by losing one shard.
    await node.presence.check_writable()
    problems, nodes = list(found.problems), []
    if await node.client.may_evict():
        problems.append("Redis may evict enrolments unnoticed: set its maxmemory-policy to noeviction.")
    now = clock.now()
    for name, member in (await node.presence.nodes.members()).items():
        nodes.append(NodeStatus(name, round(member.silence, 3), max(now - member.value, 0) / 1000))
        if member.silence > 5 * ALIVE_SECONDS:
            problems.append(f"Node {name} is silent, and may hold answers that are not yet logged.")
    updater = (await node.presence.duties.members()).get("updater")
    if updater and updater.silence > _UPDATER_LATE_SECONDS:
        problems.append("No updater is running: bandits, ramps and guardrails stand still.")
    updater_age = round(updater.silence, 3) if updater else None
    return replace(found, problems=problems, nodes=nodes, updater_age_seconds=updater_age)


async def _with_backlogs_and_alarms(node: Node, found: Status) -> Status:
    log, counter = await node.stream.state(), await node.sums.counter()
    notes = await open_phase_notes(node, node.snapshot.experiments())
    progress, problems = counter.progress, list(found.problems)
    age = max(clock.now() - progress.as_of, 0) / 1000 if progress.as_of else None
    if not log.is_open:
        problems.append("The stored data is being upgraded: events and reports wait for that.")
    elif counter.failure:
        problems.append(counter.failure)
    elif not progress.version and time.monotonic() - _STARTED > _COUNTER_LATE_SECONDS:
        problems.append(
            "No counter has finished counting the log, so there are no reports: see the nodes' logs."
        )
    elif age and 1000 * age > progress.stale_after_ms:
        problems.append(f"Counting is {age:,.0f} s behind: reports are as old, and bandits and ramps wait.")
    problems += _uncounted(node.snapshot.experiments(), progress)
    newer = [one for one in node.snapshot.experiments() if isinstance(one, PartlyRead)]
    problems += [f"{one.problem}: upgrade allocator." for one in newer]
    problems += noted_problems(notes)
    return replace(
        found,
        problems=problems,
        counter_age_seconds=age,
        counter_percent=None if progress.version else (await read_job(node.client, sums.LEASE)).percent,
        stream_bytes=log.bytes,
        inbox_events=max(log.events - progress.settled_events, 0),
        alarms={key: raised_alarms(some) for key, some in notes.items() if some.alarms},
    )


def _uncounted(experiments: list[Experiment], progress: Progress) -> Iterator[str]:
    for experiment in experiments if progress.gaps else ():
        for lacking in {progress.lacking(experiment, phase) for phase in experiment.phases} - {None}:
            yield f"{experiment.key} cannot be counted, for {lacking}: put it back, or delete the experiment."


async def _with_archive(node: Node, found: Status) -> Status:
    age, problems = await Cuts(node.client).age(), list(found.problems)
    is_overdue = age > seconds(node.settings.archive_every) + _ARCHIVE_LATE_SECONDS
    if (await node.stream.state()).is_read_only:
        problems.append(
            "Nothing is archived, for another Redis may be using the archive. If this lasts, and that one "
            "has gone for good, take over with `allocator rebuild`."
        )
    elif is_overdue:
        problems.append(f"The archive is {age:,.0f} s behind: see the nodes' status and logs.")
    return replace(found, problems=problems, archive_age_seconds=round(age, 3), archive_overdue=is_overdue)


async def _with_ledger(node: Node, found: Status) -> Status:
    waiting, job = await being_refilled(node), await read_job(node.client, ledger.LEASE)
    problems = list(found.problems)
    if job.failure:
        problems.append(f"The ledger cannot be filled from the log: {job.failure}.")
    if waiting:
        problems.append(
            f"The ledger is being refilled, so new users get `fallback` in: {', '.join(waiting)}."
        )
    percent = job.percent if waiting else None
    return replace(found, problems=problems, ledger_percent=percent, ledger_stuck=bool(job.failure))


def _with_disk(node: Node, found: Status) -> Status:
    data, reading = node.data, read_meters(node.data.run)
    gauges, pauses = reading.gauges, data.pauses()
    spilling = any(
        one.path.parent != data.journal and not one.finished for one in list_segments(data.journal)
    )
    paused = sorted(one.key for one in node.snapshot.experiments() if one.generation in pauses)
    problems = list(found.problems)
    if paused:
        problems.append(f"Paused on this node alone, until Redis takes writes again: {', '.join(paused)}.")
    if spilling:
        problems.append("The disk takes no writes, so the journal is in shared memory: free some disk.")
    if gauges.get(("journal_held_answers",)):
        problems.append("The journal cannot be written: free some disk, or bring Redis back.")
    if lost := reading.counters.get(("unlogged_answers",)):
        problems.append(f"{lost:,.0f} answers since this node started could not be logged.")
    troubles = {name for (name, *_), value in gauges.items() if value}
    if "archive_wrong" in troubles:
        problems.append("This node's archive is not the one that holds the log: check --archive.")
    elif "archive_failing" in troubles:
        problems.append("The archive cannot be used; this node's log says why.")
    return replace(
        found,
        problems=problems,
        journal_backlog_bytes=gauges.get(("journal_backlog_bytes",), 0),
        journal_spilling=spilling,
        local_pauses=paused,
    )


async def event_health(node: Node) -> EventHealth:
    hour = clock.now() // 3_600_000
    hours = await read_tallies(node.client, range(hour - 23, hour + 1))
    refused = [RefusedEvent(**note) for note in await read_refused(node.client)]
    return EventHealth(recent=_summed(hours[-2:]), day=_summed(hours), refused=refused)


def _summed(hours: list[dict[str, int]]) -> EventCounts:
    total = sum(map(Counter, hours), Counter[str]())
    settled = total["matched"] + total["duplicate"] + total["unmatched"]
    share = total["unmatched"] / settled if settled else None
    return EventCounts(**{outcome: total[outcome] for outcome in EVENT_OUTCOMES}, unmatched_share=share)


async def forget_node(node: Node, name: str) -> None:
    """Stop waiting for a node that will not come back."""
    member = (await node.presence.nodes.members()).get(name)
    if member is None:
        raise NotFound(f"No node has the id {quoted(name)}.", "unknown_node")
    if member.silence < ALIVE_SECONDS:
        raise Conflict(f"Node {name} is running: stop it instead.", "node_running")
    await node.presence.nodes.remove(name)
