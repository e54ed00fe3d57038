"""Answers that need the ledger. Waiting requests share a round trip, and none waits long for Redis."""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter

from xxhash import xxh3_64_digest

from allocator.core.cells import Book, Cell
from allocator.core.decision import Plan
from allocator.core.errors import Refusal, Unavailable
from allocator.core.experiment import Epoch
from allocator.core.outcome import Needs, Outcome
from allocator.service.assign.recorder import Recorder, Reply
from allocator.service.node import Node
from allocator.store.redis.ledger import NO_CELL, REFUSED, Offers

# The deadline comes in two parts. Had this process itself been held up for all of the first, the second
# lets it read a reply that has long since come.
_DEADLINE_SECONDS, _GRACE_SECONDS = 0.08, 0.02
_PROBE_SECONDS = 0.05
_PER_CALL = 500
_REMEMBERED_UNITS = 100_000
_REMEMBERED_EPOCHS = 20_000
_log = logging.getLogger(__name__)

# The plan, what it asked for, the user as text, bytes and digest, the attributes to log, where to reply, and
# whether it is a peek.
Question = tuple[Plan, Outcome, str, bytes, bytes, bytes, Reply, bool]


@dataclass
class _Route:
    waiting: list[Question] = field(default_factory=list)
    since: float = 0.0
    task: asyncio.Task[None] | None = None
    down: bool = False


