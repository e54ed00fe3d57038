"""Nodes and their Redis, in each shape that is supported, and a trial of one fault on them."""

import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from redis import Redis

from allocator.store.disk.datadir import DataDir
from allocator.store.redis import keys
from loadtest.faults import audit
from loadtest.faults.traffic import Traffic
from tests.harness.api import ids
from tests.harness.redis import RedisServer, certificates
from tests.harness.s3 import S3Server
from tests.harness.serve import Serve
from tests.harness.topologies import Cluster, Sentinels, signed_in, user
from tests.harness.waiting import eventually

FAULTS = {}


class Result(NamedTuple):
    answers: int
    events: int
    fallbacks: int
    cut: int
    unlogged: int
    redrawn: int
    longest_wait: float


def fault(shape):
    def register(function):
        FAULTS[function.__name__], function.shape = function, shape
        return function

    return register


class Rig:
    """Faults wait on conditions only. `amount` is how many answers make one stretch of traffic.
    Unless it is `patient`, the audit does not wait out the lease of an archiver that has died."""

    def __init__(self, folder, amount, patient=True):
        self.folder, self.amount, self.patient = folder, amount, patient
        self.nodes, self.redis, self.archive = [], None, (folder / "archive").as_uri()
        self.stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    @property
    def node(self):
        return self.nodes[0]

    def add_node(self, **settings):
        settings = {"archive": self.archive, "archive_every": "1s", **settings}
        self.nodes.append(self.stack.enter_context(Serve(self.folder / f"node{len(self.nodes)}", **settings)))

    def trial(self, inject):
        result = self.run(inject)
        for key in self.traffic.keys.values():
            eventually(partial(self.node.do, key, "stop"))
        return result

    def run(self, inject):
        self.excuses, self.traffic = audit.Excuses(), Traffic(self.nodes)
        self.notes, self.late = [], False
        with self.traffic as traffic:
            self.working()
            inject(self)
            self.working()
            traffic.stop_asking()
            eventually(lambda: not traffic.unsent and not traffic.posting, 60)
        if not self.patient and len(self.nodes) == 1:
            self.end_lease("archiver")
        longest_wait = audit.check_answers(traffic, self.excuses)
        unlogged, redrawn = eventually(lambda: audit.check_store(self.nodes[-1], traffic, self.excuses))
        eventually(lambda: audit.check_archived_traffic(self.archive, traffic, self.excuses), 60)
        for node in self.nodes:
            assert not re.search(r'File ".*/allocator/', node.output()), f"A traceback: {node.output()}"
        cut = sum(one.cause.startswith("cut") for one in traffic.broken)
        counts = (len(traffic.told), len(traffic.events), traffic.counts["fallback"], cut)
        return Result(*counts, unlogged, redrawn, longest_wait)

    def end_lease(self, name):
        """As if its time had run out. For a lone Redis."""
        private_url = DataDir(self.node.data_dir).private_redis_url()
        with Redis.from_url(self.redis.url if self.redis else private_url, protocol=2) as redis:
            redis.delete(keys.shared(keys.lease(name)))

    def expect(self, outcome, count=1):
        """Wait for more answers with this reason, or more posts of events with this status."""
        counts = self.traffic.counts
        target = counts[outcome] + count

        def seen():
            assert counts[outcome] >= target, f"too few of {outcome} in {counts}"

        eventually(seen, 90)

    def answering(self):
        self.expect("split", self.amount // 2)

    def working(self):
        self.expect(200, 2)
        self.expect("bandit", self.amount // 2)

    def degraded(self):
        """Splits go on, bandits fall back, and events are turned away."""
        self.expect(503)
        self.expect("fallback")
        self.answering()

    def reports(self, phrase, node=None):
        def reported():
            problems = (node or self.node).status()["problems"]
            assert any(phrase in problem for problem in problems), problems

        eventually(reported)

    def healthy(self):
        def no_problems():
            for node in self.nodes:
                assert node.status()["problems"] == []

        eventually(no_problems)

    @contextmanager
    def excusing(self, *kinds):
        span = [time.monotonic() - 1, None]
        for kind in kinds:
            getattr(self.excuses, kind).append(span)
        yield
        self.answering()
        span[1] = time.monotonic()


def private(rig):
    """One node with its own Redis, as `allocator serve` gives by default."""
    rig.add_node()


def crowded(rig):
    """With a million users in the ledger, which a bandit keeps."""
    private(rig)
    rig.crowd = rig.node.create(strategy="bandit")
    for part in range(100):
        rig.node.assign_all(rig.crowd, ids(10_000, f"{part}-"))
    eventually(lambda: rig.node.total(rig.crowd) == 1_000_000 and rig.node.status()["stream_bytes"] == 0, 60)


def external(rig, **settings):
    """One node, on a Redis that speaks only TLS, as a user with the least rights."""
    tls = certificates(rig.folder / "tls")
    rig.redis = rig.stack.enter_context(RedisServer(rig.folder / "redis", *user("app", "secret"), tls=tls))
    rig.add_node(redis_url=signed_in(rig.redis.url, "app", "secret"), **settings)


def cramped(rig):
    external(rig, journal_limit="1MiB", stream_limit="64KiB")


def two_nodes(rig):
    """Each is a user of its own, so that one can be cut off."""
    users = (*user("first", "secret"), *user("second", "secret"))
    rig.redis = rig.stack.enter_context(RedisServer(rig.folder / "redis", *users))
    for name in ("first", "second"):
        rig.add_node(redis_url=signed_in(rig.redis.url, name, "secret"), workers=1)


def sentinel(rig):
    rig.redis = rig.stack.enter_context(Sentinels(rig.folder / "redis", certificates(rig.folder / "tls")))
    for _ in range(2):
        rig.add_node(redis_url=rig.redis.url, workers=1)


def cluster(rig):
    rig.redis = rig.stack.enter_context(Cluster(rig.folder / "redis", tls=certificates(rig.folder / "tls")))
    for _ in range(2):
        rig.add_node(redis_url=rig.redis.url, workers=1)


def s3(rig):
    rig.s3 = rig.stack.enter_context(S3Server(rig.folder / "s3"))
    rig.archive = rig.s3.uri
    two_nodes(rig)


def small_disk(rig, shape=external, folder="data"):
    """The node's data directory is a file system of its own. It needs the right to mount one."""
    rig.disk = rig.folder / "node0" / folder
    rig.disk.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", rig.disk], check=True)
    rig.stack.callback(subprocess.run, ["umount", "--lazy", rig.disk], check=True)
    shape(rig)


def small_private_disk(rig):
    small_disk(rig, private)


def small_cache(rig):
    """Only the counter is on the small disk."""
    small_disk(rig, folder="data/cache")
