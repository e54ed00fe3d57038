"""Creating and editing an experiment."""

from contextlib import suppress

from fastapi import Request, Response
from starlette.datastructures import QueryParams

from allocator.core import editing
from allocator.core.defaults import DEFAULT_MARGIN
from allocator.core.definition import Definition, Variant
from allocator.core.errors import Conflict, Refusal, Stale, Unconditional
from allocator.core.experiment import Experiment
from allocator.core.fields import parse
from allocator.core.metric import Metric
from allocator.core.stored import check_understood
from allocator.service import clock
from allocator.service.control.admin import Admin, Author
from allocator.web.api.admin import Noted
from allocator.web.api.context import Here
from allocator.web.api.errors import status_of
from allocator.web.ui.access import Posted, SignedIn
from allocator.web.ui.actions import preview
from allocator.web.ui.form import definition_in, fields_of, rows_of
from allocator.web.ui.pages import go_to, page_router, render
from allocator.web.ui.reading import current, path_of

router = page_router()

_BLANK = Definition(
    variants=[Variant(key="control"), Variant(key="treatment")], metrics=[Metric(key="purchase")]
)
_STALE = (
    "This experiment changed after you opened the form, so nothing was saved. "
    "Open Edit again in a new tab to see it as it is now, and carry your changes over."
)


@router.get("/new")
async def new_page(request: Request, here: Here, _: SignedIn, like: str = "") -> Response:
    # A copy with the same salt would give every user the same draw as the original did.
    model = (await current(here.node, like)).definition.model_copy(update={"salt": None}) if like else _BLANK
    return _editor(request, None, fields_of(model))


@router.post("/new")
async def create(request: Request, here: Here, session: SignedIn, form: Posted) -> Response:
    key = form.get("key", "").strip()
    try:
        with suppress(Unconditional):
            _, created = await Admin(here.node).put(key, definition_in(form), None, Author(session.name))
            if created:
                return go_to(path_of(key), done="create")
        raise Conflict(f"key {key} is taken: choose another, or edit that experiment.")
    except Refusal as refusal:
        return _editor(request, None, form, refusal)


@router.get("/experiments/{key}/edit")
async def edit_page(key: str, request: Request, here: Here, _: SignedIn) -> Response:
    experiment = await current(here.node, key)
    check_understood(experiment)
    fields = [*fields_of(experiment.definition).multi_items(), ("etag", experiment.etag)]
    return _editor(request, experiment, QueryParams(fields))


@router.post("/experiments/{key}/edit")
async def edit(key: str, request: Request, here: Here, session: SignedIn, form: Posted) -> Response:
    experiment, stage = await current(here.node, key), form.get("stage")
    if stage == "back":
        return _editor(request, experiment, form)
    try:
        definition = definition_in(form)
        author = Author(session.name, parse(Noted, {"note": form.get("note")}).note or "")
        if form.get("etag") != experiment.etag:
            raise Stale(_STALE)
        definition = editing.with_margin_kept(definition, experiment.definition, experiment.started)
        change = editing.edit(experiment, clock.now(), definition)
        if change and experiment.started and stage != "confirmed":
            await Admin(here.node).check(key, definition)
            old, new = experiment.definition.model_dump(), change.experiment.definition.model_dump()
            changed = editing.changed_fields(experiment.definition, definition)
            return render(
                request,
                "review",
                experiment=experiment,
                form=form,
                changes={name: {"from": old[name], "to": new[name]} for name in changed},
                preview=preview(experiment, change.experiment),
            )
        await Admin(here.node).put(key, definition, experiment.etag, author)
    except Refusal as refusal:
        return _editor(request, experiment, form, Stale(_STALE) if isinstance(refusal, Stale) else refusal)
    return go_to(path_of(key), done="edit" if change else "nothing")


def _editor(
    request: Request, experiment: Experiment | None, form: QueryParams, refusal: Refusal | None = None
) -> Response:
    return render(
        request,
        "editor",
        status_of(refusal) if refusal else 200,
        experiment=experiment,
        form=form,
        variants=rows_of(form, "variants"),
        metrics=rows_of(form, "metrics"),
        blank_metric=rows_of(fields_of(_BLANK), "metrics")[0] | {"key": ""},
        default_margin=DEFAULT_MARGIN,
        error=refusal.detail if refusal else "",
    )
