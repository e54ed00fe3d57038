"""`/admin/experiments`: definitions and their states."""

from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import Field

from allocator.core import lifecycle, limits
from allocator.core.definition import READ_ONLY, Definition
from allocator.core.errors import Refusal
from allocator.core.experiment import Experiment
from allocator.core.fields import Name, Percent, Prose, Strict, parse
from allocator.core.stored import PartlyRead, check_understood
from allocator.core.unknown_fields import drop_unknown_fields
from allocator.service.control.admin import Admin, Author, Step
from allocator.service.control.documents import ExperimentDocument, document, documents
from allocator.store.redis.notes import Notes
from allocator.web.api.bodies import read_body
from allocator.web.api.context import Context, Here, Holder
from allocator.web.api.errors import Json
from allocator.web.api.parsing import parse_json

admin_token = Holder("admin")
router = APIRouter(prefix="/admin/experiments", tags=["admin"], dependencies=[Depends(admin_token)])

Signed = Annotated[str, Depends(admin_token)]
IfMatch = Annotated[str, Header(alias="If-Match", description="The ETag that was read. An edit needs it.")]


class Noted(Strict):
    note: Prose | None = Field(default=None, description="Why, for the history.")


class Start(Noted):
    resume: bool = Field(default=True, description="If false, only a draft or a shadow starts.")


class Stop(Noted):
    force: bool = Field(default=False, description="Needed after `ship`.")


class Stage(Noted):
    percent: Percent


class Ship(Noted):
    variant: Name
    holdback: Annotated[Percent, Field(le=50)] = 0.0


Options = TypeVar("Options", bound=Noted)


async def options_of(request: Request, model: type[Options], name: str) -> tuple[Options, Author]:
    body = await read_body(request, limits.DEFINITION_BYTES)
    given = parse_json(body) if body.strip() else None
    options = parse(model, {} if given is None else given)
    return options, Author(name, options.note or "")


@router.get("")
async def list_experiments(here: Here) -> Response:
    """Every experiment, by key."""
    experiments = await Admin(here.node).all()
    return Json(list(map(_as_stored, experiments, await documents(here.node, experiments))))


@router.get("/{key}")
async def get_experiment(key: str, here: Here) -> Response:
    """The definition, with its state, version and allocation."""
    return await _shown(here, await Admin(here.node).get(key))


@router.put("/{key}")
async def put_experiment(
    key: str, request: Request, here: Here, name: Signed, if_match: IfMatch = ""
) -> Response:
    """Create a draft, or edit. An edit needs `If-Match` with the ETag, and never moves the state or stage."""
    definition, note = await _definition_in(request, here, key)
    experiment, created = await Admin(here.node).put(key, definition, if_match, Author(name, note))
    return await _shown(here, experiment, 201 if created else 200)


@router.post("/{key}/check", status_code=204)
async def check_experiment(key: str, request: Request, here: Here) -> Response:
    """Refuse a definition as PUT would, but change nothing."""
    definition, _ = await _definition_in(request, here, key)
    await Admin(here.node).check(key, definition)
    return Response(status_code=204)


@router.delete("/{key}", status_code=204)
async def delete_experiment(key: str, here: Here) -> Response:
    """Free a draft's or a stopped experiment's data in Redis. Its rows stay in the archive."""
    await Admin(here.node).delete(key)
    return Response(status_code=204)


@router.get("/{key}/history")
async def get_history(key: str, here: Here) -> Response:
    """Who or what changed what, when and why, oldest first."""
    return Json(await Admin(here.node).history(key))


@router.post("/{key}/shadow")
async def shadow(key: str, request: Request, here: Here, name: Signed) -> Response:
    """Enter the zero bucket: draw and log everyone, but serve the control."""
    _, author = await options_of(request, Noted, name)
    return await _changed(here, key, lifecycle.shadow, author)


@router.post("/{key}/start")
async def start(key: str, request: Request, here: Here, name: Signed) -> Response:
    """Start, or after a pause return to the state before it."""
    options, author = await options_of(request, Start, name)
    return await _shown(here, await Admin(here.node).start(key, author, options.resume))


@router.post("/{key}/pause")
async def pause(key: str, request: Request, here: Here, name: Signed) -> Response:
    """Serve everyone the control. With Redis down it is 202: paused on this node, on all once it is back."""
    _, author = await options_of(request, Noted, name)
    experiment, local = await Admin(here.node).pause(key, author)
    return Json(document(experiment, Notes()), 202) if local else await _shown(here, experiment)


@router.post("/{key}/stop")
async def stop(key: str, request: Request, here: Here, name: Signed) -> Response:
    """End the experiment for good, and serve everyone the control."""
    options, author = await options_of(request, Stop, name)
    return await _changed(here, key, partial(lifecycle.stop, force=options.force), author)


@router.post("/{key}/ramp")
async def ramp(key: str, request: Request, here: Here, name: Signed) -> Response:
    """Move a ramp up or down. A step down turns `hold` off."""
    options, author = await options_of(request, Stage, name)
    return await _changed(here, key, partial(lifecycle.ramp, percent=options.percent), author)


@router.post("/{key}/ship")
async def ship(key: str, request: Request, here: Here, name: Signed) -> Response:
    """End the test and serve the winner. Ship it again with holdback 0 to end a holdback."""
    options, author = await options_of(request, Ship, name)
    return await _changed(
        here, key, partial(lifecycle.ship, variant=options.variant, holdback=options.holdback), author
    )


async def _definition_in(request: Request, here: Context, key: str) -> tuple[Definition, str]:
    """The definition, and the note for the history."""
    body, note = parse_json(await read_body(request, limits.DEFINITION_BYTES)), None
    if isinstance(body, dict):
        note = parse(Noted, {"note": body.pop("note", None)}).note
        body = {name: value for name, value in body.items() if name not in READ_ONLY}
        if stored := _last_known(here, key):
            check_understood(stored)
            drop_unknown_fields(body, stored.definition)
    return parse(Definition, body), note or ""


def _last_known(here: Context, key: str) -> Experiment | None:
    try:
        return here.node.snapshot.experiment(key)
    except Refusal:
        return None


async def _changed(here: Context, key: str, step: Step, author: Author) -> Response:
    return await _shown(here, await Admin(here.node).change(key, step, author))


async def _shown(here: Context, experiment: Experiment, status: int = 200) -> Response:
    (shown,) = await documents(here.node, [experiment])
    return Json(_as_stored(experiment, shown), status, {"ETag": experiment.etag, "Cache-Control": "no-store"})


def _as_stored(experiment: Experiment, shown: ExperimentDocument) -> object:
    """With all that a newer release wrote, for this may be edited and sent to a newer node."""
    if isinstance(experiment, PartlyRead) and "format" not in experiment.unread:
        return shown.model_dump() | experiment.written["definition"]
    unknown = experiment.definition.model_extra
    return shown.model_dump() | unknown if unknown else shown
