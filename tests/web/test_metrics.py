from allocator.store.disk.meters import read_meters
from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


def answers(node, key):
    return node.metric("allocator_assignments_total", experiment=key)


def serve(node, key, users):
    node.assign_all(node.create(key), ids(users))
    eventually(lambda: answers(node, key) == users)


def delete(node, key):
    node.do(key, "stop")
    node.http.delete(f"/admin/experiments/{key}").raise_for_status()


def test_a_deleted_experiments_series_go_and_its_key_starts_again_from_nothing(tmp_path):
    with Serve(tmp_path, workers=1) as node:
        serve(node, "kept", 5)
        serve(node, "doomed", 30)
        (worker,) = node.children("worker")
        worker.kill()
        eventually(node.ready)
        delete(node, "doomed")
        assert "doomed" not in node.anonymous.get("/metrics").text
        serve(node, "doomed", 7)
        assert answers(node, "kept") == 5


def test_a_worker_stops_keeping_a_deleted_experiments_counts(node):
    def is_kept():
        return any("short-lived" in series for series in read_meters(node.data_dir / "run").counters)

    serve(node, "short-lived", 3)
    assert is_kept()
    delete(node, "short-lived")
    eventually(lambda: not is_kept())
