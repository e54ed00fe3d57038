"""Single cases that the seeded facts seldom or never reach."""

import numpy as np
import pyarrow as pa
import pytest

from allocator.core.cells import Cell
from allocator.counting.duck.engine import DuckEngine
from allocator.counting.engine import Portion
from allocator.counting.metrics import metric_table
from allocator.stats.counts import EVERY_METRIC, Axis
from tests.counting.world import METRICS, NOW, START, Answer, Sent, experiment, load

CELL = Cell(0, 1, 1)
SPENT = 1


def enrolled(*users, key="x", time=START):
    return [Answer(key, user, time, CELL) for user in users]


def bought(user, value, **fields):
    return Sent("buy", START + 1_000, value, user, **fields)


def summed(engine, one, column="total", axis=Axis.TOTALS, metric=SPENT):
    engine.count(NOW)
    return engine.sums({(one.generation, 1)})[one.generation, 1].on(axis, metric)[column].sum()


@pytest.fixture
def catalog():
    return {key: experiment(key) for key in "xy"}


@pytest.fixture
def engine(new_engine, catalog):
    """With enough history for what follows to be counted as a change."""
    made = new_engine(catalog, folder="kept")
    load(made, catalog, enrolled(*(f"idle{number}" for number in range(100))))
    made.count(NOW)
    return made


def test_huge_values_that_are_refunded_leave_no_trace_in_the_variance(engine, catalog):
    load(engine, catalog, enrolled(*"abcdef"))
    for values in ([1e9, 987_654_321.5, 1e9 - 1], [0, 0, 0, 3, 4, 5], [-1e9, -987_654_321.5, 2 - 1e9]):
        load(engine, catalog, [bought(user, value) for user, value in zip("abcdef", values, strict=False)])
        engine.count(NOW)
    assert summed(engine, catalog["x"], "squares") == 1 + 9 + 16 + 25


def test_a_retry_that_has_gained_a_user_id_counts_once(engine, catalog):
    load(engine, catalog, [*enrolled("account", "device"), bought(None, 5, anonymous="device", event_id="o")])
    load(engine, catalog, [bought("account", 5, anonymous="device", event_id="o")])
    assert summed(engine, catalog["x"]) == 5


def test_a_retry_that_has_lost_its_user_id_counts_once(engine, catalog):
    load(
        engine,
        catalog,
        [*enrolled("account", "device"), bought("account", 5, anonymous="device", event_id="o")],
    )
    load(engine, catalog, [bought(None, 5, anonymous="device", event_id="o")])
    assert summed(engine, catalog["x"]) == 5


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "mistake",
    [
        {"time": START - 3_600_000},
        {"time": START + 3_600_000},
        {"anonymous": None},
        {"user": None, "anonymous": "account"},
        {"only_in": "y", "user": "device", "anonymous": None},
    ],
    ids=str,
)
def test_an_event_that_did_not_count_does_so_once_it_is_corrected(engine, catalog, mistake, together):
    right = bought("account", 5, anonymous="device", event_id="o")
    sent = [right._replace(**mistake), right, right, right._replace(time=right.time + 1, value=100)]
    load(engine, catalog, enrolled("device"))
    for part in [sent] if together else ([one] for one in sent):
        load(engine, catalog, part)
        engine.count(NOW)
    assert summed(engine, catalog["x"]) == 5


def test_two_users_on_one_device_may_use_one_event_id(engine, catalog):
    orders = [bought(user, 5, anonymous="kiosk", event_id="first-order") for user in "ab"]
    load(engine, catalog, [*enrolled("a", "b"), *orders])
    assert summed(engine, catalog["x"]) == 10


def test_an_event_sent_with_each_experiments_assignment_id_counts_once_in_each(engine, catalog):
    orders = [bought("a", 5, event_id="order", only_in=key) for key in "xyxy"]
    load(engine, catalog, [*enrolled("a"), *enrolled("a", key="y"), *orders])
    assert [summed(engine, one) for one in catalog.values()] == [5, 5]


def test_an_event_that_arrived_before_a_phase_opened_does_not_count_in_it(new_engine):
    catalog = {"x": experiment("x", opened_at=NOW), "y": experiment("y", opened_at=NOW + 1)}
    engine = new_engine(catalog)
    answers = [*enrolled("a", time=NOW + 2), *enrolled("a", key="y", time=NOW + 2)]
    load(engine, catalog, [*answers, Sent("buy", NOW, 5, "a")])
    assert [summed(engine, one) for one in catalog.values()] == [5, 0]


