"""A seeded app and its event pipeline, which remember what they were told and what they sent."""

import random
from collections import defaultdict

from tests.upgrade import reading


class Shop:
    def __init__(self, node):
        self.node = node
        self.given = defaultdict(list)  # every answer, by experiment
        self.orders = []  # the first purchase of each buyer who gave a `user_id` and an `event_id`
        self.clicks = []
        self._random = random.Random(1)

    def assign(self, keys, users):
        for key in keys:
            reading.answers(self.node, key, users, given=self.given[key])

    def visit(self, keys, users):
        """They are assigned, some of them twice, and some buy and click."""
        self.assign(keys, users)
        self.assign(keys, users[::10])
        self.buy(users)
        if "per-request" in keys:
            self.click(self.given["per-request"][-len(users) :])

    def buy(self, users):
        self.send([event for user in users if self._random.random() < 0.3 for event in self._purchases(user)])

    def click(self, answers):
        clicks = [
            {"event": "click", "assignment_id": answer["assignment_id"], "event_id": "c1", "value": 2.5}
            for answer in answers
            if self._random.random() < 0.2
        ]
        self.clicks += clicks
        self.send(clicks + clicks[::5])

    def send(self, events):
        receipt = self.node.send(events)
        assert receipt["accepted"] == len(events), receipt

    def _purchases(self, user):
        value = round(self._random.lognormvariate(3, 0.8), 2)
        bare = {"event": "purchase", "user_id": user, "value": value}
        order = bare | {"event_id": f"order-{user}"}
        refund = bare | {"event_id": f"refund-{user}", "value": -value}
        habits = [
            [order],
            [order, order],
            [order, order | {"event_id": f"another-{user}", "value": 9.99}],
            [order, refund],
            [order, refund | {"value": -1.5}],
            [refund],
            [bare, bare],
            [order | {"user_id": f"account-{user}", "anonymous_id": user}],
        ]
        events = self._random.choice(habits)
        if events[0] is order:
            self.orders.append(order)
        return events
