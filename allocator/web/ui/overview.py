"""The list of experiments."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fastapi import Request, Response

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment, State
from allocator.service.control.status import status
from allocator.service.results.reports import Reports
from allocator.stats.results import Soundness, Verdict
from allocator.web.api.context import Here
from allocator.web.api.results import SharedReports
from allocator.web.ui.access import SignedIn, prepare_charts
from allocator.web.ui.pages import page_router, render
from allocator.web.ui.palette import colours_of
from allocator.web.ui.reading import NoReport, every_experiment, main_phase, refreshed, report_of
from allocator.web.ui.shares import served

router = page_router()

STATES: tuple[State, ...] = ("running", "paused", "shadow", "draft", "shipped", "stopped")
_PER_PAGE = 25
_BUDGET_SECONDS = 0.25
_FRESH_SECONDS = 2.0
_REST_PER_COST = 20  # so that one very large experiment does not hold up every refresh


class Glance(NamedTuple):
    etag: str
    due_at: float  # when to look again
    users: int | None = None
    verdict: Verdict | None = None  # None if there is no report
    sound: Soundness | None = None


_kept: WeakKeyDictionary[Reports, dict[str, Glance]] = WeakKeyDictionary()


@router.get("")
async def overview(
    request: Request, here: Here, reports: SharedReports, _: SignedIn, q: str = "", state: str = ""
) -> Response:
    node = here.node
    health, readable = await asyncio.gather(status(node), refreshed(node))
    everything, words = every_experiment(node), q.casefold().split()
    found = [
        one
        for one in everything
        if all(word in f"{one.key} {one.definition.description}".casefold() for word in words)
    ]
    chosen = [one for one in found if state not in STATES or one.state == state]
    chosen.sort(key=lambda one: (one.key not in health.alarms, STATES.index(one.state)))
    states = Counter(one.state for one in found)
    pages = max(-(-len(chosen) // _PER_PAGE), 1)
    number = {str(n): n for n in range(1, pages + 1)}.get(request.query_params.get("page", ""), 1)
    shown = chosen[(number - 1) * _PER_PAGE : number * _PER_PAGE]

    etags = {one.etag for one in everything}
    glances = _kept[reports] = {key: one for key, one in _kept.get(reports, {}).items() if one.etag in etags}
    if readable:
        try:
            await _look_again(reports, [one for one in shown if one.phases], glances)
        except Unavailable:
            readable = False
    prepare_charts()
    return render(
        request,
        "overview",
        status=health,
        readable=readable,
        total=len(everything),
        found=len(found),
        states={name: states[name] for name in STATES if name in states},
        rows=[(one, glances.get(one.key), served(one), colours_of(one)) for one in shown],
        loading=readable and any(one.phases and one.key not in glances for one in shown),
        page=number,
        pages=pages,
    )


async def _look_again(reports: Reports, experiments: list[Experiment], glances: dict[str, Glance]) -> None:
    """The stalest verdicts first, for as long as the budget lasts. The page's next refresh does the rest."""
    began = time.monotonic()
    due_at = {one.key: glances[one.key].due_at if one.key in glances else 0.0 for one in experiments}
    for experiment in sorted(experiments, key=lambda one: due_at[one.key]):
        if due_at[experiment.key] > began or time.monotonic() - began > _BUDGET_SECONDS:
            return
        glances[experiment.key] = await _glance(reports, experiment)


async def _glance(reports: Reports, experiment: Experiment) -> Glance:
    began = time.monotonic()
    try:
        report = await report_of(reports, experiment, main_phase(experiment))
    except NoReport:
        return Glance(experiment.etag, began + _FRESH_SECONDS)
    rest = max(_REST_PER_COST * (time.monotonic() - began), _FRESH_SECONDS)
    return Glance(experiment.etag, began + rest, report.users, report.verdict, report.sound)
