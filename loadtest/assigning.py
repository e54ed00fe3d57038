"""Single assignments through every door, each against the baseline of the same run."""

import json
import statistics
import time
from collections.abc import Iterator
from urllib.parse import quote

from loadtest import others
from loadtest.rig import USER, Run, bench_node, finish, load_node, median, node_cpu, request
from loadtest.table import Row, figure
from tests.harness.api import variants
from tests.harness.serve import Serve

BROWSER = (
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0 Safari/537.36\r\n"
    "Accept: application/json, text/plain, */*\r\nAccept-Language: ko-KR,ko;q=0.9,en-US;q=0.8,en;q=0.7\r\n"
    "Accept-Encoding: gzip, deflate, br, zstd\r\nOrigin: http://localhost:3000\r\nConnection: keep-alive\r\n"
    "Referer: http://localhost:3000/shop/checkout?step=2\r\nSec-Fetch-Dest: empty\r\nSec-Fetch-Mode: cors\r\n"
    'Sec-Fetch-Site: cross-site\r\nSec-Ch-Ua-Mobile: ?0\r\nSec-Ch-Ua-Platform: "Linux"\r\n'
    f"Cookie: session={'s' * 200}; preferences={'p' * 200}\r\n"
)
_keys = (f"k{number:02d}" for number in range(100))  # as long as KEY, so that bodies keep their length
RULES = {"holdout": 1, "random_bucket": 1, "targeting": {"country": ["KR", "JP"]}}


def get(key: str, user: str = f"u{USER}", headers: str = "") -> str:
    return request(f"/assign?experiment={key}&user_id={user}", headers=headers)


def typical(
    node: Serve, template: str, seconds: int, rounds: int = 3, users: int = 0, **definition: object
) -> Run:
    """The middle of some runs, each on a new experiment, whose key replaces KEY in the template."""
    keys = [node.create(next(_keys), **definition) for _ in range(rounds)]
    return median([load_node(node, template.replace("KEY", key), seconds, users) for key in keys])


def against(base: others.Other, what: str, run: Run, target: float | None = None) -> Row:
    """The baseline is measured afresh for each row, for the machine's speed drifts within minutes."""
    ratio = median([base.load(1) for _ in range(3)]).micros() / run.micros()
    measured = f"{ratio:.1f}x ({run.micros():.1f} µs, worker {run.micros('worker'):.1f})"
    return Row(what, measured, f"≥ {target}x", ratio >= target) if target else Row(what, measured)


def doors(seconds: int) -> Iterator[Row]:
    with bench_node() as node, others.baseline() as base:
        typical(node, get("KEY"), 1, 1)
        yield against(base, "`GET /assign`, split", typical(node, get("KEY"), seconds), 8.4)
        bandit = typical(node, get("KEY"), seconds, strategy="bandit")
        yield against(base, "`GET /assign`, bandit, every user new", bandit, 5)
        fallbacks, drawn = (
            node.metric("allocator_assignments_total", reason=why) for why in ("fallback", "bandit")
        )
        yield Row.at_most("Its fallbacks", 100 * fallbacks / (fallbacks + drawn), 0.1, "%")
        post = typical(node, request("/assign", {"experiment": "KEY", "user_id": f"u{USER}"}), seconds)
        yield against(base, "`POST /assign`", post, 4.2)
        flag = typical(
            node, request("/ofrep/v1/evaluate/flags/KEY", {"context": {"targetingKey": f"u{USER}"}}), seconds
        )
        yield against(base, "OFREP", flag, 4.2)
        yield Row.at_most("OFREP's CPU, against `POST /assign`", flag.micros() / post.micros(), 1.3, "x")
        yield Row.at_most(
            "A worker's resident memory", node.children("worker")[0].memory_info().rss / 1e6, 150, " MB"
        )


def inputs(seconds: int) -> Iterator[Row]:
    large = [{"key": key, "payload": {"text": key * 10_000}} for key in "ab"]
    cases = {
        "UUID ids": (get("KEY", f"3f2b8c1e-9d4a-4e7b-a6c5-{USER}"), {}),
        "Korean ids": (get("KEY", f"{quote('사용자')}{USER}"), {}),
        "a browser's headers": (get("KEY", headers=BROWSER), {}),
        "10 kB payloads": (get("KEY"), {"variants": large}),
        "50 variants": (get("KEY"), {"variants": variants(*map(str, range(50)))}),
        "`unit: request`": (get("KEY"), {"unit": "request"}),
        "returning users": (get("KEY"), {"users": 20_000}),
        "a bandit's returning users": (get("KEY"), {"users": 20_000, "strategy": "bandit"}),
        "a connection each": (get("KEY", headers="Connection: close\r\n"), {}),
    }
    with bench_node() as node, others.baseline() as base:
        for name, (template, options) in cases.items():
            yield against(base, f"`GET /assign`, {name}", typical(node, template, seconds, 1, **options))
    with bench_node(assign_token="old-secret,new-secret") as node, others.baseline() as base:
        signed = get("KEY", headers="Authorization: Bearer new-secret\r\n")
        yield against(base, "`GET /assign`, with a token", typical(node, signed, seconds, 1))


def rules(seconds: int) -> Iterator[Row]:
    """Two nodes take turns, so that a drift in the machine's speed falls on both."""
    with bench_node() as bare, bench_node() as loaded:
        for _ in range(500):
            loaded.create()
        extras = []
        for layer in "abcde":
            plain = load_node(bare, get(bare.create()), seconds)
            key = loaded.create(**RULES, layer={"key": layer, "range": [0, 99]})
            ruled = load_node(loaded, get(key, f"u{USER}&attr.country=KR"), seconds)
            extras.append(100 * (ruled.micros() / plain.micros() - 1))
        yield Row.at_most(
            "More CPU with every rule on and 500 experiments", statistics.median(extras), 25, "%"
        )


def batch_bodies(key: str, users: range, size: int = 10_000) -> Iterator[bytes]:
    item = json.dumps({"experiment": key, "user_id": "u%d"})
    for start in range(0, len(users), size):
        yield f"[{','.join(item % user for user in users[start : start + size])}]".encode()


def enrol(node: Serve, key: str, users: range) -> None:
    for count, body in enumerate(batch_bodies(key, users), 1):
        node.http.post("/assign/batch", content=body).raise_for_status()
        if count % 100 == 0:
            finish(node)
    finish(node)


def batches(seconds: int) -> Iterator[Row]:
    with bench_node() as node:
        for size, users in ((10_000, 100_000 * seconds), (100, 30_000 * seconds)):
            bodies = list(batch_bodies(node.create(), range(users), size))
            before, began = node_cpu(node), time.perf_counter()
            for body in bodies:
                node.http.post("/assign/batch", content=body).raise_for_status()
            rate = users / (time.perf_counter() - began)
            finish(node)
            cpu = node_cpu(node) - before
            what, whole = f"`/assign/batch` of {size:,}", users / cpu.total()
            if size == 10_000:
                yield Row.at_least(f"{what}, users answered", rate, 150_000, "/s")
                yield Row.at_least(f"{what}, also archived and counted", whole, 150_000, " a CPU second")
            else:
                yield Row(f"{what}, also archived and counted", figure(whole, " a CPU second"))
