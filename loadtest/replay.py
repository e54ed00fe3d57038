"""Replay a finished randomised experiment through a live bandit: `python -m loadtest.replay FILE ARM REWARD`.

FILE is a CSV with a row for each person, ARM names the column of what they were given, and REWARD a column
of 0 and 1. Each assigned user takes the next unused row of their arm, until one arm has none left.
"""

import argparse
import csv
import itertools
import sys
import tempfile
from collections import Counter, defaultdict, deque
from pathlib import Path

from loadtest.table import print_table
from tests.harness.api import variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


def replay(node: Serve, key: str, rewards: dict[str, deque[bool]]) -> tuple[Counter[str], Counter[str]]:
    users, conversions = Counter(), Counter()
    numbers = itertools.count()
    while all(rewards.values()):
        answer = node.assign(key, f"person-{next(numbers)}")
        if answer["enrolled"]:
            users[answer["variant"]] += 1
            if rewards[answer["variant"]].popleft():
                conversions[answer["variant"]] += 1
                node.send({"user_id": answer["user_id"], "event": "conversion"})
    return users, conversions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("arm")
    parser.add_argument("reward")
    options = parser.parse_args()
    rewards = defaultdict(deque)
    with options.file.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            rewards[row[options.arm]].append(float(row[options.reward]) > 0)

    with tempfile.TemporaryDirectory() as folder, Serve(Path(folder)) as node:
        key = node.create(strategy="bandit", variants=variants(*rewards), bandit={"update_every": "1s"})
        users, conversions = replay(node, key, rewards)
        eventually(lambda: node.status()["inbox_events"] == 0)
        reported, converted = node.counts(key), node.counts(key, "conversions")
        weights = node.show(key)["allocation"]["weights"]
        print_table(
            ("Variant", "Users", "Reported", "Conversions", "Reported", "Last weight"),
            [
                (
                    arm,
                    *(f"{count[arm]:,}" for count in (users, reported, conversions, converted)),
                    f"{weights[arm]:.1%}",
                )
                for arm in rewards
            ],
        )
        print(node.results(key)["verdict"]["summary"])
    return int((users, conversions) != (Counter(reported), Counter(converted)))


if __name__ == "__main__":
    sys.exit(main())
