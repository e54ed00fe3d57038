"""`/admin/experiments/{key}`: the report, the log and the export."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from allocator.core.errors import Invalid
from allocator.core.events import instant
from allocator.core.experiment import PhaseName
from allocator.core.ids import quoted
from allocator.service import clock
from allocator.service.control.admin import Admin
from allocator.service.log.reader import AnswerReader
from allocator.service.results.export import Export
from allocator.service.results.formats import Format, rendered
from allocator.service.results.freshness import wait_for_answers, wait_for_sums
from allocator.service.results.reports import Reports
from allocator.web.api.admin import admin_token
from allocator.web.api.context import Here
from allocator.web.api.errors import Json

router = APIRouter(prefix="/admin/experiments", tags=["results"], dependencies=[Depends(admin_token)])

_MEDIA_TYPES = {"ndjson": "application/x-ndjson", "csv": "text/csv"}


async def reports_of(request: Request) -> Reports:
    reports: Reports = request.state.reports
    return reports


SharedReports = Annotated[Reports, Depends(reports_of)]
Time = Annotated[str, Query(description="ISO 8601 with an offset, or Unix seconds or milliseconds.")]
Phase = Annotated[PhaseName, Query(description="Each phase enrols afresh.")]
By = Annotated[str | None, Query(description="One of the dimensions, or `day`, for the day of enrolment.")]
Rows = Annotated[Format, Query(description="How the rows are written.")]


@router.get("/{key}/results")
async def get_results(
    key: str, request: Request, here: Here, reports: SharedReports, phase: Phase = "live", by: By = None
) -> Response:
    """The report, and with `by` its segments."""
    if unknown := sorted(request.query_params.keys() - {"phase", "by"}):
        raise Invalid(f"{quoted(unknown[0])} is not a known parameter: the report takes phase and by.")
    if len(request.query_params.getlist("by")) > 1:
        raise Invalid("by is given more than once: a report is split by one dimension.")
    complete_until = await wait_for_sums(here.node)
    experiment = await Admin(here.node).get(key)
    return Json(await reports.report(experiment, phase, complete_until=complete_until, by=by))


@router.get("/{key}/epochs")
async def get_epochs(key: str, here: Here, reports: SharedReports) -> Response:
    """The weights over time."""
    return Json(await reports.epochs(await Admin(here.node).get(key)))


@router.get("/{key}/assignments")
async def get_assignments(
    key: str, here: Here, format: Rows = "ndjson", since: Time = "", until: Time = ""
) -> Response:
    """Stream the log: each answer once, from `since` and before `until`."""
    times = _time(since, "since"), _time(until, "until")
    reader = AnswerReader(here.node, await Admin(here.node).get(key), *times)
    await wait_for_answers(here.node.client)
    await reader.open()
    return _download(rendered(reader.tables(), reader.columns, format), f"{key}-assignments", format, {})


@router.get("/{key}/export")
async def get_export(key: str, here: Here, format: Rows = "csv", phase: Phase = "live") -> Response:
    """Stream a row per enrolled unit. Where an earlier release let units expire, `Allocator-Since` says from
    when."""
    export = Export(here.node, await Admin(here.node).get(key), phase)
    await export.open()
    headers = {"Allocator-Since": clock.iso(export.since)} if export.since else {}
    return _download(rendered(export.tables(), export.columns, format), key, format, headers)


def _time(text: str, field: str) -> int | None:
    # In a query, the + of an offset that nobody escaped arrives as a space.
    return instant(text.replace(" ", "+") if "T" in text else text, field) if text else None


def _download(chunks: AsyncIterator[bytes], name: str, format: Format, headers: dict[str, str]) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(chunks, headers=headers | disposition, media_type=_MEDIA_TYPES[format])
