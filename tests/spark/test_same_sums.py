"""A pass takes seconds however little it counts, so each test puts many cases into one."""

import random
import shutil
from contextlib import closing
from itertools import chain

import numpy as np
import pytest

from allocator.core.cells import Cell
from allocator.counting.engine import EngineError, FilesMoved
from allocator.stats.counts import Axis
from tests.counting import test_filters
from tests.counting.world import (
    METRICS,
    NOW,
    SPAN,
    START,
    Answer,
    Sent,
    digest,
    experiment,
    experiments,
    random_facts,
)
from tests.spark.pair import Pair, assert_same_rows

CELL = Cell(0, 1, 1)


@pytest.fixture
def pair(spark, tmp_path):
    with closing(Pair(spark, tmp_path)) as made:
        made.define(experiments())
        yield made


def world(seed):
    """With true copies, and events that differ under one id. No values of a billion, whose rounding errors
    would move small totals from one bucket to the next."""
    rng, (answers, events) = random.Random(seed), random_facts(seed, users=40, answers=500, events=2_000)
    events = [one._replace(value=one.value and one.value % 1_000 - 100) for one in events]
    events += [one._replace(event_id=f"shared-{rng.randrange(4)}") for one in events[:600]]
    facts = [*answers, *events]
    facts += rng.choices(facts, k=500)
    rng.shuffle(facts)
    return facts


def exported(engine, one):
    rows = []
    with closing(engine.reader(one.generation, 1)) as reader:
        while units := reader.read():
            columns = [*units.enrolments.drop_columns("enrolment").columns, *chain(*units.totals)]
            rows += zip(*(column.to_pylist() for column in columns), strict=True)
    return sorted(rows)


@pytest.mark.parametrize("seed", range(2))
def test_the_sums_and_tallies_are_duckdbs_from_the_archive_and_the_stream(pair, seed):
    facts = world(seed)
    pair.log(facts[:1_500])
    pair.archive_stream()
    pair.log(facts[1_500:3_000])
    assert pair.count() == set(pair.catalog)
    pair.archive_stream()
    pair.log(facts[3_000:])
    pair.count()

    for logged_until in (START + SPAN, NOW + 10_000):
        for engine in pair.engines:
            engine.give_up_on_events(logged_until)
        pair.assert_same_tallies()
    assert min(pair.spark.tallies[outcome] for outcome in ("matched", "unmatched", "duplicate")) > 100
    published = pair.spark.sums(pair.spark.phases()).values()
    assert {axis for counts in published for axis in counts.rows["axis"]} == set(Axis)


def test_the_export_is_duckdbs_and_holds_only_what_was_counted(pair):
    pair.log(world(2))
    pair.archive_stream()
    pair.count()
    pair.log(world(3))
    for engine in pair.engines:
        pair.load(engine)
    pair.spark.rows_at_once = 60  # two ranges of units
    for key in ("reshuffled", "lasting"):
        expected, found = (exported(engine, pair.catalog[key]) for engine in pair.engines)
        assert len(expected) > 30
        assert_same_rows(found, expected)


def test_a_large_phase_and_delays_at_the_edges_of_their_buckets(pair):
    rng, users = random.Random(0), [f"u{number}" for number in range(6_000)]
    pair.define({"x": experiment("x", metrics=[metric | {"window": "30d"} for metric in METRICS])})
    delays = [(1_000 << power) + off for power in range(22) for off in (-1, 0)]
    answers = [Answer("x", user, START + rng.randrange(100 * SPAN), CELL) for user in users]
    pair.log(answers)
    pair.log(
        [Sent("buy", one.time + rng.choice(delays), rng.randint(-9, 4_096), one.user) for one in answers]
    )
    pair.count()
    (counts,) = pair.spark.sums(pair.spark.phases()).values()
    assert len(counts.on(Axis.DELAYS, 0)) == 23


def test_a_closed_phase_is_counted_only_when_something_can_change_it(pair):
    catalog = {key: experiment(key, closed_at=START + SPAN) for key in ("enrols", "edited", "rests")}
    pair.define(catalog := catalog | {"open": experiment("open")})
    pair.log([Answer(key, "a", START, CELL) for key in catalog])
    pair.count()
    assert pair.spark.is_current(pair.duck.counted)

    more = [*METRICS, {"key": "more", "event": "see"}]
    pair.define(catalog | {"edited": experiment("edited", closed_at=START + SPAN, metrics=more)})
    assert not pair.spark.is_current(pair.duck.counted)
    pair.log([Answer("enrols", "b", START, CELL), Sent("see", START + SPAN + 1, None, "a")])
    assert pair.count() == {"enrols", "edited", "open"}

    pair.log([Sent("see", START + SPAN, None, "a")])
    assert "rests" in pair.count()


def test_what_an_upgrade_carried_meets_later_answers_and_events(pair):
    pair.define({"x": experiment("x")}, kept_since=START + 1)
    units = np.array([digest(user) for user in ("expired", "a", "b")], np.uint64).view(np.int64)
    cell, order = {"grp": 0, "slot": 1, "key": 1}, np.array([digest("order")], np.uint64).view(np.int64)
    pair.carry("x", "enrolment", 3, unit=units, period=0, timestamp=START + np.array([1, 900, 900]), **cell)
    for _ in range(2):
        pair.carry("x", "total", 3, unit=units, period=0, metric=1, total=7.0, key=2, timestamp=NOW)
    waiting = {"event": "buy", "other_unit": 0, "total": 1.0, "timestamp": START + 5_000}
    pair.carry("x", "event", 1, unit=units[2:], token=order, metric=1, **waiting)
    sums = {"axis": [0, 1], "metric": [255, 1], "units": [10, 5], "total": [0, 50], "squares": [0, 900]}
    sums = {name: np.array(values) for name, values in sums.items()}
    pair.carry("x", "sums", 2, timestamp=START + 100, period=START + 100, **sums, **cell)
    pair.count()

    retries = [Sent("buy", START + 6_000, 20, user, event_id="order") for user in "ab"]
    pair.log([Answer("x", "a", START + 200, CELL), Answer("x", "c", START + 200, CELL), *retries])
    pair.archive_stream()
    pair.count()
    (counts,) = pair.spark.sums(pair.spark.phases()).values()
    assert counts.on(Axis.USERS)["units"].sum() == 10 + 1
    assert counts.on(Axis.TOTALS, 1)["total"].sum() == 50 + 20  # b's order was carried


def test_a_file_that_moves_during_a_pass_is_no_failure(pair):
    pair.log(world(4))
    pair.archive_stream()
    pair.load(pair.spark)
    shutil.rmtree(pair.archive / "events")
    with pytest.raises(FilesMoved):
        pair.spark.count(NOW)
    pair.count(readable=True)


def test_a_damaged_file_is_a_failure_that_names_it(pair, spark):
    pair.log(world(4))
    pair.archive_stream()
    (file,) = (pair.archive / "assignments").glob("*/*")
    file.write_bytes(b"not Parquet")
    pair.load(pair.spark)
    with pytest.raises(EngineError, match=f"Spark at 127.0.0.1:{spark.port} failed: .*{file.name}"):
        pair.spark.count(NOW)


def test_filters_pass_the_same_events(pair):
    pair.define(test_filters.catalog())
    pair.log(test_filters.facts())
    pair.count()
    (counts,) = pair.spark.sums(pair.spark.phases()).values()
    test_filters.assert_cases(counts)
