"""The live phase's traffic over time, replayed from the history and the epochs."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from allocator.core.definition import Layer
from allocator.core.experiment import Epoch, Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.web.ui.figures import milliseconds
from allocator.web.ui.shares import tested

_RESOLUTION = 150  # epochs closer together than this part of the chart's width are not fetched
_MARKS = {"pause": "Paused", "ship": "Shipped", "stop": "Stopped", "weights": "Weights"}


class Mark(NamedTuple):
    time: int
    label: str
    detail: str
    alarming: bool


class Traffic(NamedTuple):
    times: list[int]  # one more than `shares`: the last is the end
    shares: list[list[float]]  # [step, slot]
    marks: list[Mark]


async def traffic_of(node: Node, experiment: Experiment, history: list[dict[str, Any]]) -> Traffic:
    phase = experiment.phases["live"]
    start, end = phase.opened_at, max(phase.closed_at or clock.now(), phase.opened_at + 1_000)
    epochs = await _visible_epochs(node, experiment, (end - start) / _RESOLUTION)
    states = list(_states(experiment, history))[::-1] or [(start, experiment)]
    # The history dates the start a moment after the phase does.
    states[0] = (start, states[0][1])
    changes, openings = [time for time, _ in states], [epoch.opened_at for epoch in epochs]
    times = sorted({time for time in (*changes, *openings) if start <= time < end})
    shares = [
        tested(
            states[bisect_right(changes, time) - 1][1].but(
                epoch=epochs[max(bisect_right(openings, time) - 1, 0)]
            )
        )
        for time in times
    ]
    return Traffic([*times, end], shares, list(_marks(history, start, end)))


async def _visible_epochs(node: Node, experiment: Experiment, finest: float) -> list[Epoch]:
    """By bisection, so that a bandit's ten thousand cost a few hundred reads."""
    known = {experiment.epoch.number: experiment.epoch}
    asked, wanted = set(known), {1} - set(known)
    while wanted:
        asked |= wanted
        known |= {epoch.number: epoch for epoch in await node.catalog.epochs(experiment.generation, wanted)}
        wanted = {
            (early + late) // 2
            for early, late in pairwise(sorted(known))
            if known[late].opened_at - known[early].opened_at > finest
        } - asked
    return [known[number] for number in sorted(known)]


def _states(experiment: Experiment, history: list[dict[str, Any]]) -> Iterator[tuple[int, Experiment]]:
    """Latest first, as far back as the start: enough of the experiment as it then was to give its shares."""
    first = next((at for at, entry in enumerate(history) if entry["state"] == "running"), len(history))
    layer = experiment.definition.layer
    for entry in reversed(history[first:]):
        percent = entry["percent"]
        definition = experiment.definition.model_copy(update={"traffic": percent, "layer": layer})
        yield (
            milliseconds(entry["time"]),
            experiment.but(definition=definition, state=entry["state"], stage=percent),
        )
        if change := entry.get("changes", {}).get("layer"):
            layer = change["from"] and Layer(**change["from"])


def _marks(history: list[dict[str, Any]], start: int, end: int) -> Iterator[Mark]:
    for before, entry in pairwise(history):
        time, action = milliseconds(entry["time"]), entry["action"]
        if time < start:
            continue
        if action == "start" and entry["percent"] == 100:
            label = "Resumed" if before["state"] == "paused" else "Started"
        elif action == "start" or entry["percent"] != before["percent"]:
            label = f"{entry['percent']:g}%"
        else:
            label = _MARKS.get(action, "")
        alarming = action == "pause" and entry["by"] == "updater"
        if label:
            yield Mark(min(time, end), "Guardrail" if alarming else label, entry["detail"], alarming)
        if action in ("ship", "stop"):
            return
