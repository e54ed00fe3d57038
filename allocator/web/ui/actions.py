"""Start, ramp, pause, ship, stop and delete, each behind a page that says what it will do to traffic."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from fastapi import Request, Response

from allocator.core import editing, lifecycle
from allocator.core.errors import NotFound, Refusal, Stale
from allocator.core.experiment import Change, Experiment
from allocator.core.fields import parse
from allocator.service import clock
from allocator.service.control.admin import Admin, Author, Step
from allocator.service.control.documents import documents
from allocator.stats.results import Report
from allocator.web.api.admin import Noted, Ship, Stage
from allocator.web.api.context import Context, Here
from allocator.web.api.errors import status_of
from allocator.web.api.results import SharedReports
from allocator.web.ui.access import Posted, SignedIn
from allocator.web.ui.form import number
from allocator.web.ui.pages import go_to, page_router, render
from allocator.web.ui.palette import colours_of
from allocator.web.ui.reading import current, path_of, refreshed
from allocator.web.ui.shares import moved, served, sticky

router = page_router()

VERBS = ("shadow", "start", "ramp", "pause", "ship", "stop", "delete")
_CHANGED = "The experiment or your choices changed after the last preview. Check this one, and confirm again."


class Preview(NamedTuple):
    rows: list[tuple[str, str, float, float]]  # a variant, its colour, and its share before and after
    moved: float
    sticky: bool
    after: Experiment


def preview(before: Experiment, after: Experiment) -> Preview:
    if after.weights_pending:
        after = editing.apply_weights(after, clock.now())
    was, will = served(before), served(after)
    rows = [(key, colour, was.get(key, 0.0), will[key]) for key, colour in colours_of(after).items()]
    return Preview(
        [row for row in rows if row[2] or row[3]], moved(was, will), before.started and sticky(after), after
    )


def offered(experiment: Experiment) -> list[str]:
    """The verbs that would do something now. The lifecycle is asked, so that its rules stand only there."""
    verbs = []
    for verb in VERBS[:-1]:
        with suppress(Refusal):
            step = _step(verb, _defaults(experiment, verb, []))
            if step(experiment, clock.now()) or verb == "ramp":
                verbs.append(verb)
    return [*verbs, "delete"] if experiment.state in ("draft", "stopped") else verbs


@router.get("/experiments/{key}/{verb}")
async def ask(
    key: str, verb: str, request: Request, here: Here, reports: SharedReports, _: SignedIn
) -> Response:
    return await _confirmation(request, here, reports, key, verb, request.query_params)


@router.post("/experiments/{key}/{verb}")
async def act(
    key: str, verb: str, request: Request, here: Here, reports: SharedReports, session: SignedIn, form: Posted
) -> Response:
    _check_verb(verb)
    admin = Admin(here.node)

    def as_shown(experiment: Experiment, now: int) -> Change | None:
        change = _step(verb, form)(experiment, now)
        if form.get("shown") != _fingerprint(experiment, verb, form):
            raise Stale(_CHANGED)
        return change

    try:
        author = Author(session.name, parse(Noted, {"note": form.get("note")}).note or "")
        if verb == "pause":  # always safe, so it never waits for a second look
            _, local = await admin.pause(key, author)
            return go_to(path_of(key), done="pause_here" if local else verb)
        if verb not in ("start", "delete"):
            await admin.change(key, as_shown, author)
        else:
            as_shown(await admin.get(key), clock.now())
            await (admin.start(key, author) if verb == "start" else admin.delete(key))
    except Refusal as refusal:
        return await _confirmation(request, here, reports, key, verb, form, refusal)
    return go_to("/ui" if verb == "delete" else path_of(key), done=verb)


async def _confirmation(
    request: Request,
    here: Context,
    reports: SharedReports,
    key: str,
    verb: str,
    given: Mapping[str, str],
    refused: Refusal | None = None,
) -> Response:
    _check_verb(verb)
    experiment, report, health_needs = await current(here.node, key), None, None
    if verb in ("start", "ramp", "ship") and experiment.started and await refreshed(here.node):
        report = await reports.report(experiment, models=False)
        (document,) = await documents(here.node, [experiment])
        health_needs = document.allocation.health_needs
    winners = _likeliest_first(report) if report else []
    options = {name: given.get(name, usual) for name, usual in _defaults(experiment, verb, winners).items()}
    change, problem = None, None
    try:
        change = _step(verb, options)(experiment, clock.now())
    except Refusal as refusal:
        problem = refusal
    return render(
        request,
        "confirm",
        status_of(refused) if refused else 200,
        experiment=experiment,
        verb=verb,
        options=options,
        note=given.get("note", ""),
        report=report,
        health_needs=health_needs,
        preview=change and preview(experiment, change.experiment),
        shown=_fingerprint(experiment, verb, options),
        problem=problem,
        refused=None if problem else refused,
    )


def _likeliest_first(report: Report) -> list[str]:
    """The verdict's winners."""
    chances = {row.key: row.prob_best or 0 for row in report.metrics[0].variants}
    return sorted(report.verdict.winners, key=lambda key: -chances[key])


def _check_verb(verb: str) -> None:
    if verb not in VERBS:
        raise NotFound("The dashboard has no such page.")


def _defaults(experiment: Experiment, verb: str, winners: list[str]) -> dict[str, str]:
    definition = experiment.definition
    if verb == "ramp":
        return {"percent": f"{experiment.next_stage or experiment.stage:g}"}
    if verb != "ship":
        return {}
    if experiment.shipment:
        return {"variant": experiment.slots[experiment.shipment.slot].key, "holdback": "0"}
    return {"variant": winners[0] if winners else definition.variants[1].key, "holdback": "0"}


def _options(verb: str, given: Mapping[str, str]) -> dict[str, Any]:
    if verb == "ramp":
        return parse(Stage, {"percent": number(given.get("percent", ""))}).model_dump(exclude={"note"})
    if verb == "ship":
        chosen = {"variant": given.get("variant", ""), "holdback": number(given.get("holdback") or "0")}
        return parse(Ship, chosen).model_dump(exclude={"note"})
    # The confirmation has said what stopping a shipped experiment does.
    return {"force": True} if verb == "stop" else {}


def _step(verb: str, given: Mapping[str, str]) -> Step:
    if verb == "delete":
        return lambda experiment, _: Change(experiment)
    return partial(getattr(lifecycle, verb), **_options(verb, given))


def _fingerprint(experiment: Experiment, verb: str, given: Mapping[str, str]) -> str:
    """What a preview was of. Only the change that was shown is made."""
    return " ".join([experiment.etag, *(given.get(name, "") for name in _defaults(experiment, verb, []))])
