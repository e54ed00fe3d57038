import signal
from collections import Counter

from tests.harness.api import ids, ok
from tests.harness.serve import Serve
from tests.harness.spark import FOR_LITTLE_DATA, SparkServer
from tests.harness.waiting import eventually

PATIENCE = 300
METRICS = [{"key": "bought", "event": "buy"}, {"key": "spent", "event": "buy", "type": "value"}]


def purchases(users):
    return [{"event": "buy", "user_id": user, "value": 2.5, "event_id": "order"} for user in users]


def wait_for_total(node, key, field, expected, metric=0):
    eventually(lambda: node.total(key, field, metric) == expected, PATIENCE)


def wait_for_problem(node, sentence):
    def is_shown():
        assert sentence in " ".join(node.status()["problems"])

    eventually(is_shown, PATIENCE)


def test_reports_exports_tallies_and_bandits(spark, tmp_path):
    with Serve(tmp_path, workers=1, engine=spark.url, archive_every="1s") as node:
        split = node.create(metrics=METRICS)
        bandit = node.create(
            strategy="bandit", metrics=METRICS, bandit={"update_every": "1s", "min_users": 10}
        )
        users = [*ids(399), "'); DROP TABLE sums; -- {sums}"]
        answers, drawn = node.assign_all(split, users), node.assign_all(bandit, users)
        buyers = [user for user in users if drawn[user]["variant"] == "b"]
        node.send(purchases(buyers))
        eventually(lambda: any(node.data_dir.glob("archive/events/*/*")))
        node.send(purchases([*buyers[:7], "stranger"]))

        wait_for_total(node, split, "total", 2.5 * len(buyers), metric=1)
        assert node.counts(split) == Counter(answer["variant"] for answer in answers.values())
        rows = {row["user_id"]: (row["variant"], float(row["spent"])) for row in node.export(split)}
        assert rows == {user: (answers[user]["variant"], 2.5 * (user in buyers)) for user in users}

        eventually(lambda: node.status()["inbox_events"] == 0, PATIENCE)
        tallies = ok(node.http.get("/admin/events"))["day"]
        assert (tallies["matched"], tallies["duplicate"], tallies["unmatched"]) == (len(buyers), 7, 1)
        eventually(lambda: node.show(bandit)["allocation"]["epoch"] > 1, PATIENCE)
        assert not any(node.data_dir.glob("cache/*.duckdb"))
        assert "Traceback" not in node.output() and "Counting is failing" not in node.output()


def test_a_spark_that_is_down_or_hangs_delays_reports_and_stops_nothing_else(tmp_path):
    spark = SparkServer(tmp_path / "spark", **FOR_LITTLE_DATA)
    named = f"Spark at 127.0.0.1:{spark.port}"
    with Serve(tmp_path / "node", workers=1, engine=f"{spark.url}/;x-key=hush", archive_every="1s") as node:
        key = node.create(metrics=METRICS)
        node.assign_all(key, ids(100))
        wait_for_problem(node, f"{named} cannot be reached")

        with spark:
            wait_for_total(node, key, "users", 100)
            eventually(lambda: node.status()["problems"] == [], PATIENCE)

        node.assign_all(key, ids(150))
        assert node.send(purchases(ids(20)))["accepted"] == 20
        wait_for_problem(node, f"{named} cannot be reached")
        node.do(node.create(), "pause")
        eventually(lambda: len(node.log(key)) == 250 and node.status()["stream_bytes"] == 0)
        assert node.total(key) == 100

        with spark:
            wait_for_total(node, key, "conversions", 20)
            assert node.total(key) == 150
            spark.process.send_signal(signal.SIGSTOP)
            node.assign_all(key, ids(200))
            wait_for_problem(node, f"{named} has not answered")
            spark.process.send_signal(signal.SIGCONT)
            wait_for_total(node, key, "users", 200)

            spark.process.send_signal(signal.SIGSTOP)
            node.assign_all(key, ids(210))
            eventually(lambda: node.status()["counter_age_seconds"] > 5)
            (counter,) = node.children("counter")
            counter.terminate()  # unlike `serve`, this does not go on to kill it
            eventually(lambda: not counter.is_running())
        assert "Traceback" not in node.output() and "hush" not in node.output()
