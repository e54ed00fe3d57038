"""Whether any process's memory grows under steady, mixed load: `python -m loadtest.soak [--minutes 10]`."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from loadtest.assigning import get
from loadtest.ingesting import event_bodies
from loadtest.rig import bench_node, download, wrk
from loadtest.table import Row, print_rows

_ROLES = ("worker", "backoffice", "drainer", "updater", "counter")
_ROUND_SECONDS = 5
_PAUSE_MS = 16  # about 4,000 answers a second for each experiment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    ends_at = time.monotonic() + 60 * parser.parse_args().minutes
    samples: list[dict[str, float]] = []
    with bench_node(archive_every="30s") as node, ThreadPoolExecutor() as pool:
        metrics = [{"key": "sale"}, {"key": "revenue", "event": "sale", "type": "value"}]
        keys = [
            node.create(metrics=metrics, strategy=kind, bandit={"update_every": "1s"})
            for kind in ("split", "bandit")
        ]
        answers = 0
        while time.monotonic() < ends_at:
            loads = [
                pool.submit(wrk, node.port, get(key), _ROUND_SECONDS, pause_ms=_PAUSE_MS) for key in keys
            ]
            buyers = range(5_000 * len(samples), 5_000 * len(samples) + 5_000)
            for key in keys:
                node.assign_all(key, [f"u{user}" for user in buyers[::10]])
                node.results(key)
            for body in event_bodies("sale", buyers, 2_500):
                node.http.post("/events", content=body).raise_for_status()
            download(node, f"/admin/experiments/{keys[0]}/assignments?since={int(time.time()) - 5}")
            answers += sum(load.result().answers for load in loads)
            samples.append({role: node.children(role)[0].memory_info().rss / 1e6 for role in _ROLES})

    # Caches fill during the first quarter.
    quarter = len(samples) // 4
    rows = [Row("Answers, every user new", f"{answers:,}")]
    # The counter keeps more of its database in memory as that grows, up to its limit.
    rows.append(Row.at_most("Peak of the counter", max(one["counter"] for one in samples), 1_500, " MB"))
    for role in _ROLES[:-1]:
        early, late = (
            max(one[role] for one in part) for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        measured = f"{early:.0f} MB in the second quarter, {late:.0f} MB in the last"
        rows.append(Row(f"Peak of the {role}", measured, "within 10%", late <= 1.1 * early))
    return print_rows(rows)


if __name__ == "__main__":
    sys.exit(main())
