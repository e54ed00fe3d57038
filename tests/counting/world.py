"""Seeded experiments, answers and events, in plain Python, and their way into an engine."""

import random
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from allocator.core import editing
from allocator.core.cells import Cell
from allocator.core.definition import Definition
from allocator.core.events import Event
from allocator.core.experiment import Phase
from allocator.core.outcome import Entry
from allocator.counting.engine import Portion
from allocator.counting.sources import COLUMNS
from allocator.store.archive.tables import tables_of
from allocator.store.batches import Answers, Events
from allocator.store.disk.journal import Frame
from allocator.store.redis.stream import Batch

START = 1_800_000_000_000
SPAN = 60_000
NOW = START + 100 * SPAN
GUARD = {"guardrail": True}
METRICS = [
    {"key": "bought", "event": "buy", "window": "20s"},
    {"key": "spent", "event": "buy", "type": "value", "window": "30s"} | GUARD,
    {"key": "seen", "event": "see", "window": "7d"},
    {"key": "views", "event": "see", "type": "count", "after": "5s", "window": "40s", "cap": 2},
    {"key": "rate", "event": "buy", "type": "ratio", "per": "see", "where": {"os": {"not": ["web"]}}},
    {
        "key": "order",
        "event": "buy",
        "type": "mean",
        "currency": "USD",
        "cap": 12,
        "where": {"value": {"lt": 1e6}},
    }
    | GUARD,
]


class Answer(NamedTuple):
    experiment: str
    user: str
    time: int
    cell: Cell
    draw: str | None = None  # its assignment id, if it is a per-request draw
    country: str | None = None
    propensity: float = 0.5


class Sent(NamedTuple):
    event: str
    time: int
    value: float | None = None
    user: str | None = None
    anonymous: str | None = None
    event_id: str | None = None
    draw: str | None = None
    only_in: str | None = None  # it had only the assignment id of this experiment's answer to `user`
    properties: str | None = None  # as the log has them
    currency: str | None = None


def experiment(key, closed_at=None, opened_at=START, metrics=METRICS, dimensions=("country",), **fields):
    variants = [{"key": "a"}, {"key": "b"}]
    definition = Definition(variants=variants, metrics=metrics, dimensions=list(dimensions), **fields)
    created = editing.create(key, definition, START, f"{digest(key):016x}", "00" * 16).experiment
    return created.but(phases={"live": Phase(id=1, opened_at=opened_at, closed_at=closed_at)})


def experiments():
    return {
        one.key: one
        for one in (
            experiment("lasting"),
            experiment("short", opened_at=START + SPAN // 4, closed_at=START + 3 * SPAN // 4),
            experiment("reshuffled", reshuffle_every="10s"),
            experiment("often-reshuffled", reshuffle_every="2s"),
            experiment("draws", unit="request"),
        )
    }


def random_facts(seed, users=25, answers=150, events=300):
    """No two answers share a time. An event_id is used again only by a true copy, or by another person."""
    rng, catalog = random.Random(seed), experiments()
    names = [f"u{number}" for number in range(users)]
    answered = []
    for number, time in enumerate(rng.sample(range(START, START + SPAN), answers)):
        key = rng.choice(list(catalog))
        cell = Cell(rng.choice([0, 0, 0, 1, 2, 3]), rng.randrange(2), rng.randint(1, 3))
        time = max(time, catalog[key].phases["live"].opened_at + number)
        draw, country = f"r{number}" if key == "draws" else None, rng.choice(["KR", "US", None])
        answered.append(Answer(key, rng.choice(names), time, cell, draw, country, rng.choice([0.5, 0.25])))
    draws = [answer for answer in answered if answer.draw]
    sent = []
    for number in range(events):
        value = rng.choice([None, 0, 0.1, 0.2, -0.3, 5, -5, 1e9, -1e9, round(rng.lognormvariate(2, 1), 2)])
        event = Sent(
            rng.choice(["buy", "buy", "see", "other"]), rng.randrange(START - 30_000, START + 2 * SPAN), value
        )
        user, other = rng.sample(names, 2)
        ids = rng.choice(
            [
                {"user": user},
                {"user": user},
                {"anonymous": user},
                {"user": user, "anonymous": other},
                {"user": f"never-{user}", "anonymous": user},
                {"user": user, "only_in": rng.choice(list(catalog))},
                {"draw": rng.choice(draws).draw},
                {"draw": rng.choice(draws).draw, "user": user},
            ]
        )
        event = event._replace(
            properties=rng.choice([None, '{"os":["ios"]}', '{"os":["ios","web"]}']),
            currency=rng.choice([None, "USD", "USD", "JPY"]),
        )
        sent.append(event._replace(event_id=rng.choice([None, f"e{number}"]), **ids))
    return answered, sent


def digest(text):
    return text and xxh3_64_intdigest(text.encode())


def load(engine, catalog, facts):
    engine.load([portion_of(batches_of(catalog, facts, engine.loaded))], tallied=0)


def portion_of(batches):
    tables = ((kind, table.select(COLUMNS[kind])) for kind, table in tables_of(batches) if kind in COLUMNS)
    return Portion(batches[0].number - 1, batches[-1].number, tables)


def batches_of(catalog, facts, after):
    """One of the answers and one of the events, by the code that the log's stream uses."""
    batches = []
    for kind, mine in (("assignments", Answer), ("events", Sent)):
        if some := [fact for fact in facts if isinstance(fact, mine)]:
            batch = (
                _answers(catalog, some)
                if mine is Answer
                else Events(NOW, [_event(catalog, one) for one in some])
            )
            batches.append(Batch(after + len(batches) + 1, kind, msgspec.msgpack.encode(batch)))
    return batches


def _answers(catalog, answers):
    frames = []
    for serial, answer in enumerate(answers):
        one = catalog[answer.experiment]
        periods = one.periods("live")
        book, cell = periods.book(periods.number(answer.time)), answer.cell
        entry = Entry(
            one.key, one.generation, "live", "ab"[cell.slot], "split", True, answer.propensity, cell.epoch,
            None, book, cell.pack(),
        )  # fmt: skip
        tickets = {0: answer.draw} if answer.draw else {}
        attributes = [msgspec.json.encode({"country": answer.country})] if answer.country else []
        records, users = [msgspec.msgpack.encode(entry)], [answer.user.encode()]
        frames.append(Frame(answer.time, serial, records, users, tickets, True, attributes))
    return Answers.of("0", [msgspec.msgpack.encode(frame) for frame in frames])


def _event(catalog, sent):
    return Event(
        event=sent.event,
        timestamp=sent.time,
        value=sent.value,
        user_id=None if sent.only_in else sent.user,
        anonymous_id=sent.anonymous,
        event_id=sent.event_id,
        user_digest=digest(sent.user),
        anonymous_digest=digest(sent.anonymous),
        event_digest=digest(sent.event_id),
        draw_digest=digest(sent.draw),
        generation=catalog[sent.only_in].generation if sent.only_in else None,
        properties=sent.properties,
        currency=sent.currency,
    )
