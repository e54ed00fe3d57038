"""Waiting a moment for what was answered and acknowledged before now, so that callers see their own work."""

from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.service import clock
from allocator.service.node import Node, alive
from allocator.store.redis.client import Client
from allocator.store.redis.presence import Presence

_DRAIN_SECONDS = 1.0
_COUNT_SECONDS = 5.0
_FIRST_COUNT_SECONDS = 20.0  # before which there is nothing to show


async def wait_for_answers(client: Client, seconds: float = _DRAIN_SECONDS) -> bool:
    """Whether the log now has those of every live node."""
    asked_at = clock.now()

    async def logged() -> bool:
        return all(member.value >= asked_at for member in alive(await Presence(client).nodes.members()))

    return await clock.wait_until(logged, seconds)


async def wait_for_sums(node: Node) -> int:
    """A time before which the sums now miss nothing, or 0. A slow counter is not waited for."""
    asked_at = clock.now()
    logged = await wait_for_answers(node.client)
    log, state = await node.stream.state(), await node.sums.counter()

    async def counted() -> bool:
        progress = (await node.sums.counter()).progress
        return bool(progress.version) and progress.batch >= log.last

    is_quick = state.progress.is_quick and not state.failure
    if is_quick and state.progress.batch < log.last:
        with suppress(Unavailable):  # a full Redis can still be read
            await node.sums.want(log.last)
    patience = _COUNT_SECONDS if state.progress.version else _FIRST_COUNT_SECONDS
    in_time = await clock.wait_until(counted, patience if is_quick else 0)
    return asked_at if logged and in_time else 0
