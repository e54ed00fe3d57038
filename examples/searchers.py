"""Simulated users for search.yaml: `python3 searchers.py URL USERS` sends their week before, and the test."""

import json
import random
import sys
import time
from urllib.request import Request, urlopen

COUNTRIES = {"US": 35, "KR": 25, "DE": 20, "BR": 12, "NO": 8}  # percent of users
LIFT = {"KR": 1.4}  # of clicks under `deep`, where it is not the usual
USUAL_LIFT = 1.05
MILLISECONDS = {"current": 120, "deep": 122}
RESULTS_A_PAGE = 5
ORDER_RATE = 0.1
THREE_DAYS = 3 * 86_400
BATCH = 1_000


def post(url, body):
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as response:
        return json.load(response)


def country_of(user):
    return random.Random(f"{user} country").choices(list(COUNTRIES), list(COUNTRIES.values()))[0]


def searches(user, period, variant):
    """Users differ in how much they search and how readily they click, and keep those habits."""
    habits, luck = random.Random(f"{user} habits"), random.Random(f"{user} {period}")
    pages, click_rate = habits.randint(1, 5), habits.betavariate(0.7, 4)
    if variant == "deep":
        click_rate *= LIFT.get(country_of(user), USUAL_LIFT)
    for _ in range(pages):
        latency = round(MILLISECONDS[variant] * luck.lognormvariate(0, 0.3))
        yield {"user_id": user, "event": "served", "value": latency}
        for _ in range(RESULTS_A_PAGE):
            yield {"user_id": user, "event": "impression"}
            if luck.random() < click_rate:
                yield {"user_id": user, "event": "click"}
    if luck.random() < ORDER_RATE:
        amount = round(luck.lognormvariate(3.5, 0.6), 2)
        yield {"user_id": user, "event": "purchase", "value": amount, "currency": "USD"}


url, count = sys.argv[1], int(sys.argv[2])
for start in range(0, count, BATCH):
    users = [f"searcher-{number}" for number in range(start, min(start + BATCH, count))]
    earlier = {"timestamp": int(time.time()) - THREE_DAYS}
    post(
        f"{url}/events", [event | earlier for user in users for event in searches(user, "before", "current")]
    )
    asks = [
        {"experiment": "search", "user_id": user, "attributes": {"country": country_of(user)}}
        for user in users
    ]
    answers = post(f"{url}/assign/batch", asks)
    if "error" in answers[0]:
        sys.exit(answers[0]["detail"])
    post(
        f"{url}/events",
        [event for one in answers for event in searches(one["user_id"], "test", one["variant"])],
    )
