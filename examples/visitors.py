"""Simulated visitors for ranker.yaml: `python3 visitors.py URL FIRST LAST` sends users FIRST to LAST."""

import json
import random
import sys
from urllib.request import Request, urlopen

RATES = {
    "current": {"click": 0.10, "crash": 0.02},
    "deep": {"click": 0.14, "crash": 0.02},
    "wide": {"click": 0.07, "crash": 0.02},
}
BATCH = 10_000


def post(url, body):
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as response:
        return json.load(response)


url, first, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
for start in range(first, last + 1, BATCH):
    users = [f"visitor-{number}" for number in range(start, min(start + BATCH, last + 1))]
    answers = post(f"{url}/assign/batch", [{"experiment": "ranker", "user_id": user} for user in users])
    if "error" in answers[0]:
        sys.exit(answers[0]["detail"])
    events = [
        {"user_id": answer["user_id"], "event": event}
        for answer in answers
        for event, rate in RATES[answer["variant"]].items()
        if random.Random(f"{answer['user_id']} {event}").random() < rate
    ]
    post(f"{url}/events", events)
