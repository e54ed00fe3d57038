import csv
import io
import itertools
import json

import httpx

from tests.harness.waiting import eventually

_keys = itertools.count(1)


def ids(count, prefix="u"):
    return [f"{prefix}{number}" for number in range(count)]


def variants(*keys, **weights):
    return [{"key": key} for key in keys] + [
        {"key": key, "weight": weight} for key, weight in weights.items()
    ]


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json()


class Api:
    """A node's HTTP interface. `http` sends the admin token, and `anonymous` sends none."""

    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, verify=False
        )
        self.anonymous = httpx.Client(base_url=url, timeout=60, verify=False)

    def create(self, key=None, start=True, **definition):
        """Two equal variants, `a` and `b`, unless told otherwise. Returns the key."""
        key = key or f"exp-{next(_keys)}"
        ok(self.http.put(f"/admin/experiments/{key}", json={"variants": variants("a", "b"), **definition}))
        if start:
            self.do(key, "start")
        return key

    def show(self, key):
        return ok(self.http.get(f"/admin/experiments/{key}"))

    def try_edit(self, key, **changes):
        current = self.http.get(f"/admin/experiments/{key}")
        headers = {"If-Match": current.headers["ETag"]}
        return self.http.put(f"/admin/experiments/{key}", json=current.json() | changes, headers=headers)

    def edit(self, key, **changes):
        """Edit, and wait until any new weights are the ones served."""
        ok(self.try_edit(key, **changes))
        eventually(lambda: not self.show(key)["allocation"]["weights_pending"])
        # The updater made that change, and a save of our own is what waits for every worker.
        ok(self.try_edit(key, description=self.show(key)["description"] + "."))

    def try_do(self, key, verb, **body):
        return self.http.post(f"/admin/experiments/{key}/{verb}", json=body)

    def do(self, key, verb, **body):
        return ok(self.try_do(key, verb, **body))

    def assign(self, key, user, **query):
        return ok(self.http.get("/assign", params={"experiment": key, "user_id": user, **query}))

    def assign_all(self, key, users, peek=False, **fields):
        """Each user's answer, by id."""
        answers = []
        for start in range(0, len(users), 10_000):
            asks = [{"experiment": key, "user_id": user, **fields} for user in users[start : start + 10_000]]
            answers += ok(self.http.post("/assign/batch", json=asks, params={"peek": peek}))
        return dict(zip(users, answers, strict=True))

    def send(self, events):
        return ok(self.http.post("/events", json=events))

    def results(self, key, **query):
        return ok(self.http.get(f"/admin/experiments/{key}/results", params=query))

    def counts(self, key, field="users", metric=0, **query):
        """One figure of the report, by variant."""
        return {row["key"]: row[field] for row in self.results(key, **query)["metrics"][metric]["variants"]}

    def total(self, key, field="users", metric=0, **query):
        return sum(self.counts(key, field, metric, **query).values())

    def history(self, key):
        return ok(self.http.get(f"/admin/experiments/{key}/history"))

    def log(self, key, **query):
        response = self.http.get(f"/admin/experiments/{key}/assignments", params=query)
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.content.splitlines()]

    def export(self, key, **query):
        response = self.http.get(f"/admin/experiments/{key}/export", params=query)
        assert response.status_code == 200, response.text
        return list(csv.DictReader(io.StringIO(response.text)))

    def status(self):
        return ok(self.http.get("/admin/status"))

    def settle(self):
        """Wait until every event is counted or given up on, to show that something did not count."""
        eventually(lambda: self.status()["inbox_events"] == 0)

    def metric(self, name, **labels):
        """The sum of the matching samples at `/metrics`."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.anonymous.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())
