import random

import pytest

from allocator.stats.counts import Axis
from tests.counting import oracle
from tests.counting.comparing import assert_equal, by_cell
from tests.counting.world import METRICS, NOW, experiments, load, random_facts

SIZES = (Axis.AMOUNTS, Axis.AMOUNTS_PER)


def test_of_differing_events_with_one_id_the_first_that_can_count_does(new_engine):
    rng, catalog, (answers, events) = random.Random(0), experiments(), random_facts(0, users=8, events=600)
    events = [one._replace(event_id=f"e{rng.randrange(4)}") for one in events if not one.anonymous]
    engine, published = new_engine(catalog), {}
    for part in ([*answers[:140], *events[:-60]], events[-60:-30], answers[140:], events[-30:]):
        load(engine, catalog, part)
        published |= engine.sums(engine.count(NOW))
    for experiment in catalog.values():
        found = by_cell(published[experiment.generation, 1], SIZES, finely=False)
        assert_equal(found, oracle.sums(experiment, answers, events))


def deliveries(rng, answers, events):
    """Shuffled, with every answer and each event that has an id sent up to three times, in uneven parts."""
    repeatable = [*answers, *(event for event in events if event.event_id)]
    facts = [*answers, *events, *rng.choices(repeatable, k=len(repeatable))]
    rng.shuffle(facts)
    # After the first, the parts are small enough to be counted as changes.
    cuts = sorted(rng.sample(range(2 * len(facts) // 3, len(facts)), 5))
    return [facts[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_the_sums_equal_the_oracles_in_any_order_with_repeats_and_lateness(new_engine, seed):
    rng, catalog, (answers, events) = random.Random(seed), experiments(), random_facts(seed)
    piecewise, at_once = new_engine(catalog), new_engine(catalog)
    piecewise.rows_at_once = 150  # several ranges of units
    published, parts = {}, deliveries(rng, answers, events)
    for passes_left, part in zip(range(len(parts), 0, -1), parts, strict=True):
        load(piecewise, catalog, part)
        published |= piecewise.sums(piecewise.count(NOW - 100_000 * (passes_left - 1)))
    load(at_once, catalog, [*answers, *events])
    afresh = at_once.sums(at_once.count(NOW))

    for experiment in catalog.values():
        phase = (experiment.generation, 1)
        expected = oracle.sums(experiment, answers, events)
        assert any(axis == Axis.TOTALS for _, _, axis, *_ in expected)
        assert_equal(by_cell(published[phase], SIZES, finely=False), expected)
        assert_equal(by_cell(published[phase], SIZES), by_cell(afresh[phase], SIZES))

    piecewise.give_up_on_events(NOW + 10_000)
    used = [event for part in parts for event in part if getattr(event, "event", "") in ("buy", "see")]
    distinct = [event for event in events if event.event != "other"]
    matched = len(oracle.matched(catalog.values(), answers, events))
    assert +piecewise.tallies == {
        "matched": matched,
        "unmatched": len(distinct) - matched,
        "duplicate": len(used) - len(distinct),
    }


@pytest.mark.parametrize("seed", range(2))
def test_the_export_has_the_oracles_units(new_engine, seed):
    catalog, (answers, events) = experiments(), random_facts(seed)
    engine = new_engine(catalog)
    engine.rows_at_once = 100
    load(engine, catalog, [*answers, *events])
    engine.count(NOW)
    load(engine, catalog, random_facts(seed + 100)[1])  # loaded but not counted, and so not in the report
    for experiment in catalog.values():
        totals = oracle.totals(experiment, answers, events)
        expected = {
            (answer.user, answer.time): pytest.approx(
                [one for metric in range(len(METRICS)) for one in totals[answer, metric]], abs=1e-5
            )
            for answer in oracle.enrolments(experiment, answers).values()
        }
        found = {}
        reader = engine.reader(experiment.generation, 1)
        while units := reader.read():
            columns = [column.to_pylist() for totals in units.totals for column in totals]
            rows = zip(units.enrolments.to_pylist(), *columns, strict=True)
            found |= {(unit["user_id"], unit["enrolled_at"]): amounts for unit, *amounts in rows}
        assert found == expected
