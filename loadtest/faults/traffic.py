"""Clients that behave as an app and a pipeline do, and remember all that they were told."""

import http.client
import itertools
import json
import random
import threading
import time
from collections import Counter, deque
from functools import partial
from typing import NamedTuple

from tests.harness.api import variants
from tests.harness.waiting import eventually

APPS = 4
_REST_SECONDS = 0.004
_trials = itertools.count(1)

# The bandit's weights move every second, so a user whom the ledger forgot would soon get another variant.
_KINDS = {
    "split": {},
    "bandit": {"strategy": "bandit", "bandit": {"update_every": "1s", "min_users": 5}},
    "draws": {"unit": "request"},
}


class Told(NamedTuple):
    answer: dict
    asked_at: float
    waited: float  # from the first try


class Broken(NamedTuple):
    """A try that got no answer."""

    user: str
    at: float
    cause: str


class Traffic:
    def __init__(self, nodes):
        trial = next(_trials)
        self.keys = {kind: f"{kind}-{trial}" for kind in _KINDS}
        self.told, self.broken, self.events = [], [], []
        self.counts = Counter()  # answers by reason, and posts of events by status
        self.unsent, self.posting = deque(), False
        self.posted, self.acknowledged = Counter(), Counter()  # how often, by event_id
        self._nodes = nodes
        self._users, self._orders = itertools.count(), itertools.count()
        self._asking, self._sending = threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=self._app, args=(n,), daemon=True) for n in range(APPS)]
        self._pipeline = threading.Thread(target=self._send, daemon=True)
        for kind, key in self.keys.items():
            metrics = [{"key": "bought", "event": key}, {"key": "revenue", "event": key, "type": "value"}]
            definition = {"variants": variants("a", "b", "c"), "metrics": metrics, **_KINDS[kind]}
            eventually(partial(nodes[0].create, key, **definition))

    def __enter__(self):
        self._asking.set()
        self._sending.set()
        for thread in (*self._threads, self._pipeline):
            thread.start()
        return self

    def __exit__(self, *_):
        self.stop_asking()
        self._sending.clear()
        self._pipeline.join()

    def stop_asking(self):
        self._asking.clear()
        for thread in self._threads:
            thread.join()

    def burst(self, count):
        """Many new users at once."""
        asked_at = time.monotonic()
        answers = self._nodes[0].assign_all(
            self.keys["split"], [f"u{next(self._users)}" for _ in range(count)]
        )
        self.told += [Told(answer, asked_at, 0) for answer in answers.values()]

    def replay_events(self):
        self.unsent.extend(list(self.events))

    def _app(self, number):
        rng, link, seen = random.Random(number), _Link(self._nodes, number), self.told
        while self._asking.is_set():
            key, user = self.keys[rng.choice(["split", "bandit", "bandit", "draws"])], f"u{next(self._users)}"
            if seen and rng.random() < 0.4:
                earlier = rng.choice(seen).answer
                key, user = earlier["experiment"], earlier["user_id"]
            if rng.random() < 0.02:
                link.close()  # so as to meet every worker
            asked_at = time.monotonic()
            if answer := self._ask(link, key, user):
                seen.append(Told(answer, asked_at, time.monotonic() - asked_at))
                self.counts[answer["reason"]] += 1
                if answer["enrolled"] and rng.random() < 0.3:
                    self._buy(answer, rng)
            time.sleep(_REST_SECONDS)

    def _ask(self, link, key, user):
        while self._asking.is_set():
            status, body = link.call("GET", f"/assign?experiment={key}&user_id={user}")
            if status == 200:
                return json.loads(body)
            self.broken.append(Broken(user, time.monotonic(), f"{status} {body}"))
            link.move_on()
            time.sleep(_REST_SECONDS)
        return None

    def _buy(self, answer, rng):
        unit = "assignment_id" if answer["experiment"] == self.keys["draws"] else "user_id"
        event = {
            "event": answer["experiment"],
            unit: answer[unit],
            "event_id": f"order-{next(self._orders)}",
            "value": rng.randint(1, 100),
            "timestamp": time.time(),
        }
        self.events.append(event)
        self.unsent.append(event)

    def _send(self):
        """Each batch until it is acknowledged, and one in ten again, as if the acknowledgement were lost."""
        rng, link, batch = random.Random(0), _Link(self._nodes, 0), []
        while self._sending.is_set():
            self.posting = bool(batch or self.unsent)
            batch = batch or [self.unsent.popleft() for _ in range(min(len(self.unsent), 200))]
            if batch:
                self.posting = True
                event_ids = [event["event_id"] for event in batch]
                self.posted.update(event_ids)
                status, body = link.call("POST", "/events", json.dumps(batch))
                self.acknowledged.update(event_ids if status == 200 else ())
                whole = status != 200 or json.loads(body)["accepted"] == len(batch)
                self.counts[status if whole else "events not taken"] += 1
                if status == 200 and rng.random() > 0.1:
                    batch = []
                link.move_on()
            time.sleep(0.02)


class _Link:
    """A kept connection to one node after another, as through a load balancer."""

    def __init__(self, nodes, first):
        self._connections = deque(http.client.HTTPConnection("127.0.0.1", n.port, timeout=30) for n in nodes)
        self._connections.rotate(first)

    def call(self, method, path, body=None):
        connection = self._connections[0]
        try:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return "refused" if isinstance(error, ConnectionRefusedError) else "cut", type(error).__name__

    def close(self):
        self._connections[0].close()

    def move_on(self):
        self._connections.rotate()
