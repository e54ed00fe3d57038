from collections import Counter

import httpx
import pytest
import redis
from scipy.stats import binomtest

from allocator.store.disk.datadir import DataDir
from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def key(node):
    return node.create(variants=[{"key": "a", "payload": {"size": 1}}, {"key": "b", "payload": [2]}])


def choices(answers):
    return {user: (one["variant"], one["epoch"], one["propensity"]) for user, one in answers.items()}


def test_an_answer_has_every_field_and_is_not_cached(node, key):
    response = node.anonymous.get("/assign", params={"experiment": key, "user_id": "u1"})
    answer = ok(response)
    assert response.headers["cache-control"] == "no-store"
    assert answer.pop("assignment_id") != node.assign(key, "u1")["assignment_id"]
    assert answer.pop("payload") == {"a": {"size": 1}, "b": [2]}[answer.pop("variant")]
    assert answer == {
        "experiment": key,
        "user_id": "u1",
        "reason": "split",
        "enrolled": True,
        "propensity": 0.5,
        "epoch": 1,
    }


@pytest.mark.parametrize(
    "user", ["사용자1", "😀", "a+b@c.d", "two words", '"\\\n', "%41", "x" * 256, "a&b=c#d"]
)
def test_an_id_is_the_same_by_every_door(node, user):
    key = node.create(variants=variants(*map(str, range(50))))
    ask = {"experiment": key, "user_id": user}
    answers = [
        node.assign(key, user),
        ok(node.http.post("/assign", json=ask)),
        node.assign_all(key, [user])[user],
    ]
    assert {(one["user_id"], one["variant"]) for one in answers} == {(user, answers[0]["variant"])}
    assert eventually(lambda: node.total(key) or False) == 1


@pytest.mark.parametrize("number", [123, 9007199254740993, 10**30])
def test_an_integer_is_its_digits(node, event, number):
    key = node.create(metrics=[{"key": "m", "event": event}])
    by_number = ok(node.http.post("/assign", json={"experiment": key, "user_id": number}))
    assert by_number["user_id"] == node.assign(key, str(number))["user_id"] == str(number)
    node.send({"user_id": number, "event": event})
    eventually(lambda: (node.total(key), node.total(key, "conversions")) == (1, 1))


@pytest.mark.parametrize(
    "user",
    ["1.5", "1e3", "true", "null", '""', '"  "', '"null"', '"undefined"', '"None"', '"NaN"',
     '"[object Object]"', '"\\ud800"', "[]", "{}", "NaN", f'"{"é" * 129}"'],
)  # fmt: skip
def test_a_bad_id_is_refused_by_name_and_spoils_only_its_own_item(node, key, user):
    bad = f'{{"experiment": "{key}", "user_id": {user}}}'
    response = node.http.post("/assign", content=bad)
    assert response.status_code == 422
    assert "user_id" in response.json()["detail"]
    answers = ok(
        node.http.post("/assign/batch", content=f'[{bad}, {{"experiment": "{key}", "user_id": "ok"}}]')
    )
    assert answers[0] == response.json()
    assert answers[1]["enrolled"]


@pytest.mark.parametrize(
    ("query", "status", "named"),
    [
        ("experiment=KEY", 422, "user_id"),
        ("user_id=u", 422, "experiment"),
        ("experiment=KEY&user_id=", 422, "user_id"),
        ("experiment=KEY&user_id=undefined", 422, "placeholder"),
        ("experiment=KEY&user_id=%ff", 422, "UTF-8"),
        ("experiment=KEY&user_id=a&user_id=b", 422, "more than once"),
        ("experiment=KEY&user_id=a&peek=maybe", 422, "peek"),
        ("experiment=nothing&user_id=a", 404, "nothing"),
        ("experiment=%ff&user_id=a", 404, "key"),
    ],
)
def test_a_bad_query_names_its_cause(node, key, query, status, named):
    response = node.http.get("/assign?" + query.replace("KEY", key))
    assert response.status_code == status
    assert named in response.json()["detail"]


@pytest.mark.parametrize("strategy", ["split", "bandit"])
def test_a_peek_tells_the_answer_and_leaves_no_trace(node, strategy):
    key = node.create(strategy=strategy)
    peeked = node.assign_all(key, ids(200), peek=True)
    assert node.assign(key, "u0", peek="true") == peeked["u0"]
    assert choices(node.assign_all(key, ids(100))).items() <= choices(peeked).items()
    eventually(lambda: node.total(key) == len(node.log(key)) == 100)


def test_a_batch_is_answered_in_order_across_experiments(node, key):
    bandit = node.create(strategy="bandit")
    asks = [{"experiment": (key, bandit, "nothing")[at % 3], "user_id": str(at)} for at in range(10_000)]
    answers = ok(node.http.post("/assign/batch", json=asks))
    expected = [None if at % 3 == 2 else str(at) for at in range(10_000)]
    assert [answer.get("user_id") for answer in answers] == expected
    assert answers[2]["error"] == "unknown_experiment"
    assert ok(node.http.post("/assign/batch", json=[])) == []


def test_a_weight_edit_moves_no_enrolled_user_and_splits_new_ones_anew(node):
    key, old = node.create(), ids(4_000)
    before = choices(node.assign_all(key, old))
    node.edit(key, variants=variants(a=75, b=25))
    assert choices(node.assign_all(key, old)) == before
    for user in old[:40]:
        with httpx.Client(base_url=node.url, verify=False) as any_worker:
            answer = ok(any_worker.get("/assign", params={"experiment": key, "user_id": user}))
        assert (answer["variant"], answer["epoch"], answer["propensity"]) == before[user]
    new = Counter(choices(node.assign_all(key, ids(4_000, "new"))).values())
    assert new.keys() == {("a", 2, 0.75), ("b", 2, 0.25)}
    assert binomtest(new["a", 2, 0.75], 4_000, 0.75).pvalue > 1e-6


def test_a_description_or_the_order_of_treatments_moves_nobody(node):
    key = node.create(variants=variants("a", "b", "c"))
    before = choices(node.assign_all(key, ids(1_000), peek=True))
    node.edit(key, description="New words", variants=variants("a", "c", "b"))
    assert choices(node.assign_all(key, ids(1_000))) == before


def test_metrics_add_up_over_workers_and_unknown_names_add_no_series(node):
    key = node.create()
    for user in ids(60):
        httpx.get(
            f"{node.url}/assign", params={"experiment": key, "user_id": user}, verify=False
        ).raise_for_status()
    eventually(lambda: node.metric("allocator_assignments_total", experiment=key, reason="split") == 60)
    assert node.metric("allocator_assign_duration_seconds_count") >= 60
    node.http.post(
        "/assign/batch", json=[{"experiment": f"stray{at}", "user_id": "u"} for at in range(1_000)]
    )
    node.send([{"event": f"stray{at}", "user_id": "u"} for at in range(1_000)])
    for at in range(20):
        assert node.http.get(f"/stray{at}").status_code == 404
    assert "stray" not in node.anonymous.get("/metrics").text
    assert not list(private_redis(node).scan_iter("*stray*", 10_000))


def private_redis(node):
    return redis.Redis.from_url(DataDir(node.data_dir).private_redis_url())
