"""An experiment with every type of metric, and all that can be said beside one."""

import random
import time
from contextlib import contextmanager

from tests.harness.api import ids, variants
from tests.harness.waiting import eventually

USERS = 4_000


@contextmanager
def open_shop(api, event, special):
    """`b` doubles the clicks of the users whose country is `special`, and changes nothing else."""
    view, click, order, error = (f"{event}-{name}" for name in ("view", "click", "order", "error"))
    metrics = [
        {"key": "ctr", "type": "ratio", "event": click, "per": view},
        {"key": "clicked", "event": click},
        {"key": "views", "type": "count", "event": view},
        {"key": "depth", "type": "ratio", "event": view, "per": click},
        {"key": "basket", "type": "mean", "event": order, "currency": "USD", "cap": 500},
        {"key": "revenue", "type": "value", "event": order, "currency": "USD"},
        {"key": "mixed", "type": "value", "event": order},
        {"key": "errors", "type": "value", "event": error, "goal": "lower"},
    ]
    key = api.create(variants=variants("a", "b"), metrics=metrics, dimensions=["country"], salt="shop")
    luck, earlier, events = random.Random(0), int(time.time()) - 86_400, []
    for number, country in enumerate([special, "US", "NO", None]):
        users = ids(USERS // 4, f"shopper-{number}-")
        answers = api.assign_all(key, users, attributes={"country": country} if country else {})
        for at, (user, answer) in enumerate(answers.items()):
            views, rate = 1 + at % 5, 0.4 if (country, answer["variant"]) == (special, "b") else 0.2
            events += [{"user_id": user, "event": view, "timestamp": earlier}] * (views + luck.randint(0, 2))
            events += [{"user_id": user, "event": view}] * views
            events += [{"user_id": user, "event": click} for _ in range(views) if luck.random() < rate]
            if luck.random() < 0.2:
                events.append({"user_id": user, "event": order, "value": 20 + at % 50, "currency": "USD"})
    events += [
        {"user_id": "shopper-1-0", "event": order, "value": 50_000, "currency": "USD"},
        {"user_id": "shopper-1-1", "event": order, "value": 5_000, "currency": "JPY"},
        {"user_id": "shopper-1-2", "event": error},
    ]
    api.send(events)
    api.settle()
    yield key
    # Its alarms would be problems in the status of a node that other tests share.
    api.do(key, "stop")
    api.http.delete(f"/admin/experiments/{key}").raise_for_status()
    eventually(lambda: key not in api.status()["alarms"])
