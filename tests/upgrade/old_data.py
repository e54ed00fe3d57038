"""One data directory and one backup, made by the release, with what the release shows of each."""

import shutil
import time

from tests.harness.api import ids, ok, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually
from tests.upgrade import reading
from tests.upgrade.experiments import BOUGHT, DEFINITIONS, DELETED, KEYS, REVENUE, STICKY
from tests.upgrade.recording import Recording
from tests.upgrade.shop import Shop

# Users, by where the release was left holding their answers.
ARCHIVED = ids(1200, "archived-")
STREAMED = ids(400, "streamed-")
DRAINED = ids(100, "drained-")  # in the stream, and still in the journal too
UNDRAINED = ids(100, "undrained-")  # in the journal, though their claims and their events reached Redis
OFFLINE = ids(100, "offline-")  # in the journal alone, for Redis was down; their events are parked
USERS = [*ARCHIVED, *STREAMED, *DRAINED, *UNDRAINED, *OFFLINE]
LAST_PRICE = 7.25  # what each of the last two groups paid

_VISITED = [key for key in KEYS if key != "fleeting"]


class OldData:
    """The release cannot report on what it has not yet drained or counted. So `shown` and `draws` are what
    it gives once it is started again, on a copy."""

    def __init__(self, release, folder):
        self.backup = folder / "backup"
        with release.serve(folder / "maker", workers=1, archive_every="1s") as node:
            self._data_dir, self.shop = node.data_dir, Shop(node)
            _fill_archive(node, self.shop)
            _restart(node, archive_every="1h")
            self.shop.visit(_VISITED, STREAMED)
            _restart(node)
            self.shop.visit(_VISITED, DRAINED)
            _park_events(node, self.shop)
            self.shown_at_backup = Recording(node)
            done = node.command("backup", self.backup)
            assert done.returncode == 0, done.stderr
            assert node.status()["stream_bytes"] and any(node.data_dir.glob("archive/assignments/*/*"))
            _leave_work_undone(node, self.shop)

        with self.copy_to(release.serve(folder / "witness", workers=1)) as node:
            wait_until_counted(node)
            self.shown = Recording(node)
            # An epoch that the bandit opened on this copy is not in the data.
            self.shown.epochs["bandit"] = self.shown_at_backup.epochs["bandit"]
            self.draws = {
                key: reading.draws(reading.answers(node, key, _known_users(key), peek=True)) for key in STICKY
            }

    def copy_to(self, node):
        """Give the data to a node that has not started yet."""
        shutil.copytree(self._data_dir, node.data_dir, ignore=shutil.ignore_patterns("*.sock"))
        return node

    def serve(self, folder, **settings):
        """Today's code on a copy of the data, not started yet."""
        return self.copy_to(Serve(folder, workers=1, **settings))


def wait_until_counted(node):
    """Until a node has drained the journal and counted the inbox that the release left."""

    def counted():
        revenue = reading.by_user(node, "plain", "revenue")
        missing = [user for user in UNDRAINED + OFFLINE if revenue.get(user) != LAST_PRICE]
        assert not missing, f"{len(missing)} users or their purchases are not counted, such as {missing[0]}"

    eventually(counted, 60)


def _known_users(key):
    # A fallback is no enrolment, and a bandit's next draw depends on the weights of the moment.
    return [user for user in USERS if key != "bandit" or user not in OFFLINE]


def _fill_archive(node, shop):
    for key, definition in DEFINITIONS.items():
        node.create(key, start=key != "shadowed", **definition)
    node.create(DELETED, metrics=[BOUGHT, REVENUE])
    node.do("shadowed", "shadow")
    first, second, third = ARCHIVED[:500], ARCHIVED[500:900], ARCHIVED[900:]

    shop.visit([*_VISITED, DELETED], first)
    _glance(shop, first[:100])
    _wait_for_bandit(node, epoch=2)
    _settle(node)
    node.do("ramp", "ramp", percent=30)
    node.do("shadowed", "start", note="The plumbing is sound.")
    node.edit("late-metric", metrics=[BOUGHT, REVENUE])
    node.edit("reweighted", variants=variants(a=1, b=3, c=1))
    for key in (DELETED, "remade"):
        node.do(key, "stop")
        assert node.http.delete(f"/admin/experiments/{key}").is_success
    node.create("remade", **DEFINITIONS["remade"])
    shop.given["remade"].clear()

    epoch = node.show("bandit")["allocation"]["epoch"]
    shop.visit(_VISITED, second + first[:100])
    _glance(shop, first[:100])
    _wait_for_bandit(node, epoch + 1)
    node.edit("reweighted", variants=variants(a=1, b=3))
    node.do("shipped", "ship", variant="b", holdback=20)
    node.do("stopped", "stop")
    node.edit("bandit", bandit={"update_every": "7d", "min_users": 10})

    shop.visit(_VISITED, third + second[:100])
    eventually(lambda: len(node.log("remade")) == len(shop.given["remade"]))
    eventually(lambda: node.status()["stream_bytes"] == 0)
    assert {one["key"] for one in ok(node.http.get("/admin/experiments"))} == set(KEYS)


def _glance(shop, users):
    shop.assign(["fleeting"], users)
    shop.send([{"event": "glance", "user_id": user} for user in users[::3]])


def _wait_for_bandit(node, epoch):
    eventually(lambda: node.show("bandit")["allocation"]["epoch"] >= epoch)


def _settle(node):
    """A report waits for the events that were acknowledged before it."""
    node.results("plain")


def _restart(node, **settings):
    assert node.stop() == 0
    # They are drained, and the release would delete them itself in a minute.
    for segment in node.data_dir.glob("journal/*.journal"):
        segment.unlink()
    node.settings |= settings
    node.start()


def _last_purchases(users, **fields):
    purchase = {"event": "purchase", "value": LAST_PRICE, **fields}
    return [purchase | {"user_id": user, "event_id": f"last-{user}"} for user in users]


def _park_events(node, shop):
    """They are dated ahead, so that they wait for their users however slowly the rest goes."""
    eventually(lambda: node.status()["inbox_events"] == 0)
    shop.send(_last_purchases(OFFLINE, timestamp=time.time() + 120))
    _settle(node)


def _leave_work_undone(node, shop):
    """Stall the drainer and then Redis. The node is killed afterwards."""
    (drainer,), (redis,) = node.children("drainer"), node.children("redis")
    drainer.suspend()
    shop.assign(_VISITED, UNDRAINED)
    shop.send(_last_purchases(UNDRAINED))
    shop.click(shop.given["per-request"][-len(UNDRAINED) :])
    assert node.status()["inbox_events"] > len(UNDRAINED) + len(OFFLINE)
    redis.suspend()
    for key in _VISITED:
        shop.given[key] += node.assign_all(key, OFFLINE).values()
