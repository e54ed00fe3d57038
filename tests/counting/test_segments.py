"""Which of a dimension's values are published."""

from allocator.core.cells import Cell
from allocator.counting.metrics import metric_table
from allocator.stats.counts import Axis, Counts
from allocator.store.redis.packed_sums import pack
from tests.counting.world import NOW, START, Answer, Sent, experiment, load

DAY = 86_400_000
CATALOG = {"x": experiment("x")}


def visitors(countries, prefix="u", time=START, epoch=1):
    return [
        Answer("x", f"{prefix}{at}", time, Cell(0, 0, epoch), None, one) for at, one in enumerate(countries)
    ]


def counted(engine, facts, catalog=CATALOG):
    load(engine, catalog, facts)
    engine.count(NOW)
    (counts,) = engine.sums(engine.phases()).values()
    return counts


def by_value(counts, dimension="country", axis=Axis.USERS, metric=255):
    segments = counts.segments[dimension].items()
    return {value: Counts(0, rows).on(axis, metric)["units"].sum() for value, rows in segments}


def test_a_rare_value_is_folded_until_it_grows_and_then_brings_its_past(new_engine):
    engine = new_engine(CATALOG)
    first = visitors(["NZ"] * 5 + ["KR"] * 3_000 + ["other", "IS"] + [None] * 30)
    counts = counted(engine, [*first, Sent("buy", START + 1, 5, "u0")])
    assert by_value(counts) == {"KR": 3_000, "(none)": 30, "other": 7}
    counts = counted(engine, visitors(["NZ"] * 15, "later"))
    assert by_value(counts) == {"KR": 3_000, "(none)": 30, "NZ": 20, "other": 2}
    assert by_value(counts, axis=Axis.TOTALS, metric=0) == {"KR": 0, "(none)": 0, "NZ": 1, "other": 0}


def test_what_is_published_does_not_grow_with_the_values(new_engine):
    common = [f"c{at}" for at in range(60) for _ in range(20 + at)]
    counts = counted(new_engine(CATALOG), visitors([*common, *map(str, range(20_000))]))
    assert by_value(counts).keys() == {"other", *(f"c{at}" for at in range(10, 60))}
    assert sum(by_value(counts).values()) == len(common) + 20_000
    assert len(pack(counts)) < 4_000


def test_a_segment_is_the_value_and_the_day_of_the_first_answer(new_engine):
    engine = new_engine(CATALOG)
    counted(engine, [*visitors(["KR"] * 50, "idle"), *visitors(["US", "US"], time=START + DAY)])
    counts = counted(engine, [*visitors(["JP"]), *visitors(["FR", "FR"], time=START + 2 * DAY)])
    assert by_value(counts) == {"KR": 50, "JP": 1, "US": 1}
    assert by_value(counts, "day") == {"2027-01-15": 51, "2027-01-16": 1}


def test_a_dimension_that_is_removed_is_published_no_more(new_engine):
    engine = new_engine(CATALOG)
    counted(engine, visitors(["KR"]))
    definition = CATALOG["x"].definition.model_copy(update={"dimensions": ["device"]})
    engine.define(metric_table([CATALOG["x"].but(definition=definition)], 0))
    (counts,) = engine.sums(engine.count(NOW)).values()
    assert counts.segments.keys() == {"day", "device"}
    assert by_value(counts, "device") == {"(none)": 1}


def test_a_bandits_epochs_are_merged_in_segments_alone(new_engine):
    catalog = {"x": experiment("x", strategy="bandit")}
    answers = [visitors(["KR"], f"e{epoch}", epoch=epoch)[0] for epoch in range(1, 2_048)]
    counts = counted(new_engine(catalog), answers, catalog)
    runs = Counts(0, counts.segments["country"]["KR"]).on(Axis.USERS)
    assert len(counts.on(Axis.USERS)) == runs["units"].sum() == 2_047
    assert sorted(runs["key"]) == list(range(1, 128))
    assert runs["units"].max() == 64