class Claims:
    def __init__(self, node: Node, recorder: Recorder) -> None:
        self._node = node
        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._routes: defaultdict[int, _Route] = defaultdict(_Route)
        # Cells that Redis has confirmed, by book and digest. The older half is dropped whole.
        self._recent: defaultdict[Book, dict[bytes, bytes]] = defaultdict(dict)
        self._older: defaultdict[Book, dict[bytes, bytes]] = defaultdict(dict)
        self._remembered = 0
        self._epochs: dict[tuple[str, int], Epoch] = {}
        self._ledger_version = node.snapshot.ledger_version
        node.on_tick.append(self._follow_ledger_version)

    def ask(
        self,
        plan: Plan,
        asked: Outcome,
        user: str,
        encoded: bytes,
        attributes: bytes,
        reply: Reply,
        peek: bool,
    ) -> None:
        digest = xxh3_64_digest(encoded)
        question = (plan, asked, user, encoded, digest, attributes, reply, peek)
        cell = self._recent[plan.book].get(digest) or self._older[plan.book].get(digest)
        if cell and (outcome := self._settled(plan, asked, encoded, cell)):
            self._answer(question, outcome)
            return
        number = digest[7] % self._node.client.known_routes
        route = self._routes[number]
        if route.down:
            self._answer(question, plan.fallback(encoded, asked))
            return
        if not route.waiting:
            route.since = perf_counter()
        route.waiting.append(question)
        if route.task is None:
            route.task = self._loop.create_task(self._serve(number, route))

    async def warm(self) -> None:
        """Connect ahead of the first request, whose deadline a TLS handshake could use up."""
        routes = range(await self._node.client.routes())
        await asyncio.gather(*(self._probe(number) for number in routes))

    def close(self) -> None:
        for route in self._routes.values():
            if route.task:
                route.task.cancel()

    def _follow_ledger_version(self) -> None:
        if self._ledger_version != self._node.snapshot.ledger_version:
            self._ledger_version, self._epochs = self._node.snapshot.ledger_version, {}
            self._recent, self._older, self._remembered = defaultdict(dict), defaultdict(dict), 0

    async def _serve(self, number: int, route: _Route) -> None:
        while route.waiting:
            questions, route.waiting = route.waiting[:_PER_CALL], route.waiting[_PER_CALL:]
            since = route.since
            try:
                answers = await self._in_time(number, questions)
            except Exception as error:
                _log.warning(
                    "Answering `fallback` until Redis is back: %s",
                    error or "No answer in time.",
                    exc_info=not isinstance(error, Unavailable | TimeoutError),
                )
                questions, route.waiting, route.down = questions + route.waiting, [], True
                answers = [(one, one[0].fallback(one[3], one[1])) for one in questions]
            for question, outcome in answers:
                self._answer(question, outcome)
            self._recorder.flush(since)
            # Requests that came while these were being answered can still share the next round trip.
            await asyncio.sleep(0)
        while route.down and not await self._probe(number):
            await asyncio.sleep(_PROBE_SECONDS)
        route.task, route.down = None, False

    async def _probe(self, number: int) -> bool:
        try:
            async with asyncio.timeout(1):
                await self._node.ledger.claim(number, [])
        except (Unavailable, TimeoutError):
            return False
        return True

    async def _in_time(self, number: int, questions: list[Question]) -> list[tuple[Question, Outcome]]:
        loop = self._loop
        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(
                _DEADLINE_SECONDS, lambda: deadline.reschedule(loop.time() + _GRACE_SECONDS)
            )
            try:
                return await self._consult(number, questions)
            finally:
                timer.cancel()

    async def _consult(self, number: int, questions: list[Question]) -> list[tuple[Question, Outcome]]:
        by_plan: defaultdict[Plan, list[Question]] = defaultdict(list)
        for question in questions:
            by_plan[question[0]].append(question)
        offers = [
            Offers(plan.book, plan.experiment.relies_on_backfill, b"".join(map(_offer, some)))
            for plan, some in by_plan.items()
        ]
        cells = await self._node.ledger.claim(number, offers, self._node.snapshot.last_seen.heartbeat)

        answers, unsettled, at = [], [], 0
        for plan, some in by_plan.items():
            remembered = self._recent[plan.book]
            for question in some:
                _, asked, _, encoded, digest, _, _, _ = question
                cell, at = cells[at : at + 5], at + 5
                # Once shipped, nobody enrols in the live phase again, so an absence is as lasting as a cell.
                if cell != REFUSED and (cell != NO_CELL or plan.experiment.shipment):
                    remembered[digest] = cell
                if outcome := self._settled(plan, asked, encoded, cell):
                    answers.append((question, outcome))
                else:
                    unsettled.append((question, cell))
        self._remembered += len(questions)
        if self._remembered > _REMEMBERED_UNITS:
            self._recent, self._older, self._remembered = defaultdict(dict), self._recent, 0
        return answers + await self._settle_slowly(unsettled) if unsettled else answers

    def _settled(self, plan: Plan, asked: Outcome, encoded: bytes, packed: bytes) -> Outcome | None:
        """None if the cell names an epoch or a variant that this process has yet to learn of."""
        if packed == asked.entry.cell:
            return asked
        if packed == NO_CELL:
            return plan.settle(encoded, asked, None, None)
        if packed == REFUSED:
            return plan.fallback(encoded, asked)
        cell, experiment = Cell.unpack(packed), plan.experiment
        current = experiment.epoch
        epoch = (
            current if cell.epoch == current.number else self._epochs.get((experiment.generation, cell.epoch))
        )
        return (
            plan.settle(encoded, asked, cell, epoch) if epoch and cell.slot < len(experiment.slots) else None
        )

    async def _settle_slowly(self, unsettled: list[tuple[Question, bytes]]) -> list[tuple[Question, Outcome]]:
        if len(self._epochs) > _REMEMBERED_EPOCHS:
            self._epochs.clear()
        wanted: defaultdict[Plan, set[Cell]] = defaultdict(set)
        for question, packed in unsettled:
            wanted[question[0]].add(Cell.unpack(packed))
        newest = {plan: await self._learn(plan, cells) for plan, cells in wanted.items()}
        answers = []
        for question, packed in unsettled:
            plan, asked, _, encoded, *_ = question
            outcome = self._settled(newest[plan], asked, encoded, packed)
            answers.append((question, outcome or plan.fallback(encoded, asked)))
        return answers

    async def _learn(self, plan: Plan, cells: set[Cell]) -> Plan:
        """Fetch the cells' epochs, and return a plan that knows their variants if there is one."""
        experiment = plan.experiment
        numbers = {cell.epoch for cell in cells}
        found = {
            epoch.number: epoch for epoch in await self._node.catalog.epochs(experiment.generation, numbers)
        }
        for number in numbers:
            # A node that died with its disk can have taken an epoch with it.
            self._epochs[experiment.generation, number] = found.get(number, experiment.epoch)
        if all(cell.slot < len(experiment.slots) for cell in cells):
            return plan
        await self._node.snapshot.refresh()
        try:
            newer = self._node.snapshot.plan(experiment.key)
        except Refusal:
            return plan
        return newer if type(newer) is type(plan) and newer.book == plan.book else plan

    def _answer(self, question: Question, outcome: Outcome) -> None:
        _, _, user, encoded, _, attributes, reply, peek = question
        if peek:
            self._loop.call_soon(reply, outcome, user, None)
        else:
            self._recorder.record(outcome, user, encoded, attributes, reply)


def _offer(question: Question) -> bytes:
    _, asked, _, _, digest, _, _, peek = question
    return digest + (asked.entry.cell or NO_CELL if asked.needs is Needs.CLAIM and not peek else NO_CELL)
