"""Redis as it runs in production: behind Sentinels, as a Cluster, and with a user of the least rights."""

from contextlib import ExitStack

from tests.harness.redis import REDIS_SERVER, RedisServer, free_port
from tests.harness.waiting import eventually

# docs/redis.md gives this rule.
LEAST_RIGHTS = """
    ~allocator:* +eval +evalsha +time +wait +scan +type +exists +del +unlink +expire +pexpireat
    +get +set +incrby +hget +hmget +hgetall +hset +hsetnx +hincrby +hdel +lindex
    +llen +lrange +lpush +rpush +ltrim +zadd +zrem +zrange +zrangebyscore +xadd +xrange +xread +xtrim
    +cluster|slots
""".split()  # noqa: SIM905

_QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


def user(name, password):
    """Options for a server."""
    return ("--user", name, "on", f">{password}", *LEAST_RIGHTS)


def signed_in(url, name, password):
    return url.replace("://", f"://{name}:{password}@", 1)


def is_primary(server):
    return server.process.poll() is None and server.client.info("replication")["role"] == "master"


def has_replicas(server, count):
    """In step, and known to be: WAIT counts only those."""
    replicas = [one for one in server.client.info("replication").values() if isinstance(one, dict)]
    return sum(one["state"] == "online" and one["offset"] > 0 for one in replicas) == count


class _Group:
    def __enter__(self):
        with ExitStack() as stack:
            self._form(stack.enter_context)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()


class _Sentinel(RedisServer):
    def _command(self):
        file = self.folder / "sentinel.conf"
        if not file.exists():
            file.write_text("\n".join(self.options))
        return [REDIS_SERVER, str(file), "--sentinel", *self._network()]


class Sentinels(_Group):
    """A primary, two replicas and three Sentinels, which have a password of their own."""

    def __init__(self, folder, tls=None):
        self._folder, self._tls = folder, tls

    def _form(self, start):
        options = (*_QUICK_SYNC, *user("app", "secret"))
        first = start(RedisServer(self._folder / "0", *options, tls=self._tls))
        follow = ("--replicaof", "127.0.0.1", str(first.port))
        replicas = [start(RedisServer(self._folder / n, *options, *follow, tls=self._tls)) for n in "12"]
        self.servers = [first, *replicas]
        first.client.set("first", "write")
        eventually(lambda: has_replicas(first, 2))
        rules = (
            f"sentinel monitor main 127.0.0.1 {first.port} 2",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
            "user asker on >other-secret +sentinel|get-master-addr-by-name",
        )
        self.sentinels = [start(_Sentinel(self._folder / n, *rules, tls=self._tls)) for n in "abc"]
        hosts = ",".join(f"127.0.0.1:{one.port}" for one in self.sentinels)
        query = f"{first.query or '?'}&sentinel_username=asker&sentinel_password=other-secret"
        self.url = f"redis{'s' * bool(self._tls)}+sentinel://app:secret@{hosts}/main{query}"
        self.settle()

    def primary(self):
        port = self.sentinels[-1].client.sentinel_master("main")["port"]
        return next(server for server in self.servers if server.port == port)

    def settle(self):
        """Until all know each other, and could fail over."""

        def settled():
            views = [one.client.sentinel_master("main") for one in self.sentinels]
            assert all(view["num-other-sentinels"] == 2 and view["flags"] == "master" for view in views)
            assert len({view["port"] for view in views}) == 1
            for sentinel in self.sentinels:
                replicas = sentinel.client.sentinel_slaves("main")
                assert [(one["flags"], one["master-link-status"]) for one in replicas] == [
                    ("slave", "ok")
                ] * 2

        eventually(settled, 90)


class Cluster(_Group):
    """Three primaries, each with a replica if asked."""

    def __init__(self, folder, replicas=True, tls=None):
        self._folder, self._count, self._tls = folder, 6 if replicas else 3, tls

    def _form(self, start):
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", "2000", *_QUICK_SYNC)
        options += ("--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", "0")
        self.servers, buses = [], [free_port() for _ in range(self._count)]
        for number, bus in enumerate(buses):
            own = ("--cluster-port", str(bus), *options, *user("app", "secret"))
            self.servers.append(start(RedisServer(self._folder / str(number), *own, tls=self._tls)))
            cluster(self.servers[-1], "SET-CONFIG-EPOCH", number + 1)
        for number, server in enumerate(self.servers):
            if number < 3:
                cluster(server, "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            for other, bus in zip(self.servers[:number], buses, strict=False):
                cluster(server, "MEET", "127.0.0.1", other.port, bus)
        self._agree(3)
        for primary, replica in zip(self.servers, self.servers[3:], strict=False):
            cluster(replica, "REPLICATE", cluster(primary, "MYID"))
        self._agree(self._count)
        self.url = signed_in(self.servers[0].url, "app", "secret")

    def _agree(self, serving):
        def agreed():
            for server in self.servers:
                assert b"cluster_state:ok" in cluster(server, "INFO")
                nodes = cluster(server, "NODES")
                assert nodes.count(b"\n") == self._count and b"handshake" not in nodes
                assert nodes.count(b"slave") == serving - 3

        eventually(agreed)

    def primaries(self):
        return list(filter(is_primary, self.servers))

    def owner(self, slot):
        ranges = cluster(self.primaries()[0], "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def migrate(self, slot, midway):
        """Move a slot to another primary as `redis-cli --cluster reshard` does, a few keys at a time."""
        source = self.owner(slot)
        target, *others = (server for server in self.primaries() if server is not source)
        cluster(target, "SETSLOT", slot, "IMPORTING", cluster(source, "MYID"))
        cluster(source, "SETSLOT", slot, "MIGRATING", cluster(target, "MYID"))
        half = cluster(source, "COUNTKEYSINSLOT", slot) // 2
        while names := cluster(source, "GETKEYSINSLOT", slot, half or 10):
            source.client.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, "KEYS", *names)
            if half:
                midway()
            half = 0
        for server in (target, source, *others):
            cluster(server, "SETSLOT", slot, "NODE", cluster(target, "MYID"))


def cluster(server, *words):
    return server.client.execute_command("CLUSTER", *words)
