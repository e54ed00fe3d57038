"""The real archiver, in a process that archives without rest and gets `kill -9` at one moment of its first
compaction. Those moments are too short to hit from outside. Its argument names one.
"""

import asyncio
import os
import signal
import sys

import msgspec

from allocator.service.log.archiver import Archiver
from allocator.service.log.cut_writer import CutWriter
from allocator.service.node import Node
from allocator.service.recovery.reconciler import Reconciler
from allocator.service.settings import Settings
from allocator.store.archive.files import Archive
from allocator.store.archive.writing import VolumeWriter
from allocator.store.redis.stream import Stream


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def writing():
    """The new files have their rows, and no footers."""
    merge, finish = Archive.merge, VolumeWriter.finish

    def doomed_merge(*arguments):
        VolumeWriter.finish = lambda writer: die(finish(writer))
        merge(*arguments)

    Archive.merge = doomed_merge


def written():
    Stream.replace = die


def listed():
    Archive.delete = die


def deleting():
    delete = Archive.delete
    Archive.delete = lambda archive, volume: die(delete(archive, volume))


def publishing():
    """One kind's file is in place, and the others are not."""
    publish = Archive.publish

    def doomed_publish(archive, volume):
        if volume.level:
            die(publish(archive, msgspec.structs.replace(volume, kinds=volume.kinds[:1])))
        publish(archive, volume)

    Archive.publish = doomed_publish


async def archive_without_rest():
    node = Node(Settings().model_copy(update={"archive_every": "0s"}))
    await node.snapshot.refresh()
    reconciler, writer = Reconciler(node), CutWriter(node)
    archiver = Archiver(node, reconciler, writer.written)
    while True:
        await reconciler.step()
        await writer.step()
        if writer.written.is_set():
            await archiver.step()
        await asyncio.sleep(0.02)


if __name__ == "__main__":
    {moment.__name__: moment for moment in (writing, written, listed, deleting, publishing)}[sys.argv[1]]()
    asyncio.run(archive_without_rest())
