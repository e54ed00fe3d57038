from tests.harness.api import ids
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


def test_only_the_log_that_needs_a_missing_file_says_so(tmp_path):
    with Serve(tmp_path, workers=1, archive_every="1s") as node:
        key = node.create()
        node.assign_all(key, ids(100))
        eventually(lambda: node.total(key) == 100 and node.status()["stream_bytes"] == 0)
        (file,) = eventually(lambda: list(node.data_dir.glob("archive/assignments/*/*.parquet")) or False)
        file.unlink()
        node.assign_all(key, ids(50, "later"))
        since = node.results(key)["as_of"]
        node.assign_all(key, ids(20, "last"))

        eventually(lambda: node.total(key) == len(node.export(key)) == 170)
        assert len(node.log(key, since=since)) == 20
        refused = node.http.get(f"/admin/experiments/{key}/assignments")
        assert refused.status_code == 503 and file.name in refused.json()["detail"]
