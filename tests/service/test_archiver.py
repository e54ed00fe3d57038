import asyncio
from contextlib import aclosing

import msgspec
import pyarrow.parquet as pq
import pytest

from allocator.core.errors import Unavailable
from allocator.core.outcome import Entry
from allocator.service.log.archiver import Archiver
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.store.batches import Answers
from allocator.store.disk.journal import Frame
from allocator.store.redis import keys
from allocator.store.redis.stream import Tallies
from tests.harness.redis import RedisServer

ENTRY = Entry("key", "generation", None, "a", "draft", False, None, None, None, None, None)


async def log(node, writer):
    """Fifteen batches of one long answer each, which is more than one read takes."""
    for serial in range(15):
        frame = Frame(
            1_800_000_000_000, serial, [msgspec.msgpack.encode(ENTRY)], [writer.encode() * 12_000], {}
        )
        batch = msgspec.msgpack.encode(Answers.of(writer, [msgspec.msgpack.encode(frame)]))
        await node.stream.append(None, "assignments", [batch], 1 << 30, Tallies())


@pytest.mark.parametrize("reads_before", [1, 2])
def test_no_file_is_listed_from_a_log_that_redis_has_since_lost(tmp_path, reads_before):
    async def run():
        node = Node(Settings(data_dir=tmp_path / "data", redis_url=redis.url, archive_every="1s"))
        async with aclosing(node.client):
            await node.snapshot.refresh()
            await log(node, "lost")
            archiver, read, reads = Archiver(node), node.stream.read, 0

            async def read_and_go_back(*arguments):
                nonlocal reads
                reply = await read(*arguments)
                reads += bool(reply[1])
                if reply[1] and reads == reads_before:
                    redis.client.delete(keys.shared("log"), keys.shared("log:state"))
                    await log(node, "kept")
                return reply

            node.stream.read = read_and_go_back
            with pytest.raises(Unavailable, match="lost the end of the log"):
                await archive_all(archiver, node)
            await archive_all(archiver, node)

    with RedisServer(tmp_path / "redis") as redis:
        asyncio.run(run())
    (file,) = (tmp_path / "data").glob("archive/assignments/*/*")
    assert pq.read_table(file)["user_id"].to_pylist() == ["kept" * 12_000] * 15


async def archive_all(archiver, node):
    while (await node.stream.state()).bytes:
        await archiver.step()
        await asyncio.sleep(0.05)
