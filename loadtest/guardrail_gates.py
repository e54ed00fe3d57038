"""The gates on guardrails, ramps and pipelines that stop. `loadtest.gates` runs them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from allocator.counting.cells import UnitColumns, UnitTotals, count_cells
from allocator.stats.arrays import Bools, Floats
from allocator.stats.examine import examined
from allocator.stats.guardrails import FOR_ALL_USERS, FOR_THE_LATEST, guards
from allocator.stats.harm import RECENT_EVENTS, RECENT_GROWTH, Loss
from allocator.stats.health import health
from allocator.stats.layout import Layout
from allocator.stats.sums import Evidence, Metric, Sample
from allocator.stats.verdict import decide
from loadtest.gating import SEED, Gate, within
from loadtest.timeline import DAY, HOUR, WEEK, Stream, Timeline

CLICK = Metric("click", window=WEEK)
CRASH = Metric("crash", goal="lower", guardrail=True, window=WEEK)
SUCCESS = Metric("success", guardrail=True, window=WEEK)
EVEN = (0.5, 0.5)


def first_looks(metric: Metric, rates: Sequence[float], step: Sequence[int], looks: int, runs: int) -> Floats:
    """[run, 2]: the users in all when a test of them all first shows harm, and when it first rules it out."""
    rng, found = np.random.default_rng(SEED), []

    def first(passed: Bools) -> Floats:
        return np.where(passed.any(axis=1), (passed.argmax(axis=1) + 1.0) * sum(step), np.inf)

    for chunk in np.diff([*range(0, runs, 250), runs]):
        events = np.cumsum(rng.binomial(step, rates, (chunk, looks, 1, len(rates))), axis=1, dtype=float)
        users = np.cumsum(np.broadcast_to(step, events.shape), axis=1, dtype=float)
        loss = Loss.of(metric, Sample.of_counts(users, events))
        harmed = loss.is_shown(FOR_ALL_USERS * 0.05 / (len(rates) - 1)).any(axis=-1)
        found.append(np.column_stack([first(harmed), first(loss.is_ruled_out(0.05).all(axis=-1))]))
    return np.concatenate(found)


def guardrails(runs: int) -> Iterator[Gate]:
    caught = float(np.median(first_looks(CRASH, (0.01, 0.02), (25, 25), 400, runs)[:, 0])) / 2
    yield within("Median users a variant to catch 1% doubled", caught, high=2_500, form=",.0f")
    for name, metric, rates, step in (
        ("crashes 1% to 1.5%", CRASH, (0.01, 0.015), (50, 50)),
        ("purchases 5% to 3.5%", SUCCESS, (0.05, 0.035), (25, 25)),
        ("crashes doubled at 95/5", CRASH, (0.01, 0.02), (190, 10)),
        ("success 99% to 98.7%", SUCCESS, (0.99, 0.987), (250, 250)),
        ("20% to 27%, 5% tolerated", replace(CRASH, tolerance=5), (0.2, 0.27), (5, 5)),
    ):
        harmed, healthy = first_looks(metric, rates, step, 1_000, runs).T
        yield within(f"healthy comes first: {name}", np.mean(healthy < harmed), high=0.05)
    healthy = float(np.median(first_looks(CRASH, (0.01, 0.01), (250, 250), 400, runs)[:, 1]))
    yield within("Median users until A/A at 1% is healthy", healthy, high=45_000, form=",.0f")


def is_harmed(line: Timeline) -> bool:
    return any(guard.harmed.any() for guard in guards(line.evidence()))


def pauses_within(line: Timeline, looks: int, users: int, weights: Sequence[float]) -> float:
    """The users a variant until a guardrail pauses it, at 10,000 users a day."""
    for look in range(1, looks + 1):
        line.enrol(DAY * users / 10_000, users, weights)
        line.deliver()
        if is_harmed(line):
            return look * users / len(weights)
    return np.inf


def is_ever_paused(
    rng: np.random.Generator, rate: float, step: Sequence[int], looks: int, runs: int
) -> Bools:
    """[run]: the tests of all users and of the latest, at every look. Each look is a cohort."""
    events = np.cumsum(rng.binomial(step, rate, (runs, looks, 1, len(step))), axis=1, dtype=float)
    so_far = Sample.of_counts(np.cumsum(np.broadcast_to(step, events.shape), axis=1, dtype=float), events)
    alpha, whole = 0.05 / (len(step) - 1), Loss.of(CRASH, so_far)
    paused = whole.is_shown(FOR_ALL_USERS * alpha).any(axis=(1, 2))
    for window in count():
        length = math.ceil(RECENT_EVENTS * RECENT_GROWTH**window * len(step) / 2 / (rate * sum(step)))
        if (first := round(length * RECENT_GROWTH)) >= looks:
            break
        latest = so_far.map(
            lambda cells, first=first, length=length: cells[:, first:] - cells[:, first - length : -length]
        )
        is_shown = Loss.of(CRASH, latest).is_shown_in_window(
            FOR_THE_LATEST * alpha, window, whole.pairs.events[:, first:]
        )
        paused |= is_shown.any(axis=(1, 2))
    return paused


def false_pauses(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)
    for rate, step, looks in (
        (0.01, (50, 50), 1_000),
        (0.01, (90, 10), 1_000),
        (0.001, (500, 500), 1_000),
        (0.2, (25, 25), 1_000),
        (0.01, (50,) * 5, 1_000),
        (0.01, (500, 500), 4_000),
        (0.01, (950, 50), 4_000),
    ):
        paused = np.mean([is_ever_paused(rng, rate, step, looks, 50) for _ in range(max(runs // 200, 1))])
        name = f"False pauses: {rate:g}, {looks:,} looks of {'/'.join(map(str, step))} users"
        yield within(name, paused, high=0.05)


def late_harm(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def caught(rate: float, times: float, clean_users: int) -> float:
        line = Timeline(rng, crashes := Stream(CRASH, (rate, rate)))
        for users in np.diff(np.geomspace(2 * clean_users + 200, 200, 150).astype(int)[::-1])[::-1]:
            line.enrol(DAY * users / 10_000, users, EVEN)
        crashes.rates = (rate, times * rate)
        return pauses_within(line, 400, round(2 / rate), EVEN)

    for rate, times, clean, most in (
        (0.01, 2, 10**6, 6_000),
        (0.01, 2, 10**5, 6_000),
        (0.05, 1.5, 10**6, None),
    ):
        median = float(np.median([caught(rate, times, clean) for _ in range(runs // 10)]))
        name = f"Median users a variant to catch {rate:.0%} times {times:g}, after {clean:,} clean"
        yield within(name, median, high=most, form=",.0f")


def added_late(runs: int) -> Iterator[Gate]:
    rng = np.random.default_rng(SEED)

    def is_healthy_first(earlier_rate: float, mean_delay: float) -> bool:
        """`earlier_rate` is that of the first 100,000 users a variant: 0 if nothing sent their events."""
        line = Timeline(
            rng, successes := Stream(SUCCESS, (0.95 * earlier_rate, 0.9 * earlier_rate), mean_delay)
        )
        for _ in range(20 if mean_delay < DAY else 0):
            line.enrol(DAY, 10_000, EVEN)
        successes.rates = (0.95, 0.9)
        for _ in range(400):
            line.enrol(HOUR, 400, EVEN)
            line.deliver()
            (guard,) = guards(examined(line.evidence()))
            if guard.harmed[0] or guard.healthy[0]:
                return bool(guard.healthy[0])
        return False

    for name, earlier, delay in (("added late", 1, 1), ("first sent late", 0, 1), ("a day's delay", 0, DAY)):
        first = np.mean([is_healthy_first(earlier, delay) for _ in range(runs // 50)])
        yield within(f"healthy comes first: success 95% to 90%, {name}", first, high=0.05)


def large_orders(runs: int) -> Iterator[Gate]:
    rng, metric = np.random.default_rng(SEED), Metric("revenue", "value", guardrail=True)

    def statuses(loss: float) -> list[str]:
        found = []
        for _ in range(max(runs // 50, 1)):
            slots = rng.integers(2, size=20_000)
            spent = (rng.random(20_000) < 0.1) * rng.lognormal(3.5, 0.8, 20_000) * (1 - loss * slots)
            spent[slots.argmax()] = 50_000
            counts = count_cells(UnitColumns(slots, [UnitTotals(spent)], sized=[0]))
            cells = Layout(counts, [metric], [0, 1], range(1)).compared()
            found += [guard.status(0) for guard in guards(Evidence(("a", "b"), (metric,), cells))]
        return found

    worse = statuses(0.3)
    yield within(
        "harmed: revenue down 30% on 20,000 users, and one order of 50,000",
        worse.count("harmed") / len(worse),
        low=0.9,
    )
    yield within("  healthy", worse.count("healthy") / len(worse), high=0.01)
    alike = statuses(0)
    yield within("  harmed, with revenue alike", alike.count("harmed") / len(alike), high=0.05)


def sooner(runs: int) -> Iterator[Gate]:
    rng, finals, pauses = np.random.default_rng(SEED), [], []
    for _ in range(runs // 20):
        line = Timeline(rng, Stream(CLICK, (0.2, 0.2)), Stream(SUCCESS, (0.05, 0.05), (DAY, 1.5 * DAY)))
        is_final = is_paused = False
        for _ in range(7 * 4 - 1):
            line.enrol(DAY / 4, 2_500, EVEN)
            line.deliver()
            evidence = examined(line.evidence())
            watched = guards(evidence)
            is_paused |= bool(watched[0].harmed.any())
            is_final |= decide(evidence, False, watched).is_final
        finals.append(is_final)
        pauses.append(is_paused)
    yield within(
        "A final verdict in open windows, from a guardrail that comes later", np.mean(finals), high=0
    )
    yield within("  a pause", np.mean(pauses))


Delivers = Callable[[int], bool]  # by the ten minutes


def pipelines(runs: int) -> Iterator[Gate]:
    rng, runs = np.random.default_rng(SEED), max(runs // 500, 1)

    def first_alarm(
        rate: float, delivers: Delivers, lag: float = 0.0, is_night: bool = False, since: float = 0
    ) -> float:
        """In hours, over six days of 70 users every ten minutes. It is sought hourly, from `since`."""
        line = Timeline(rng, Stream(replace(CRASH, guardrail=False), (rate, rate), HOUR / 4))
        for step in range(6 * 144):
            line.enrol(600, 0 if is_night and step % 144 < 60 else 70, EVEN)
            if delivers(step):
                line.deliver(lag=lag)
            is_looked_at = step % 6 == 4 and line.now > since * HOUR
            if is_looked_at and health(line.evidence()).troubles:
                return line.now / HOUR
        return np.inf

    def hourly(step: int) -> bool:
        return step % 6 == 5

    def nightly(step: int) -> bool:
        return step % 144 == 143

    for name, alarm in {
        "a quiet night": lambda: first_alarm(0.2, lambda _: True, is_night=True),
        "a rare event": lambda: first_alarm(0.0005, lambda _: True),
        "an hourly pipeline": lambda: first_alarm(0.2, hourly),
        "an hourly pipeline, three hours behind": lambda: first_alarm(0.2, hourly, lag=3 * HOUR),
        "a nightly pipeline": lambda: first_alarm(0.05, nightly, lag=2 * HOUR),
    }.items():
        yield within(
            f"stale_metric in six days: {name}",
            np.mean([np.isfinite(alarm()) for _ in range(runs)]),
            high=0.05,
        )
    for name, delivers, most in (
        ("a stream", lambda _: True, 3),
        ("hourly", hourly, 3),
        ("nightly", nightly, 40),
    ):
        until_day_4 = lambda step, delivers=delivers: step < 4 * 144 and delivers(step)  # noqa: E731
        hours = np.median([first_alarm(0.05, until_day_4, since=96) - 96 for _ in range(runs)])
        yield within(f"Hours until stale_metric, once it stops: {name}", hours, high=most, form=".1f")


def stages(runs: int) -> Iterator[Gate]:
    rng, steps = np.random.default_rng(SEED), []
    for _ in range(runs // 50):
        line = Timeline(rng, Stream(CLICK, (0.2, 0.2)), crashes := Stream(CRASH, (0.02, 0.02)))
        for _ in range(24):
            line.enrol(HOUR, 5_000, EVEN)
            line.deliver()
        line.stage_since, crashes.rates = line.now, (0.02, 0.06)
        for _ in range(24):
            line.enrol(HOUR, 25_000, EVEN)
            line.deliver(line.streams[:1])
        found = health(line.evidence(stage_age=DAY))
        steps.append(not found.waiting_for or [one.alarm for one in found.troubles] != ["stale_metric"])
    yield within("A ramp steps, or has no alarm, after its guardrail's events stop", np.mean(steps), high=0)


GROUPS = (guardrails, false_pauses, late_harm, added_late, large_orders, sooner, pipelines, stages)
