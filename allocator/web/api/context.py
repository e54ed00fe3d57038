"""What a route has to work with, and who may call it."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from allocator.service.assign.assigner import Assigner
from allocator.service.events.ingest import Ingester
from allocator.service.node import Node
from allocator.service.tokens import Role, Tokens, bearer
from allocator.web.api.spool import Room
from allocator.web.api.turns import Turns


@dataclass
class Context:
    node: Node
    tokens: Tokens
    assigner: Assigner
    ingester: Ingester
    room: Room
    event_turns: Turns = field(default_factory=Turns)
    # Apart, since events wait for Redis and answers must not.
    batch_turns: Turns = field(default_factory=Turns)
    draining: bool = False


async def context_of(request: Request) -> Context:
    context: Context = request.state.context
    return context


Here = Annotated[Context, Depends(context_of)]


def authorization(request: Request) -> bytes:
    return request.headers.get("authorization", "").encode("latin-1")


class Holder(HTTPBearer):
    """A dependency that admits one role, and gives the name of the token's holder."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name=f"{role}_token", description=f"ALLOCATOR_{role.upper()}_TOKEN")
        self._role = role

    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        return (await context_of(request)).tokens.admit(self._role, bearer(authorization(request)))
