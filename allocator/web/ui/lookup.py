"""What a given user gets, and why. It only peeks: nobody is enrolled and nothing is logged."""

from fastapi import Request, Response

from allocator.core.errors import Refusal
from allocator.web.api.context import Here
from allocator.web.ui.access import SignedIn
from allocator.web.ui.pages import page_router, render
from allocator.web.ui.palette import colours_of
from allocator.web.ui.reading import every_experiment, refreshed

router = page_router()


@router.get("/lookup")
async def lookup(
    request: Request, here: Here, _: SignedIn, user_id: str = "", experiment: str = ""
) -> Response:
    node = here.node
    await refreshed(node)
    everything = every_experiment(node)
    serving = [one for one in everything if one.state not in ("draft", "stopped")]
    chosen = [node.snapshot.experiment(experiment)] if experiment else serving
    names = sorted({name for one in (*serving, *chosen) for name in one.definition.targeting})
    attributes = {name: value for name in names if (value := request.query_params.get(f"attr.{name}"))}
    answers = await here.assigner.assign_many(
        [(one.key, user_id, attributes, True) for one in chosen if user_id]
    )
    error = next((answer.detail for answer in answers if isinstance(answer, Refusal)), None)
    return render(
        request,
        "lookup",
        keys=[one.key for one in everything],
        names=names,
        attributes=attributes,
        error=error,
        rows=[
            (one, answer[0], colours_of(one))
            for one, answer in zip(chosen, answers, strict=False)
            if not isinstance(answer, Refusal)
        ],
    )
