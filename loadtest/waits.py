"""How long a caller waits for a fresh report, an export and a first weight edit."""

import io
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow.compute as pc
import pyarrow.csv

from loadtest.rig import Maker, bench_node, check, node_cpu, scaled, timed
from loadtest.shop import Shop
from loadtest.table import Profile, Row, figure
from tests.harness.api import ok, variants
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


class Wait(NamedTuple):
    seconds: float
    cpu: Counter[str]


def _wait(node: Serve, work: Callable[[], object]) -> Wait:
    before = node_cpu(node)
    return Wait(timed(work), node_cpu(node) - before)


def _rows(what: str, ours: Wait, theirs: Wait, most: float) -> Iterator[Row | Profile]:
    yield Row.at_most(what, ours.seconds, most, " s")._replace(release=figure(theirs.seconds, " s"))
    yield Profile(f"{what}, s", ours.cpu)
    yield Profile("... the release", theirs.cpu)


def _slowest_report(make: Maker, users: int, events: int, rounds: int) -> tuple[Wait, int, int]:
    """Also the rows by the end, and how many reports lacked something and had to be asked for again."""
    waits, answers = [], []

    def is_whole(key: str, expected: object) -> bool:
        answers.append(shop.reported(key) == expected)
        return answers[-1]

    with bench_node(make) as node:
        shop = Shop(node, users + 100 * rounds)
        shop.grow(users, events)
        for number, key in enumerate(shop.keys[:rounds]):
            time.sleep(number % 4 * 0.3)  # to meet the counter at different points of its rest
            shop.post("/assign/batch", shop.enrolment_bodies(100))
            shop.post("/events", shop.event_bodies(2_000))
            waits.append(_wait(node, partial(eventually, partial(is_whole, key, shop.expected(key)), 120)))
        shop.verify()
    return max(waits, key=lambda wait: wait.seconds), shop.answers + shop.events, answers.count(False)


def fresh(scale: float, release: Maker) -> Iterator[Row | Profile]:
    users, events, rounds = *scaled(scale, 45_000, 450_000), min(max(round(20 * scale), 4), 20)
    ours, rows, lacking = _slowest_report(Serve, users, events, rounds)
    theirs, _, their_lacking = _slowest_report(release, users, events // 10, rounds)
    yield from _rows(f"The slowest of {rounds} complete reports, on {rows:,} rows", ours, theirs, 3)
    row = Row.at_most("... reports that lacked something acknowledged", lacking, 0, "")
    yield row._replace(release=str(their_lacking))


def _export_and_edit(make: Maker, users: int) -> tuple[Wait, Wait]:
    with bench_node(make) as node:
        shop = Shop(node, users, experiments=1, metrics=2, share=1)
        shop.grow(users, users // 5)
        (key,), file = shop.keys, io.BytesIO()

        def download() -> None:
            with node.http.stream("GET", f"/admin/experiments/{key}/export", timeout=600) as response:
                file.writelines(response.raise_for_status().iter_bytes())

        def edit() -> None:
            ok(node.try_edit(key, variants=variants(a=1, b=9)))
            eventually(lambda: not node.show(key)["allocation"]["weights_pending"], 600)

        waits = _wait(node, download), _wait(node, edit)
        table = pyarrow.csv.read_csv(io.BytesIO(file.getvalue()))
        exported = (len(table), *(pc.sum(table[name]).as_py() for name in ("purchased", "revenue")))
        check(exported == shop.expected(key)[1], f"The export's users, buyers and revenue are {exported}.")
        weights = node.show(key)["allocation"]["weights"]
        check(weights["b"] > 8 * weights["a"], f"The weights are {weights}.")
        some = table.take(list(range(0, users, max(users // 10_000, 1)))).to_pydict()
        now = [answer["variant"] for answer in node.assign_all(key, some["user_id"], peek=True).values()]
        check(now == some["variant"], "The edit has changed some users' variants.")
        shop.verify()
    return waits


def export(scale: float, release: Maker) -> Iterator[Row | Profile]:
    (users,) = scaled(scale, 1_000_000)
    ours, theirs = (_export_and_edit(make, users) for make in (Serve, release))
    yield from _rows(f"The export of a split of {users:,} users", ours[0], theirs[0], 3)
    yield from _rows("Its first weight edit, until served", ours[1], theirs[1], 15)
