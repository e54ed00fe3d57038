"""Faults of the counter, and of the cache and the archive that it counts from."""

import os
import random
import resource
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import psutil

from allocator.store.redis import keys
from loadtest.faults import audit
from loadtest.faults.processes import ended, kill
from loadtest.faults.rig import external, fault, small_cache, small_disk, two_nodes
from loadtest.faults.storage import full
from tests.harness.serve import environment
from tests.harness.waiting import eventually

_DUCKDB_HEADERS, _DUCKDB_BLOCK = 3 * 4096, 256 << 10
_BLOCKS_OF_USER_IDS = """
    SELECT block_id FROM pragma_storage_info('first_answers') WHERE block_id >= 0
    GROUP BY ALL HAVING bool_and(column_name = 'user_id') ORDER BY block_id
"""


def counts_on(rig, node=None):
    """Wait until the report has every user of the split who has been answered so far."""
    node, key = node or rig.node, rig.traffic.keys["split"]
    answers = (told.answer for told in list(rig.traffic.told))
    users = len({one["user_id"] for one in answers if one["experiment"] == key and one["enrolled"]})
    eventually(lambda: node.total(key) >= users, 60)


def recovered(rig):
    """Other problems may be left from an earlier trial on these servers."""
    counts_on(rig)
    eventually(lambda: not any("count" in problem.lower() for problem in rig.node.status()["problems"]))


@contextmanager
def counter_down(node):
    """Gives its cache. `serve` is held meanwhile, or it would start another at once."""
    serve, (counter,) = psutil.Process(node.process.pid), node.children("counter")
    serve.suspend()
    try:
        counter.kill()
        eventually(lambda: ended([counter]) and counter.num_threads() == 1)  # the last holds its files
        yield node.data_dir / "cache"
    finally:
        serve.resume()
    eventually(lambda: bool(set(node.children("counter")) - {counter}))


def with_some_archived(rig):
    """So that counting again needs both the archive and the stream."""
    first = rig.traffic.events[0]["event"]
    eventually(lambda: first in audit.archived(rig.archive, "events").to_pydict().get("event", ()))
    counts_on(rig)


def overwrite(file, start=0, length=None):
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(random.Random(0).randbytes(length or max(file.stat().st_size - start, 0)))


def replace_updater(rig):
    kill(rig.node, "updater")
    rig.end_lease("archiver")


@fault(external)
def kill_counter(rig):
    counts_on(rig)
    kill(rig.node, "counter")
    rig.answering()
    recovered(rig)


@fault(external)
def cache_deleted(rig):
    with_some_archived(rig)
    with counter_down(rig.node) as cache:
        shutil.rmtree(cache)
        rig.working()
    recovered(rig)


@fault(external)
def cache_overwritten(rig):
    with_some_archived(rig)
    with counter_down(rig.node) as cache:
        for file in cache.glob("*.duckdb*"):
            overwrite(file)
        rig.working()
    recovered(rig)


