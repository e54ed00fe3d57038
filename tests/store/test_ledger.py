"""The ledger's scripts, held against a dictionary that does the same sums plainly."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from allocator.core.cells import CLOCK_SKEW, Book, Cell, Group
from allocator.core.outcome import Entry
from allocator.service import clock
from allocator.store.redis import identity
from allocator.store.redis.client import Client
from allocator.store.redis.counts import Column, read_counts
from allocator.store.redis.ledger import ENROLMENT, EVENT, NO_CELL, Ledger, Measure
from tests.harness.redis import RedisServer

WINDOW = 100_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as running:
        yield running


def on_ledger(server, scenario):
    async def main():
        server.client.flushall()
        client = Client(server.url, replicas=False)
        client.store = await identity.join(client)
        try:
            await scenario(Ledger(client), client)
        finally:
            await client.close()

    asyncio.run(main())


def job(book, cell, digests, times):
    rows = np.zeros(len(digests), ENROLMENT)
    rows["digest"], rows["cell"] = digests, cell.pack()
    rows["time_high"], rows["time_low"] = np.divmod(times, 1 << 32)
    return Entry(
        "e", book.generation, "live", "v", "split", True, 0.5, 1, None, book, cell.pack(), False, False
    ), rows


async def table(client, column, metric=0):
    (counts,) = await read_counts(client, [("g", 1)])
    return counts.table(column, metric, 70, 2)[Group.COMPARED]


def test_the_first_enrolment_stands_while_the_table_grows(server):
    async def scenario(ledger, client):
        rng, book, first = np.random.default_rng(1), Book("g", 1), {}
        everyone = rng.integers(1, 2**64, 60_000, "u8")
        for epoch in range(1, 70):
            cell, digests = Cell(Group.COMPARED, epoch % 2, epoch), rng.choice(everyone, 2_000)
            await ledger.enrol([job(book, cell, digests, 1_000 + epoch)])
            for digest in digests.tolist():
                first.setdefault(digest, epoch)
        rows = await ledger.units(book, everyone)
        assert rows["epoch_low"].tolist() == [first.get(digest, 0) for digest in everyone.tolist()]
        users = await table(client, Column.USERS)
        assert {epoch: users[epoch, epoch % 2] for epoch in range(1, 70)} == Counter(first.values())
        assert users.sum() == len(first)
        assert max(map(server.client.hlen, server.client.scan_iter("*:u[0-9]*", 5_000))) < 128

    on_ledger(server, scenario)


def test_a_claim_holds_the_cell_but_counts_only_once_it_is_logged(server):
    async def scenario(ledger, client):
        book, digest = Book("g", 1), (77).to_bytes(8)
        one, other = Cell(Group.COMPARED, 0, 1), Cell(Group.COMPARED, 1, 2)
        offers = digest + NO_CELL + digest + one.pack() + digest + other.pack()
        assert await ledger.claim(0, [(book, offers)]) == NO_CELL + one.pack() * 2
        assert (await table(client, Column.USERS)).sum() == 0
        for time in (5_000, 3_000, 4_000):
            await ledger.enrol([job(book, one, [77], time)])
        assert (await table(client, Column.USERS))[1].tolist() == [1, 0]
        assert (await ledger.units(book, np.array([77])))["time_low"] == 3_000

    on_ledger(server, scenario)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["conversion", "value"])
def test_sums_do_not_depend_on_order_or_on_replays(server, kind, seed):
    async def scenario(ledger, client):
        rng, book, since = np.random.default_rng(seed), Book("g", 1), 10**12
        users = rng.integers(1, 2**64, 3_000, "u8")
        await ledger.enrol([job(book, Cell(Group.COMPARED, 1, 33), users[:2_500], since)])
        events = np.zeros(8_000, EVENT)
        events["digest"], events["value"] = rng.choice(users, 8_000), rng.choice([-9.5, 0, 9.5, 20.25], 8_000)
        events["time"] = since + rng.choice(
            [-CLOCK_SKEW - 1, -CLOCK_SKEW, 999, 1_000, WINDOW, WINDOW + 1], 8_000
        )
        events["token"] = rng.integers(1, 2**64, 8_000, "u8")

        totals, delays, known = Counter(), {}, set(users[:2_500].tolist())
        for digest, time, value, *_ in events.tolist():
            counts = value >= 0 if kind == "conversion" else value != 0
            if digest in known and -CLOCK_SKEW <= time - since <= WINDOW and counts:
                totals[digest] = 1 if kind == "conversion" else totals[digest] + value
                delays[digest] = min(delays.get(digest, 99), int(max(time - since, 0) // 1000).bit_length())

        measure = Measure(book, 2, kind, WINDOW, "ledger")
        for _ in range(2):
            await ledger.fold([(measure, rng.permutation(events))], again=False)
        values = np.array(list(totals.values()), float)
        assert (await table(client, Column.NONZERO, 2))[33, 1] == np.count_nonzero(values)
        if kind == "value":
            assert (await table(client, Column.TOTAL, 2))[33, 1] == values.sum()
            assert (await table(client, Column.SQUARES, 2))[33, 1] == (values**2).sum()
        by_delay = (await table(client, Column.DELAYS, 2))[:, 1]
        assert {at: count for at, count in enumerate(by_delay) if count} == Counter(delays.values())
        assert sorted((await ledger.sample_states([book], 2, 10**6))["total"]) == sorted(values)

    on_ledger(server, scenario)


def test_huge_values_that_are_refunded_leave_no_trace_in_the_variance(server):
    async def scenario(ledger, client):
        book, users = Book("g", 1), np.arange(1, 7, dtype="u8")
        await ledger.enrol([job(book, Cell(Group.COMPARED, 1, 33), users, 1_000)])
        events = np.zeros(9, EVENT)
        events["digest"], events["time"] = [*users, 1, 2, 3], 2_000
        events["value"] = [1e9, 987_654_321.5, 1e9 - 1, 3, 4, 5, -1e9, -987_654_321.5, 2 - 1e9]
        for event in np.split(events, 3):
            await ledger.fold([(Measure(book, 0, "value", WINDOW, "ledger"), event)], again=False)
        assert (await table(client, Column.SQUARES))[33, 1] == 1 + 9 + 16 + 25

    on_ledger(server, scenario)


def test_every_key_of_an_expiring_book_expires(server):
    async def scenario(ledger, _):
        book, digests = (
            Book("g", 1, 7, clock.now() + 600_000),
            np.random.default_rng(2).integers(1, 2**64, 9_000, "u8"),
        )
        await ledger.claim(0, [(book, (5).to_bytes(8) + Cell(0, 0, 1).pack())])
        await ledger.enrol([job(book, Cell(0, 0, 1), digests, 1_000)])
        events = np.zeros(len(digests), EVENT)
        events["digest"], events["token"], events["time"], events["value"] = digests, digests, 2_000, 1
        await ledger.fold([(Measure(book, 0, "value", WINDOW, "ledger"), events)], again=False)
        keys = list(server.client.scan_iter("*:g:1:7:*", 5_000))
        assert len(keys) > 500
        assert {server.client.pexpiretime(key) for key in keys} == {book.expires_at}

    on_ledger(server, scenario)
