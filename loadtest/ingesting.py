"""Events through Segment's door, and one at a time. `loadtest.counting` measures large batches."""

import json
from collections.abc import Iterator

from loadtest.assigning import enrol
from loadtest.rig import USER, bench_node, finish, load_node, node_cpu, request
from loadtest.table import Row, figure
from tests.harness.serve import Serve


def event_bodies(name: str, users: range, size: int = 1_000) -> list[bytes]:
    events = [
        {"user_id": f"u{user}", "event": name, "value": 9.9, "event_id": f"order-{user}"} for user in users
    ]
    return [json.dumps(events[start : start + size]).encode() for start in range(0, len(events), size)]


def segment_bodies(name: str, users: range, size: int = 1_000) -> list[bytes]:
    calls = [
        {
            "type": "track",
            "userId": f"u{user}",
            "event": name,
            "properties": {"revenue": 9.9},
            "messageId": f"m{user}",
        }
        for user in users
    ]
    return [
        json.dumps({"batch": calls[start : start + size]}).encode() for start in range(0, len(calls), size)
    ]


def _counted_per_cpu_second(node: Serve, name: str, users: int, path: str) -> float:
    """One event for each user."""
    key = node.create(metrics=[{"key": name}])
    enrol(node, key, range(users))
    bodies = (event_bodies if path == "/events" else segment_bodies)(name, range(users))
    before = node_cpu(node)
    for body in bodies:
        node.http.post(path, content=body).raise_for_status()
    finish(node)
    cpu = node_cpu(node) - before
    if (counted := node.total(key, "conversions")) != users:
        raise RuntimeError(f"{counted} conversions were counted")
    return users / cpu.total()


def events(seconds: int) -> Iterator[Row]:
    users = 100_000 * seconds
    with bench_node() as node:
        plain = _counted_per_cpu_second(node, "all", users, "/events")
        segment = _counted_per_cpu_second(node, "segment", users, "/v1/batch")
        yield Row.at_most("Segment's CPU, against `/events`", plain / segment, 1.3, "x")
        single = load_node(node, request("/events", {"user_id": f"u{USER}", "event": "all"}), seconds)
        yield Row("`/events`, one event a call", figure(1e6 / single.micros(), " a CPU second"))
