"""Creating, editing, changing state and deleting, over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import ids, ok, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import act, allocation, assert_counts, generation, redis_of, refused, served, visit

TWO = {"variants": variants("a", "b")}
WAYS = {
    "draft": [],
    "shadow": ["shadow"],
    "running": ["start"],
    "paused": ["start", "pause"],
    "paused in shadow": ["shadow", "pause"],
    "shipped": ["start", "ship"],
    "paused when shipped": ["start", "ship", "pause"],
    "stopped": ["start", "stop"],
}
VERBS = ("shadow", "start", "pause", "ramp", "ship", "stop")
BODIES = {"ramp": {"percent": 30}, "ship": {"variant": "b"}}
LEADS_TO = {
    "draft": ("shadow", "running", 409, 409, 409, "stopped"),
    "shadow": ("shadow", "running", "paused", 409, 409, "stopped"),
    "running": (409, "running", "paused", "running", "shipped", "stopped"),
    "paused": (409, "running", "paused", "paused", "shipped", "stopped"),
    "paused in shadow": ("shadow", "shadow", "paused", 409, 409, "stopped"),
    "shipped": (409, 409, "paused", 409, "shipped", 409),
    "paused when shipped": (409, "shipped", "paused", 409, "paused", 409),
    "stopped": (409, 409, 409, 409, 409, "stopped"),
}


def put(node, key, body, etag=None):
    return node.http.put(f"/admin/experiments/{key}", json=body, headers={"If-Match": etag} if etag else {})


def at_once(call, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def test_an_edit_needs_the_present_etag_and_an_unchanged_body_needs_none(node):
    created = put(node, "etags", TWO)
    first, edit = created.headers["ETag"], TWO | {"description": "new"}
    assert (created.status_code, created.json()["state"]) == (201, "draft")
    same = put(node, "etags", TWO)
    assert (same.status_code, same.headers["ETag"]) == (200, first)
    refused(put(node, "etags", edit), 428, "If-Match")
    edited = put(node, "etags", edit, f"W/{first}")
    assert (edited.status_code, edited.json()["version"]) == (200, 2)
    refused(put(node, "etags", TWO, first), 412, "read it again")
    node.do("etags", "start")
    refused(put(node, "etags", TWO, edited.headers["ETag"]), 412)
    refused(put(node, "etags-absent", TWO, first), 412, "does not exist")


def test_an_edit_never_moves_the_state_or_the_stage(node):
    key = node.create(strategy="ramp")
    changes = {"state": "stopped", "version": 99, "allocation": {"percent": 50}, "ramp": {"stages": [20, 40]}}
    edited = ok(node.try_edit(key, **changes))
    assert (edited["state"], edited["version"]) == ("running", 3)
    assert (edited["allocation"]["percent"], edited["allocation"]["next_stage"]) == (5, 20)


def test_of_edits_at_once_one_wins_and_the_rest_are_told(node):
    key = node.create()
    etag = node.http.get(f"/admin/experiments/{key}").headers["ETag"]
    responses = at_once(lambda text: put(node, key, TWO | {"description": text}, etag), ids(8))
    assert sorted(response.status_code for response in responses) == [200] + [412] * 7
    assert node.show(key)["description"] == next(r.json()["description"] for r in responses if r.is_success)
    assert [entry["action"] for entry in node.history(key)] == ["create", "start", "edit"]


def test_of_creations_at_once_one_wins(node):
    responses = at_once(lambda text: put(node, "created-at-once", TWO | {"description": text}), ids(8))
    assert sorted(response.status_code for response in responses) == [201] + [428] * 7


def test_overlapping_layer_ranges_are_refused_even_at_once(node):
    def claim(number, low=None, high=None):
        layer = {"key": "contested", "range": [number if low is None else low, high or 50 + number]}
        return put(node, f"contested-{number}", TWO | {"layer": layer})

    responses = at_once(claim, range(8))
    assert sorted(response.status_code for response in responses) == [201] + [409] * 7
    holder = next(response.json() for response in responses if response.is_success)
    end = holder["layer"]["range"][1]
    refused(claim(10, round(end - 0.01, 2), 100), 409, holder["key"], "free range")
    assert claim(10, end, 100).status_code == 201
    refused(node.try_edit("contested-10", layer={"key": "contested", "range": [0, 100]}), 409, holder["key"])
    node.do(holder["key"], "stop")
    ok(node.try_edit("contested-10", layer={"key": "contested", "range": [0, 100]}))


@pytest.mark.parametrize("state", WAYS)
def test_each_verb_from_each_state(node, state):
    def outcome(verb):
        key = node.create(f"{verb}-from-{state.replace(' ', '-')}", start=False, strategy="ramp")
        for step in WAYS[state]:
            node.do(key, step, **BODIES.get(step, {}))
        before, response = node.show(key), node.try_do(key, verb, **BODIES.get(verb, {}))
        if response.is_success:
            return response.json()["state"]
        assert node.show(key)["version"] == before["version"]
        return response.status_code

    assert tuple(at_once(outcome, VERBS)) == LEADS_TO[state]


def test_repeating_a_verb_changes_nothing(node):
    key = node.create(start=False, strategy="ramp")
    for verb in VERBS:
        body = BODIES.get(verb, {"force": True} if verb == "stop" else {})
        assert node.do(key, verb, **body)["version"] == node.do(key, verb, **body)["version"]
    assert [entry["action"] for entry in node.history(key)] == ["create", *VERBS]


def test_a_start_that_may_not_resume_leaves_a_pause(node):
    key = node.create(start=False)
    assert node.do(key, "start", resume=False)["state"] == "running"
    node.do(key, "pause")
    assert node.do(key, "start", resume=False)["state"] == "paused"


@pytest.fixture(scope="module")
def started(node):
    layer = {"key": "spoilt", "range": [10, 50]}
    return node.create(variants=variants("a", "b", "c"), metrics=[{"key": "m"}, {"key": "n"}], layer=layer)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"strategy": "bandit"}, ("strategy", "new experiment")),
        ({"unit": "request"}, ("unit", "new experiment")),
        ({"reshuffle_every": "1d"}, ("reshuffle_every", "new experiment")),
        ({"salt": "other"}, ("salt", "new experiment")),
        ({"holdout": 5}, ("holdout", "new experiment")),
        ({"holdout_group": "all"}, ("holdout_group", "new experiment")),
        ({"random_bucket": 1}, ("random_bucket", "new experiment")),
        ({"variants": variants("b", "a", "c")}, ("control", "new experiment")),
        ({"variants": variants("b", "c")}, ("control", "new experiment")),
        ({"metrics": [{"key": "m"}]}, ("metrics[1]", "add a new metric")),
        ({"metrics": [{"key": "n"}, {"key": "m"}]}, ("metrics[0]", "add a new metric")),
        ({"metrics": [{"key": "m", "window": "1d"}, {"key": "n"}]}, ("metrics[0]",)),
        ({"metrics": [{"key": "m"}, {"key": "n", "type": "value"}]}, ("metrics[1]",)),
        ({"layer": {"key": "spoilt", "range": [10, 40]}}, ("layer", "lower traffic")),
        ({"layer": {"key": "another", "range": [10, 50]}}, ("layer",)),
        ({"layer": None}, ("layer", "two of the layer's experiments")),
    ],
    ids=str,
)
def test_an_edit_that_would_spoil_it_says_why_and_what_to_do(node, started, changes, words):
    refused(node.try_edit(started, **changes), 409, *words)
    refused(
        node.http.post(f"/admin/experiments/{started}/check", json=node.show(started) | changes), 409, *words
    )
    assert node.show(started)["version"] == 2


def test_another_spelling_of_a_fixed_field_is_no_change(node):
    key = node.create(metrics=[{"key": "m", "window": "1d"}], reshuffle_every="7d")
    metrics = [{"key": "m", "event": "m", "window": "24h"}, {"key": "added"}]
    edited = ok(node.try_edit(key, salt=key, reshuffle_every="168h", metrics=metrics))
    assert [metric["key"] for metric in edited["metrics"]] == ["m", "added"]
    assert edited["allocation"]["weights_pending"] is False


def test_once_ended_the_variants_and_the_layer_are_fixed_but_not_a_payload(node):
    key = node.create(layer={"key": "ended", "range": [0, 50]})
    node.do(key, "ship", variant="b", holdback=5)
    refused(node.try_edit(key, variants=variants(a=1, b=3)), 409, "ended")
    refused(node.try_edit(key, layer={"key": "ended", "range": [0, 100]}), 409, "layer")
    refused(node.try_do(key, "ship", variant="a"), 409, "has shipped 'b'")
    refused(node.try_do(key, "ship", variant="b", holdback=10), 409, "holdback 0")
    ok(node.try_edit(key, variants=[{"key": "a"}, {"key": "b", "payload": 7}], traffic=50))
    assert {one["payload"] for one in visit(node, key, ids(50)).values() if one["variant"] == "b"} == {7}
    assert node.results(key)["interrupted"] is False


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"variants": variants(a=0, b=0)}, "weight"),
        ({"variants": variants(a=-1, b=2)}, "variants[0].weight"),
        ({"variants": variants("a", "a")}, "variants"),
        ({"variants": variants("a", "{b")}, "variants[1].key"),
        ({"variants": variants("a", "\x1b[2J")}, "variants[1].key"),
        ({"variants": variants("a")}, "ship or stop"),
        ({"variants": []}, "variants"),
        ({"variants": None}, "variants"),
        ({"varients": []}, "varients"),
        ({"metrics": []}, "metrics"),
        ({"metrics": [{"key": "m"}, {"key": "m"}]}, "metrics"),
        ({"metrics": [{"key": "epoch"}]}, "metrics[0].key"),
        ({"metrics": [{"key": "m", "window": "1 week"}]}, "metrics[0].window"),
        ({"traffic": 100.01}, "traffic"),
        ({"traffic": 0.001}, "traffic"),
        ({"traffic": "50"}, "traffic"),
        ({"traffic": True}, "traffic"),
        ({"holdout": 60, "random_bucket": 50}, "random_bucket"),
        ({"unit": "request", "reshuffle_every": "1d"}, "reshuffle_every"),
        ({"strategy": "ramp", "ramp": {"stages": [5, 60]}}, "ship"),
        ({"strategy": "ramp", "ramp": {"stages": [30, 5]}}, "ramp.stages"),
        ({"strategy": "ramp", "ramp": {"hold": "0s"}}, "ramp.hold"),
        ({"strategy": "ramp", "traffic": 50}, "traffic"),
        ({"strategy": "bandit", "bandit": {"floor": 51}}, "bandit.floor"),
        ({"bandit": {"prior": [0, 1]}}, "bandit.prior[0]"),
        ({"layer": {"key": "l", "range": [50, 50]}}, "layer.range"),
        ({"targeting": {"country": []}}, "targeting.country"),
        ({"targeting": {"country": "KR"}}, "targeting.country"),
        ({"overrides": {"qa": "z"}}, "overrides"),
        ({"overrides": {"null": "a"}}, "overrides"),
        ({"analysis": {"alpha": 5}}, "analysis.alpha"),
        ({"note": 5}, "note"),
    ],
    ids=ascii,
)
def test_a_bad_definition_gets_422_naming_the_field(node, changes, field):
    refused(put(node, "never-made", TWO | changes), 422, field)
    refused(node.http.get("/admin/experiments/never-made"), 404, "never-made")


@pytest.mark.parametrize("field", ["description", "salt", "holdout_group", "note"])
def test_half_a_surrogate_pair_gets_422(node, field):
    body = f'{{"variants": [{{"key": "a"}}, {{"key": "b"}}], "{field}": "\\ud800"}}'
    refused(node.http.put("/admin/experiments/never-made", content=body), 422)


def test_bad_options_of_a_verb_are_refused(node):
    ramp, split = node.create(strategy="ramp"), node.create()
    refused(node.try_do(ramp, "ramp", percent=50.01), 422, "ship")
    refused(node.try_do(ramp, "ramp"), 422, "percent")
    refused(node.try_do(ramp, "ship", variant="z"), 422, "'z'")
    refused(node.try_do(ramp, "ship", variant="b", holdback=51), 422, "holdback")
    refused(node.try_do(ramp, "pause", reason="typo"), 422, "reason")
    refused(node.try_do(split, "ramp", percent=5), 409, "traffic")
    refused(node.try_do("never-made", "start"), 404)
    refused(put(node, "a b", TWO), 422, "key")
    refused(node.http.get(f"/admin/experiments/{ramp}/results?phase=holdback"), 404, "holdback")


def test_the_history_says_who_changed_what_and_why(node):
    key = node.create(start=False, note="first")
    node.do(key, "start", note="go")
    ok(node.try_edit(key, traffic=40, note="too costly"))
    history = node.history(key)
    assert [(one["by"], one["action"], one["note"], one["version"]) for one in history] == [
        ("admin", "create", "first", 1),
        ("admin", "start", "go", 2),
        ("admin", "edit", "too costly", 3),
    ]
    assert history[2]["changes"] == {"traffic": {"from": 100, "to": 40}}
    assert [one["time"] for one in history] == sorted(one["time"] for one in history)


def test_delete_leaves_no_keys_and_a_namesake_inherits_nothing(node, event):
    metrics = [{"key": "m", "event": event}, {"key": "v", "event": event, "type": "value"}]
    definition = {"strategy": "bandit", "metrics": metrics, "layer": {"key": "deleted", "range": [0, 100]}}
    key = node.create(start=False, **definition)
    for verb in ("shadow", "start"):
        node.do(key, verb)
        answers = visit(node, key, ids(500))
        act(node, answers, event, {"a": 1, "b": 1})
    assert_counts(node, key, served(answers), "conversions")
    refused(node.http.delete(f"/admin/experiments/{key}"), 409, "stop it")
    node.do(key, "stop")

    pattern = f"*{generation(node, key)}*"
    with redis_of(node) as client:
        assert client.keys(pattern)
        assert node.http.delete(f"/admin/experiments/{key}").status_code == 204
        eventually(lambda: client.keys(pattern) == [])
    refused(node.http.get("/assign", params={"experiment": key, "user_id": "u1"}), 404)
    assert key not in [one["key"] for one in ok(node.http.get("/admin/experiments"))]

    node.create(key, **definition)
    assert (node.total(key), node.log(key), len(node.history(key))) == (0, [], 2)
    assert allocation(node, key)["posteriors"]["b"] == {"alpha": 1, "beta": 1}
