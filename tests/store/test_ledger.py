import asyncio

import numpy as np
import pytest

from allocator.core.cells import Book, Cell, Group
from allocator.service import clock
from allocator.store.redis import identity
from allocator.store.redis.client import Client
from allocator.store.redis.ledger import NO_CELL, REFUSED, Enrolments, Ledger, Offers, packed_cells
from tests.harness.redis import RedisServer

BOOK = Book("g", 1)
ONE, OTHER = Cell(Group.COMPARED, 0, 1), Cell(Group.RANDOM, 1, 70_000)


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
            await scenario(Ledger(client))
        finally:
            await client.close()

    asyncio.run(main())


async def enrol(ledger, cell, digests, book=BOOK):
    digests = np.array(digests, np.uint64)
    cells = packed_cells(*(np.full(len(digests), part) for part in cell))
    await ledger.enrol([Enrolments(book, digests, np.full(len(digests), 1_000), cells)])


async def claim(ledger, *offers, book=BOOK, after_backfill=False):
    rows = b"".join(digest.to_bytes(8) + (cell.pack() if cell else NO_CELL) for digest, cell in offers)
    cells = await ledger.claim(0, [Offers(book, after_backfill, rows)])
    return [cells[at : at + 5] for at in range(0, len(cells), 5)]


def test_the_first_enrolment_stands_while_the_table_grows(server):
    async def scenario(ledger):
        rng, first = np.random.default_rng(1), {}
        everyone = rng.integers(1, 2**64, 60_000, "u8").tolist()
        for epoch in range(1, 70):
            cell = Cell(Group.COMPARED, epoch % 2, epoch)
            digests = [everyone[at] for at in rng.integers(0, len(everyone), 2_000)]
            await enrol(ledger, cell, digests)
            for digest in digests:
                first.setdefault(digest, cell.pack())
        found = await claim(ledger, *((digest, None) for digest in everyone))
        assert found == [first.get(digest, NO_CELL) for digest in everyone]
        assert max(map(server.client.hlen, server.client.scan_iter("*:u[0-9]*", 5_000))) < 128

    on_ledger(server, scenario)


def test_the_first_claim_holds_until_a_logged_answer_says_otherwise(server):
    async def scenario(ledger):
        assert await claim(ledger, (77, None), (77, ONE), (77, OTHER)) == [NO_CELL, ONE.pack(), ONE.pack()]
        await enrol(ledger, OTHER, [77])
        await enrol(ledger, ONE, [77])
        assert await claim(ledger, (77, ONE)) == [OTHER.pack()]

    on_ledger(server, scenario)


def test_a_ledger_that_awaits_its_backfill_tells_only_what_it_holds(server):
    async def scenario(ledger):
        await enrol(ledger, ONE, [1])
        offers = (1, OTHER), (2, OTHER), (3, None)
        assert await claim(ledger, *offers, after_backfill=True) == [ONE.pack(), REFUSED, REFUSED]
        await ledger.note_backfilled(BOOK.generation)
        assert await claim(ledger, *offers, after_backfill=True) == [ONE.pack(), OTHER.pack(), NO_CELL]

    on_ledger(server, scenario)


def test_every_key_of_an_expiring_book_expires(server):
    async def scenario(ledger):
        book = Book("g", 1, 7, clock.now() + 600_000)
        await claim(ledger, (5, ONE), book=book)
        await enrol(ledger, ONE, np.random.default_rng(2).integers(1, 2**64, 9_000, "u8"), book)
        keys = list(server.client.scan_iter("*:g:1:7:*", 5_000))
        assert len(keys) > 200
        assert {server.client.pexpiretime(key) for key in keys} == {book.expires_at}

    on_ledger(server, scenario)
