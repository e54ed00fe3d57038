import asyncio
import shutil
from contextlib import closing

import pytest

from allocator.core import limits
from allocator.core.errors import Invalid, Unavailable
from allocator.web.api.spool import Room, Spool
from allocator.web.api.turns import Turns

LARGE, MEGABYTE = limits.BODY_BYTES, b"x" * (1 << 20)


async def work(turns, size, until=None):
    async with turns.take(size):
        if until is not None:
            await until
    return "done"


async def started(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    await asyncio.sleep(0)
    return tasks


def test_large_bodies_wait_for_each_other_and_smaller_ones_pass():
    async def run():
        turns, held = Turns(), asyncio.Future()
        first, second = await started(work(turns, LARGE, held), work(turns, LARGE))
        assert [await work(turns, size) for size in (100, 1 << 20)] == ["done", "done"]
        assert not second.done()
        held.set_result(None)
        assert [await first, await second] == ["done", "done"]

    asyncio.run(run())


def test_past_the_limit_a_body_is_refused_without_waiting():
    async def run():
        turns, held = Turns(), asyncio.Future()
        queued = await started(*(work(turns, LARGE, held) for _ in range(limits.BODIES_BYTES // LARGE + 1)))
        with pytest.raises(Unavailable, match=f"Over {limits.BODIES_BYTES} bytes"):
            await work(turns, LARGE)
        held.set_result(None)
        assert set(await asyncio.gather(*queued)) == {"done"}

    asyncio.run(run())


def test_one_that_gives_up_or_is_cancelled_leaves_its_place(monkeypatch):
    async def run():
        turns, held = Turns(), asyncio.Future()
        first, called, waiting = await started(*(work(turns, LARGE, held) for _ in range(3)))
        monkeypatch.setattr(limits, "TURN_SECONDS", 0)
        with pytest.raises(Unavailable, match="kept this one waiting"):
            await work(turns, LARGE)
        waiting.cancel()
        first.add_done_callback(lambda _: called.cancel())
        held.set_result(None)
        await asyncio.wait([first, called, waiting])
        assert called.cancelled()
        assert await work(turns, LARGE) == "done"

    asyncio.run(run())


@pytest.mark.parametrize(("failure", "shared"), [(Unavailable("Down."), True), (Invalid("Bad."), False)])
def test_those_waiting_share_an_outage_but_not_a_bad_body(failure, shared):
    async def run():
        turns, held = Turns(), asyncio.Future()
        tasks = await started(work(turns, LARGE, held), work(turns, LARGE))
        held.set_exception(failure)
        results = await asyncio.gather(*tasks, return_exceptions=True)
        assert list(map(str, results)) == [failure.detail, "Down." if shared else "done"]
        assert await work(turns, LARGE) == "done"

    asyncio.run(run())


def test_what_memory_has_no_room_for_waits_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BODIES_MEMORY", len(MEGABYTE))
    room, chunks = Room(tmp_path), [MEGABYTE, b"y", b"z"]
    with closing(Spool(room)) as spool:
        for chunk in chunks:
            spool.write(chunk)
        assert (room.in_memory, spool.rewound().read()) == (0, b"".join(chunks))
    assert (room, list(tmp_path.iterdir())) == (Room(tmp_path), [])


@pytest.mark.parametrize("short_of", ["room", "disk"])
def test_with_no_room_only_large_bodies_are_refused(tmp_path, monkeypatch, short_of):
    if short_of == "room":
        room = Room(tmp_path, in_all=limits.BODIES_BYTES)
    else:
        room, full = Room(tmp_path, in_memory=limits.BODIES_MEMORY), shutil.disk_usage("/")._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with closing(Spool(room)) as large, closing(Spool(room)) as small:
        with pytest.raises(Unavailable, match="bytes of bodies are waiting"):
            large.write(MEGABYTE)
        small.write(b"{}")
        assert small.rewound().read() == b"{}"
