"""Reading experiments for a page, which is still shown when Redis is down."""

import asyncio
from contextlib import suppress

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.service.node import Node

_PATIENCE_SECONDS = 1.0


async def refreshed(node: Node) -> bool:
    """Whether Redis could be read. If not, the snapshot has what this node is serving."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await node.snapshot.refresh()
        return True
    return False


async def current(node: Node, key: str) -> Experiment:
    await refreshed(node)
    return node.snapshot.experiment(key)


def every_experiment(node: Node) -> list[Experiment]:
    return [node.snapshot.experiment(key) for key in sorted(node.snapshot.stored)]


def main_phase(experiment: Experiment) -> PhaseName:
    return "shadow" if "shadow" in experiment.phases and not experiment.started else "live"


def path_of(key: str) -> str:
    return f"/ui/experiments/{key}"
