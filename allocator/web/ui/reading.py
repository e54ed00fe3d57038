"""Reading experiments for a page, which is still shown when Redis is down."""

import asyncio
import logging
from contextlib import suppress

from allocator.core.errors import Refusal, Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.core.stored import PartlyRead
from allocator.service.node import Node
from allocator.service.results.reports import Reports
from allocator.stats.results import Report

_PATIENCE_SECONDS = 1.0
_log = logging.getLogger(__name__)


class NoReport(Exception):
    """Of one experiment, which must not take with it a page that has alarms, and the way to pause."""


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


async def report_of(reports: Reports, experiment: Experiment, phase: PhaseName) -> Report:
    if isinstance(experiment, PartlyRead):
        raise NoReport(f"{experiment.problem}: upgrade it, or open the page on a newer node.")
    try:
        return await reports.report(experiment, phase, models=False)
    except Refusal:
        raise
    except Exception as error:
        _log.exception("Cannot report on %s.", experiment.key)
        raise NoReport("Its report failed: this node's log says why.") from error


def every_experiment(node: Node) -> list[Experiment]:
    return [node.snapshot.experiment(key) for key in sorted(node.snapshot.stored)]


def main_phase(experiment: Experiment) -> PhaseName:
    return "shadow" if "shadow" in experiment.phases and not experiment.started else "live"


def path_of(key: str) -> str:
    return f"/ui/experiments/{key}"
