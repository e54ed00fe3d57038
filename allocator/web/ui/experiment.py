"""An experiment's page."""

import asyncio
from typing import Any, get_args

from fastapi import Request, Response

from allocator.core.columns import DAY
from allocator.core.errors import NotFound, Unavailable
from allocator.core.experiment import Experiment, PhaseName
from allocator.service import clock
from allocator.service.control.admin import Admin
from allocator.service.control.documents import Allocation, document, documents
from allocator.service.control.status import status
from allocator.stats.results import Report
from allocator.store.redis.notes import Notes
from allocator.web.api.context import Here
from allocator.web.api.results import SharedReports
from allocator.web.ui.access import SignedIn
from allocator.web.ui.actions import offered
from allocator.web.ui.pages import page_router, render
from allocator.web.ui.palette import colours_of
from allocator.web.ui.reading import NoReport, main_phase, refreshed, report_of
from allocator.web.ui.shares import served, tested
from allocator.web.ui.traffic import Traffic, traffic_of

router = page_router()


@router.get("/experiments/{key}")
async def experiment_page(
    key: str, request: Request, here: Here, reports: SharedReports, _: SignedIn, phase: str = ""
) -> Response:
    node = here.node
    health, readable = await asyncio.gather(status(node), refreshed(node))
    experiment = node.snapshot.experiment(key)
    name = _phase(experiment, phase)
    shown, history, report, traffic = document(experiment, Notes()), [], None, None
    no_report = ""
    if readable:
        try:
            (shown,), history = await documents(node, [experiment]), await Admin(node).history(key)
            if name in experiment.phases:
                report = await report_of(reports, experiment, name)
            if report and name == "live":
                traffic = await traffic_of(node, experiment, history)
        except NoReport as reason:
            no_report = str(reason)
        except Unavailable:
            readable, report = False, None

    def page() -> Response:
        return render(
            request,
            "experiment",
            status=health,
            readable=readable,
            experiment=experiment,
            allocation=shown.allocation,
            phase=name,
            report=report,
            no_report=no_report,
            history=history[::-1],
            actions=offered(experiment),
            colours=colours_of(experiment),
            served=served(experiment),
            tested=tested(experiment),
            now=clock.now(),
            **(_drawings(experiment, shown.allocation, report, traffic) if report else {}),
        )

    return await asyncio.to_thread(page)


@router.get("/experiments/{key}/models")
async def models_page(
    key: str, request: Request, here: Here, reports: SharedReports, _: SignedIn, phase: str = ""
) -> Response:
    """Apart from the experiment's page, which fetches it, because the fits are slow with many payers."""
    experiment = await Admin(here.node).get(key)
    report = await reports.report(experiment, _phase(experiment, phase))
    return render(request, "models", experiment=experiment, report=report, colours=colours_of(experiment))


@router.get("/experiments/{key}/segments")
async def segments_page(
    key: str,
    request: Request,
    here: Here,
    reports: SharedReports,
    _: SignedIn,
    phase: str = "",
    by: str = DAY,
) -> Response:
    """It does not refresh itself, for its tests hold for one look."""
    experiment = await Admin(here.node).get(key)
    report = await reports.report(experiment, _phase(experiment, phase), models=False, by=by)
    return await asyncio.to_thread(
        render,
        request,
        "segments",
        experiment=experiment,
        report=report,
        colours=colours_of(experiment),
    )


def _phase(experiment: Experiment, asked: str) -> PhaseName:
    names: dict[str, PhaseName] = {"": main_phase(experiment)} | {name: name for name in get_args(PhaseName)}
    if asked not in names or (asked and asked not in experiment.phases):
        raise NotFound(f"{experiment.key} has had no such phase.", "unknown_phase")
    return names[asked]


def _drawings(
    experiment: Experiment, allocation: Allocation, report: Report, traffic: Traffic | None
) -> dict[str, Any]:
    from allocator.stats.harm import REAL_HARM
    from allocator.web.ui import charts, effects

    colours, posteriors = colours_of(experiment), traffic and allocation.posteriors
    return {
        "real_harm": REAL_HARM,
        "tables": [effects.table_of(metric, report) for metric in report.metrics],
        "traffic": traffic and charts.traffic_chart(traffic, colours),
        "posteriors": posteriors and charts.posterior_chart(posteriors, colours),
    }
