"""Faults of the disk, the journal and the archive."""

import errno
import resource
import signal
from contextlib import contextmanager

from allocator.store.disk.journal import ANSWERS_SUFFIX, EVENTS_SUFFIX, FRAME_HEAD
from loadtest.faults import audit
from loadtest.faults.outages import stopped
from loadtest.faults.processes import kill
from loadtest.faults.rig import cramped, external, fault, s3, small_disk, small_private_disk
from tests.harness.waiting import eventually


@contextmanager
def full(disk):
    def top_up():
        with (disk / "filler").open("ab", buffering=0) as filler:
            try:
                while filler.write(bytes(1 << 16)):
                    pass
            except OSError as error:
                assert error.errno == errno.ENOSPC

    top_up()
    yield top_up
    (disk / "filler").unlink()


def spilling(rig, top_up):
    """Draining frees some of the disk, which whatever filled it would take too."""

    def spilt():
        top_up()
        return rig.node.status()["journal_spilling"]

    eventually(spilt)


@fault(small_disk)
def disk_full(rig):
    with full(rig.disk) as top_up:
        spilling(rig, top_up)
        rig.working()
        with rig.excusing("kills"):
            kill(rig.node, "worker")
        with rig.excusing("kills", "outages"):
            rig.node.kill_all()
            top_up()
            rig.node.start()
        spilling(rig, top_up)
        rig.working()
    rig.healthy()


@fault(small_private_disk)
def disk_full_under_private_redis(rig):
    with full(rig.disk) as top_up:
        spilling(rig, top_up)
        eventually(lambda: top_up() or not rig.node.status()["redis_up"])
        rig.degraded()
    rig.healthy()


@fault(cramped)
def file_size_limit(rig):
    """Writes come up short, as on a full disk, with no need to mount one."""
    workers = rig.node.children("worker")
    limits = workers[0].rlimit(resource.RLIMIT_FSIZE)
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, (8_000, limits[1]))
    rig.reports("shared memory")
    rig.working()
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, limits)


@fault(cramped)
def journal_limit(rig):
    """This one loses answers, and must count exactly those."""
    before = rig.node.metric("allocator_unlogged_answers_total")
    with stopped(rig.redis):
        while rig.node.metric("allocator_unlogged_answers_total") == before:
            rig.traffic.burst(2_000)
        rig.reports("could not be logged")
        rig.degraded()
    eventually(lambda: rig.node.metric("allocator_journal_held_answers") == 0, 60)
    rig.working()
    rig.excuses.unlogged = rig.node.metric("allocator_unlogged_answers_total") - before


@fault(cramped)
def archive_unwritable(rig):
    """For so long that the stream fills, and answers have to wait in the journal."""
    archive, away = rig.folder / "archive", rig.folder / "away"
    eventually(lambda: audit.check_archive(rig.archive))
    updater = rig.node.children("updater")[0]
    updater.suspend()
    archive.rename(away)
    archive.touch()
    updater.resume()
    rig.reports("archive")
    while "The log's stream is full" not in rig.node.output():
        rig.traffic.burst(1_000)
        rig.answering()
    rig.working()
    archive.unlink()
    away.rename(archive)


@fault(external)
def torn_record(rig):
    """Each segment ends in half a record, as if its writer had died in the middle of it."""
    with stopped(rig.redis):
        rig.degraded()
        with rig.excusing("kills", "outages"):
            rig.node.kill_all()
            segments = [
                *(rig.node.data_dir / "journal").glob(f"*{ANSWERS_SUFFIX}"),
                *(rig.node.data_dir / "journal").glob(f"*{EVENTS_SUFFIX}"),
            ]
            for segment in segments:
                with segment.open("ab") as file:
                    file.write(FRAME_HEAD.pack(200, 1) + bytes(100))
            rig.node.start()
    eventually(lambda: rig.node.metric("allocator_journal_damaged_records_total") == len(segments))


@fault(s3)
def s3_stopped(rig):
    archived = eventually(lambda: audit.check_archive(rig.archive))
    rig.s3.__exit__()
    eventually(lambda: any(node.metric("allocator_archive_failing") for node in rig.nodes), 90)
    rig.working()
    rig.s3.__enter__()
    eventually(lambda: audit.check_archive(rig.archive) > archived, 90)


@fault(s3)
def s3_paused(rig):
    rig.s3.process.send_signal(signal.SIGSTOP)
    rig.working()
    rig.s3.process.send_signal(signal.SIGCONT)
