"""Attribution as the docs state it, one event at a time, with no thought of speed."""

import math
from collections import defaultdict

from allocator.stats.counts import EVERY_METRIC, Axis

SKEW = 5_000


def enrolments(experiment, answers):
    """By unit and period, the first answer."""
    periods, first = experiment.periods("live"), {}
    for answer in sorted(answers, key=lambda one: one.time):
        if answer.experiment == experiment.key:
            first.setdefault((answer.draw or answer.user, periods.number(answer.time)), answer)
    return first


def enrolment_for(experiment, enrolled, event):
    phase, periods = experiment.phases["live"], experiment.periods("live")
    if event.only_in not in (None, experiment.key):
        return None
    if not phase.opened_at - SKEW <= event.time <= (phase.closed_at or math.inf):
        return None
    for wanted in (event.draw, event.user, event.anonymous):
        for (unit, period), answer in enrolled.items():
            period_end = periods.end(period) or math.inf
            if unit == wanted and answer.time - SKEW <= event.time < period_end:
                return answer
    return None


def totals(experiment, answers, events):
    """By enrolling answer and metric's position: the total, and the first event's delay."""
    enrolled, credited, seen = enrolments(experiment, answers), defaultdict(list), set()
    for event in events:
        answer = enrolment_for(experiment, enrolled, event)
        for position, metric in enumerate(experiment.definition.metrics if answer else ()):
            if event.event != metric.event_name or event.time > answer.time + metric.window_ms:
                continue
            token, value = (answer.draw or answer.user, position, event.event_id), event.value or 0
            if event.event_id and token in seen:
                continue
            seen.add(token)
            if value != 0 if metric.type == "value" else value >= 0:
                credited[answer, position].append((value, event.time - answer.time))
    found = {}
    for (answer, position), some in credited.items():
        values, delays = zip(*some, strict=True)
        total = math.fsum(values) if experiment.definition.metrics[position].type == "value" else 1
        is_dust = abs(total) < 1e-12 * max(map(abs, values)) and total != 1
        found[answer, position] = (0 if is_dust else total), min(delays)
    return found


def sums(experiment, answers, events):
    """By axis, metric, group, slot and key: units, total and squares. Sizes and cohorts have the key 0."""
    found = defaultdict(lambda: [0, 0, 0])

    def add(axis, metric, group, slot, key, total=0):
        for column, amount in enumerate((1, total, total * total)):
            found[axis, metric, group, slot, key][column] += amount

    for answer in enrolments(experiment, answers).values():
        add(Axis.USERS, EVERY_METRIC, *answer.cell)
        if answer.cell.group < 2:
            add(Axis.COHORTS, EVERY_METRIC, 0, answer.cell.slot, 0)
    for (answer, metric), (total, delay) in totals(experiment, answers, events).items():
        if total:
            add(Axis.TOTALS, metric, *answer.cell, total)
        if answer.cell.group < 2:
            add(Axis.DELAYS, metric, 0, answer.cell.slot, max(delay // 1000, 0).bit_length())
            if total and experiment.definition.metrics[metric].type == "value":
                add(Axis.AMOUNTS, metric, 0, answer.cell.slot, 0, total)
    return dict(found)


def matched(experiments, answers, events):
    enrolled = [(one, enrolments(one, answers)) for one in experiments]
    return [
        event
        for event in events
        if any(
            enrolment_for(one, its, event) and event.event in {m.event_name for m in one.definition.metrics}
            for one, its in enrolled
        )
    ]