@pytest.mark.parametrize(("kept_since", "covered"), [(0, 3), (START + 500, 1)])
def test_a_late_metric_covers_the_users_whose_events_were_all_kept(new_engine, kept_since, covered):
    before = experiment("x", metrics=METRICS[:1])
    after = experiment("x").but(metrics_added_at={"spent": NOW, "seen": NOW})
    engine = new_engine({"x": before}, kept_since)
    answers = [*enrolled("a", "b"), *enrolled("c", time=START + 600)]
    load(engine, {"x": before}, [*answers, *(bought(user, 2) for user in "abc")])
    engine.count(NOW)

    engine.define(metric_table([after], kept_since))

    assert summed(engine, after) == 2 * covered
    assert summed(engine, after, "units", Axis.USERS, SPENT if kept_since else EVERY_METRIC) == covered
    assert summed(engine, after, metric=0) == 3


@pytest.mark.parametrize(("is_defined", "users"), [(True, 100), (False, 0)])
def test_a_deleted_experiment_keeps_its_units_only_if_it_is_back(engine, catalog, is_defined, users):
    batch = engine.loaded + 1
    deleted = pa.table({"generation": [catalog["x"].generation], "state": ["deleted"], "batch": [batch]})
    engine.define(metric_table(catalog.values() if is_defined else [], 0))
    engine.load([Portion(engine.loaded, batch, iter([("definitions", deleted)]))], tallied=0)

    afresh = experiment("x", closed_at=NOW)
    engine.define(metric_table([afresh], 0))
    assert summed(engine, afresh, "units", Axis.USERS, EVERY_METRIC) == users


def test_what_was_loaded_but_not_counted_is_counted_after_a_restart(engine, catalog, new_engine):
    load(engine, catalog, [*enrolled("a"), bought("a", 5)])
    engine.count(NOW)
    load(engine, catalog, [bought("a", 2)])
    engine.close()
    again = new_engine(catalog, folder="kept")
    assert (again.cache, again.loaded) == (engine.cache, engine.loaded)
    assert summed(again, catalog["x"]) == 7


def test_a_load_that_fails_half_way_leaves_nothing(engine, catalog, monkeypatch):
    def fail_after(self, waiting):
        real(self, waiting)
        raise OSError("the archive went away")

    real, facts = DuckEngine._load, [*enrolled("a"), bought("a", 5)]
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(DuckEngine, "_load", fail_after)
        load(engine, catalog, facts)
    load(engine, catalog, facts)
    assert summed(engine, catalog["x"]) == 5


@pytest.mark.parametrize(("users", "error"), [(300, 1e-12), (8_000, 0.005)])
def test_payers_are_exact_in_a_small_phase_and_close_in_a_large_one(new_engine, catalog, users, error):
    values = np.random.default_rng(0).lognormal(3, 1, users).round(2) + 0.01
    names, engine = [f"u{number}" for number in range(users)], new_engine(catalog)
    load(engine, catalog, [*enrolled(*names), *map(bought, names, values.tolist())])
    counts = engine.sums(engine.count(NOW))[catalog["x"].generation, 1]
    control, treated = counts.payers(SPENT, [0, 1])
    assert len(control) == 0
    assert np.sort(treated) == pytest.approx(np.sort(values), rel=error)
    assert (treated.sum(), treated.var()) == pytest.approx((values.sum(), values.var()), rel=1e-9)
    assert len(counts.on(Axis.AMOUNTS, SPENT)) < 1_500


def test_cohorts_are_few_and_dated_to_an_eighth_of_their_age(new_engine):
    catalog = {"x": experiment("x")}
    ages = np.unique(np.geomspace(5_000, NOW - START, 3_000).astype(int))
    engine = new_engine(catalog)
    load(engine, catalog, [Answer("x", f"u{age}", NOW - age, CELL) for age in ages.tolist()])
    rows = np.sort(engine.sums(engine.count(NOW))[catalog["x"].generation, 1].on(Axis.USERS), order="cohort")
    assert len(rows) < 200
    dated = np.repeat(NOW - rows["cohort"], rows["units"].astype(int))[::-1]
    assert np.all((dated <= ages) & (dated >= ages * 7 / 8))
