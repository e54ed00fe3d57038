"""Experiments that share their users and events, with a tally of what was sent to hold the node to."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset

from loadtest.rig import check, finish
from tests.harness.serve import Serve
from tests.harness.waiting import eventually

METRICS = [
    {"key": "purchased", "event": "purchase"},
    {"key": "revenue", "event": "purchase", "type": "value"},
    {"key": "viewed", "event": "view"},
    {"key": "seconds", "event": "view", "type": "value"},
    {"key": "clicked", "event": "click"},
    {"key": "carted", "event": "cart"},
    {"key": "cart_value", "event": "cart", "type": "value"},
    {"key": "crashed", "event": "crash", "goal": "lower", "guardrail": True},
]
_FREQUENCIES = {"purchase": 5, "view": 50, "click": 30, "cart": 14, "crash": 1}
_EVENT = '{"user_id":"u%d","event":"%s","value":%d,"event_id":"%016x"}'
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so ids stay distinct, and are in no order
_ASKS_A_CALL, _EVENTS_A_CALL = 10_000, 5_000
_AT_ONCE = 16  # admin calls, which spend most of their time waiting for other processes
_CALLS_BETWEEN_LOOKS = 50
_MOST_BACKLOG_BYTES = 64 << 20


class Shop:
    """It has room for `most_users`. Each experiment is asked about its own random `share` of them."""

    def __init__(
        self, node: Serve, most_users: int, experiments: int = 20, metrics: int = 8, share: float = 0.5
    ) -> None:
        self.node, self.metrics = node, METRICS[:metrics]
        # At the usual alpha, chance alone would soon have a guardrail pause one of them.
        definition = {"metrics": self.metrics, "analysis": {"alpha": 1e-6}}
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self.keys = list(pool.map(lambda _: node.create(**definition), range(experiments)))
        self.users = self.answers = self.events = 0
        self._random = np.random.default_rng(0)
        self._members = np.array([self._random.random(most_users) < share for _ in self.keys])
        self._names = list(dict.fromkeys(metric["event"] for metric in self.metrics))
        self._totals = np.zeros((len(self._names), most_users), np.int64)  # no value is 0

    def grow(self, users: int, events: int) -> None:
        """Add users, and then events of any user. Returns once all is archived and counted."""
        self.post("/assign/batch", self.enrolment_bodies(users))
        self.post("/events", self.event_bodies(events))
        finish(self.node)

    def enrolment_bodies(self, users: int) -> Iterator[bytes]:
        first, self.users = self.users, self.users + users
        for start in range(first, self.users, _ASKS_A_CALL):
            end = min(start + _ASKS_A_CALL, self.users)
            for key, members in zip(self.keys, self._members, strict=True):
                if numbers := (start + np.flatnonzero(members[start:end])).tolist():
                    self.answers += len(numbers)
                    head = f'{{"experiment":"{key}","user_id":"u'
                    yield (f"[{head}" + f'"}},{head}'.join(map(str, numbers)) + '"}]').encode()

    def event_bodies(self, events: int, size: int = _EVENTS_A_CALL) -> Iterator[bytes]:
        chances = np.array([_FREQUENCIES[name] for name in self._names])
        for start in range(0, events, size):
            count = min(size, events - start)
            users = self._random.integers(self.users, size=count)
            kinds = self._random.choice(len(chances), count, p=chances / chances.sum())
            values = np.ceil(self._random.lognormal(3, 1, count)).astype(np.int64)
            ids = np.arange(self.events, self.events + count, dtype=np.uint64) * _SCATTER
            np.add.at(self._totals, (kinds, users), values)
            self.events += count
            columns = (users, np.array(self._names, object)[kinds], values, ids)
            rows = zip(*(column.tolist() for column in columns), strict=True)
            yield f"[{','.join(map(_EVENT.__mod__, rows))}]".encode()

    def visits(self, answers: int) -> list[str]:
        """Paths of `GET /assign`. New and returning users take turns, and each asks all its experiments."""
        paths: list[str] = []
        while len(paths) < answers:
            for user in (self.users, self._random.integers(self.users)):
                mine = np.flatnonzero(self._members[:, user])
                paths += (f"/assign?experiment={self.keys[at]}&user_id=u{user}" for at in mine)
            self.users += 1
        self.answers += len(paths)
        return paths

    def post(self, path: str, bodies: Iterable[bytes]) -> None:
        """As fast as the node takes them. A full journal would drop answers, so it is left to drain."""
        for count, body in enumerate(bodies, 1):
            while (reply := self.node.http.post(path, content=body)).status_code == 503:
                check(reply.json()["error"] == "inbox_full", reply.text)
                time.sleep(0.5)
            reply.raise_for_status()
            if count % _CALLS_BETWEEN_LOOKS == 0 and path != "/events":
                eventually(lambda: self.node.status()["journal_backlog_bytes"] < _MOST_BACKLOG_BYTES, 600)

    def expected(self, key: str) -> list[tuple[int, int, int]]:
        """Each metric's users, conversions and total."""
        totals = self._totals[:, np.flatnonzero(self._members[self.keys.index(key), : self.users])]
        figures = []
        for metric in self.metrics:
            mine = totals[self._names.index(metric["event"])]
            converted = int(np.count_nonzero(mine))
            figures.append((len(mine), converted, int(mine.sum()) if "type" in metric else converted))
        return figures

    def reported(self, key: str) -> list[tuple[int, ...]]:
        return [
            tuple(
                round(sum(variant[field] or 0 for variant in metric["variants"]))
                for field in ("users", "conversions", "total")
            )
            for metric in self.node.results(key)["metrics"]
        ]

    def verify(self) -> None:
        """That every report, and the archive, holds just what was sent."""
        finish(self.node)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for key, reported in zip(self.keys, pool.map(self.reported, self.keys), strict=True):
                expected = self.expected(key)
                check(reported == expected, f"{key} reports {reported}, and was sent {expected}.")
        eventually(self._verify_archive)

    def _verify_archive(self) -> None:
        def files(kind: str) -> pyarrow.dataset.Dataset:
            return pyarrow.dataset.dataset(self.node.data_dir / "archive" / kind)

        try:
            assert (rows := files("assignments").count_rows()) == self.answers, f"{rows} answers are archived"
            if self.node.children("counter"):  # the release kept no events
                values = files("events").to_table(["value"])["value"]
                assert len(values) == self.events, f"{len(values)} events are archived"
                assert pc.sum(values).as_py() == self._totals.sum(), "The archived values differ."
        except FileNotFoundError as error:
            raise AssertionError("A file is being compacted, or is missing.") from error