@fault(external)
def cache_damaged_within(rig):
    """Its files still begin as they should: first the write-ahead log, and then the database."""
    with_some_archived(rig)
    with counter_down(rig.node) as cache:
        for file in cache.glob("*.wal"):
            overwrite(file, file.stat().st_size // 2)
    rig.working()
    recovered(rig)
    with counter_down(rig.node) as cache:
        (database,) = cache.glob("*.duckdb")
        duckdb.connect(database).execute("CHECKPOINT").close()
        overwrite(database, _DUCKDB_HEADERS)
    rig.working()
    recovered(rig)


def damage_user_ids(rig):
    """Only where the cache keeps them, which counting never reads. Returns their split and their number."""
    node, key, users = rig.node, rig.node.create(), [secrets.token_hex(32) for _ in range(30_000)]
    for start in range(0, len(users), 500):
        node.assign_all(key, users[start : start + 500])
    eventually(lambda: node.total(key) == len(users))
    with counter_down(node) as cache:
        (database,) = cache.glob("*.duckdb")
        with duckdb.connect(database) as connection:
            stored = connection.execute("CHECKPOINT").execute(_BLOCKS_OF_USER_IDS).fetchall()
        assert stored
        overwrite(database, _DUCKDB_HEADERS + stored[0][0] * _DUCKDB_BLOCK + 1_000, 100)
    return key, len(users)


@fault(external)
def cache_damaged_before_an_export(rig):
    key, users = damage_user_ids(rig)
    eventually(lambda: len(rig.node.export(key)) == users)
    recovered(rig)


@fault(external)
def counter_file_size_limit(rig):
    """Its writes fail, as on a full disk, with no need to mount one."""
    counts_on(rig)
    (counter,) = rig.node.children("counter")
    limits = counter.rlimit(resource.RLIMIT_FSIZE)
    counter.rlimit(resource.RLIMIT_FSIZE, (8_000, limits[1]))
    rig.reports("File too large")
    rig.working()
    counter.rlimit(resource.RLIMIT_FSIZE, limits)
    recovered(rig)


def reports_a_full_disk(rig, top_up):
    def reported():
        top_up()
        problems = " ".join(rig.node.status()["problems"])
        assert "cannot count, for its disk is full" in problems, problems

    eventually(reported)


@fault(small_cache)
def counter_disk_full(rig):
    counts_on(rig)
    with full(rig.disk) as top_up:
        reports_a_full_disk(rig, top_up)
        rig.working()
        kill(rig.node, "counter")
        rig.working()
        reports_a_full_disk(rig, top_up)
    recovered(rig)


@fault(small_disk)
def cache_made_on_a_full_disk(rig):
    """That leaves a file which is no database. Room is then made, but not much."""
    counts_on(rig)
    with ExitStack() as stack:
        with counter_down(rig.node) as cache:
            shutil.rmtree(cache)
            top_up = stack.enter_context(full(rig.disk))
        reports_a_full_disk(rig, top_up)
        rig.working()
    recovered(rig)


@fault(external)
def archive_file_missing(rig):
    """With the cache gone too, it cannot count. It must name the file, and show no smaller sums."""
    archive, away, key = rig.folder / "archive", rig.folder / "away", rig.traffic.keys["split"]
    with_some_archived(rig)
    (updater,) = rig.node.children("updater")

    def between_compactions():
        updater.resume()
        rig.answering()
        updater.suspend()
        return not any(archive.glob("pending/*"))

    # A compaction that had read the file already would make it needless.
    eventually(between_compactions)
    file = max(archive.glob("events/*/*.parquet"))
    with counter_down(rig.node) as cache:
        shutil.rmtree(cache)
        file.rename(away)
    replace_updater(rig)
    rig.reports(f"{file.relative_to(archive)} is missing")
    rig.working()
    assert rig.node.http.get(f"/admin/experiments/{key}/results").json()["error"] == "not_counted"
    away.rename(file)
    recovered(rig)


@fault(two_nodes)
def counting_node_dies(rig):
    """The other counts it all, from the archive that they share."""
    with_some_archived(rig)

    def counting_node():
        holder = rig.redis.client.get(keys.shared(keys.lease("counter")))
        holders = [node for node in rig.nodes if (node.data_dir / "node-id").read_bytes() == holder]
        assert holders, holder
        return holders[0]

    dead = eventually(counting_node)
    (alive,) = (node for node in rig.nodes if node is not dead)
    with rig.excusing("kills", "closings"):
        dead.kill_all()
        eventually(lambda: counting_node() is alive)
        rig.answering()
        users = alive.total(rig.traffic.keys["split"])
        eventually(lambda: alive.total(rig.traffic.keys["split"]) > users)
        dead.start()
    counts_on(rig, alive)
    rig.healthy()


@fault(two_nodes)
def counting_nodes_die_in_turn(rig):
    """The first then counts again, from a cache that has fallen behind."""
    for _ in rig.nodes:
        counting_node_dies(rig)


def compaction_killed(rig, moment):
    """What it leaves must hold no fact twice, and be enough to count from before any archiver is back."""
    with_some_archived(rig)
    rig.node.children("updater")[0].suspend()
    rig.end_lease("archiver")
    doomed = subprocess.run(
        [sys.executable, "-m", "loadtest.faults.doomed_archiver", moment],
        cwd=Path(__file__).parents[2],
        env=environment(**rig.node.settings),
        capture_output=True,
        timeout=90,
    )
    assert doomed.returncode == -signal.SIGKILL, doomed
    audit.check_archive(rig.archive)
    with counter_down(rig.node) as cache:
        shutil.rmtree(cache)
    rig.answering()
    counts_on(rig)
    replace_updater(rig)
    left = list((rig.folder / "archive").glob("pending/*"))
    for file in left:
        with suppress(FileNotFoundError):
            os.utime(file, (0, 0))  # only one that is an hour old is taken for abandoned
    eventually(lambda: not any(file.exists() for file in left))


@fault(external)
def kill_early_in_compaction(rig):
    """Redis still lists the small volumes."""
    for moment in ("writing", "written"):
        compaction_killed(rig, moment)


@fault(external)
def kill_midway_in_compaction(rig):
    """Redis lists the new volume, whose files are pending, and some of the small ones have gone."""
    compaction_killed(rig, "deleting")


@fault(external)
def kill_late_in_compaction(rig):
    """Just before the first small volume is deleted, and just after the last."""
    for moment in ("listed", "publishing"):
        compaction_killed(rig, moment)
