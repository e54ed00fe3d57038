"""Assigning: the one function behind every door."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import getrandbits

from allocator.core.dimensions import logged_attributes
from allocator.core.errors import Refusal, Unavailable
from allocator.core.ids import id_bytes
from allocator.core.outcome import Outcome
from allocator.service.assign.claims import Claims
from allocator.service.assign.recorder import Recorder, Reply
from allocator.service.node import Node, alongside

# The experiment's key, the user's id, the attributes, and whether it is only a peek.
Ask = tuple[str, str, Mapping[str, str | None], bool]
# The outcome, the user's id, and the assignment id.
Answer = tuple[Outcome, str, str | None]


class Assigner:
    def __init__(self, node: Node) -> None:
        self._snapshot = node.snapshot
        self._recorder = Recorder(node)
        self._claims = Claims(node, self._recorder)
        self._loop = asyncio.get_running_loop()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def warm() -> None:
            with suppress(Unavailable):
                await self._claims.warm()

        try:
            async with alongside(warm()):
                yield
        finally:
            self._claims.close()
            self._recorder.close()

    def submit(self, ask: Ask, reply: Reply) -> None:
        """Raise a refusal at once, or call `reply` later, when the answer is in the journal."""
        key, user, attributes, peek = ask
        encoded = id_bytes(user)
        plan = self._snapshot.plan(key)
        outcome = plan.decide(encoded, attributes, getrandbits(64))
        logged = logged_attributes(plan.dimensions, attributes) if plan.dimensions else b""
        if outcome.needs:
            self._claims.ask(plan, outcome, user, encoded, logged, reply, peek)
        elif peek:
            self._loop.call_soon(reply, outcome, user, None)
        else:
            self._recorder.record(outcome, user, encoded, logged, reply)

    async def assign(self, ask: Ask) -> Answer:
        (answer,) = await self.assign_many([ask])
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def assign_many(self, asks: Sequence[Ask | Refusal]) -> list[Answer | Refusal]:
        """In order. One that is refused, or was already, does not fail the rest."""
        answers: dict[int, Answer | Refusal] = {}
        done = asyncio.Event()

        def keep(at: int, *answer: *Answer) -> None:
            answers[at] = answer
            if len(answers) == len(asks):
                done.set()

        for at, ask in enumerate(asks):
            try:
                if isinstance(ask, Refusal):
                    raise ask
                self.submit(ask, partial(keep, at))
            except Refusal as refusal:
                answers[at] = refusal.with_traceback(None)
        if len(answers) < len(asks):
            await done.wait()
        return [answers[at] for at in range(len(asks))]
