"""Attribution as the docs state it, one event at a time, with no thought of speed."""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from allocator.stats.counts import EVERY_METRIC, EVERY_SLOT, PRODUCTS, Axis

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


def enrolments_after(experiment, enrolled, event):
    """Those for which it is in the past. An anonymous id gives way to a user id that was enrolled by then."""
    is_too_late = event.time > (experiment.phases["live"].closed_at or math.inf)
    if experiment.definition.users_repeat or event.only_in or is_too_late:
        return []
    user, anonymous = (enrolled.get((name, 0)) for name in (event.user, event.anonymous))
    if user and user.time - SKEW <= event.time:
        anonymous = None
    return [answer for answer in (user, anonymous) if answer and event.time < answer.time - SKEW]


def meets(where, event):
    """Only the conditions that the world's metrics have."""
    for name, tests in (where or {}).items():
        if name == "value":
            if event.value is None or event.value >= tests["lt"]:
                return False
        elif not event.properties or set(json.loads(event.properties)[name]) & set(tests["not"]):
            return False
    return True


def amount(metric, event, is_denominator):
    if metric.currency and event.currency not in (None, metric.currency):
        return 0
    if metric.type == "conversion":
        return (event.value or 0) >= 0
    if metric.type in ("count", "ratio"):
        return 1
    return event.value is not None if is_denominator else event.value or 0


def credited(experiment, answers, events):
    """By enrolling answer, metric's position, whether it is before, and whether it is a denominator."""
    enrolled, found, seen = enrolments(experiment, answers), defaultdict(list), set()
    for event in events:
        now = enrolment_for(experiment, enrolled, event)
        for answer in filter(None, [now, *enrolments_after(experiment, enrolled, event)]):
            delay, is_before = event.time - answer.time, answer is not now
            for position, metric in enumerate(experiment.definition.metrics):
                first, last = metric.after_ms or -SKEW, metric.window_ms
                if not (-SKEW - last <= delay if is_before else first <= delay <= last):
                    continue
                is_own = event.event == metric.event_name and meets(metric.where, event)
                is_per = event.event == metric.per if metric.per else is_own and metric.type == "mean"
                for is_denominator in [False] * is_own + [True] * is_per:
                    part = position, is_before, is_denominator
                    token = answer.draw or answer.user, *part, event.event_id
                    if not event.event_id or token not in seen:
                        seen.add(token)
                        found[answer, *part].append(event)
    return found


class Totals(NamedTuple):
    total: float = 0
    per: float = 0
    before: float = 0
    per_before: float = 0


def capped(total, per, cap):
    if abs(total) <= cap:
        return total, per
    return math.copysign(cap, total), max(per * cap / abs(total), min(per, 1))


def totals(experiment, answers, events):
    """By enrolling answer and metric's position."""
    found = defaultdict(Totals)
    for (answer, position, is_before, is_per), some in credited(experiment, answers, events).items():
        metric = experiment.definition.metrics[position]
        amounts = [amount(metric, event, is_per) for event in some]
        total = math.fsum(amounts)
        is_dust = abs(total) < 1e-12 * max(map(abs, amounts)) and not (is_before or is_per)
        name = Totals._fields[2 * is_before + is_per]
        found[answer, position] = found[answer, position]._replace(**{name: 0 if is_dust else total})
    for (answer, position), unit in found.items():
        metric = experiment.definition.metrics[position]
        cap = 1 if metric.type == "conversion" else metric.cap or math.inf
        found[answer, position] = Totals(*capped(*unit[:2], cap), *capped(*unit[2:], cap))
    return found


def segments_of(answer):
    day = datetime.fromtimestamp(answer.time / 1000, UTC).date().isoformat()
    return [("", ""), ("day", day), ("country", answer.country or "(none)")]


def sums(experiment, answers, events):
    """By dimension, value, axis, metric, group, slot and key: units, total and squares.

    Amounts have the key 0.
    """
    found = defaultdict(lambda: [0, 0, 0])

    def add(segments, axis, metric, group, slot, key, *amounts):
        for segment in segments:
            for column, one in enumerate(amounts):
                found[*segment, axis, metric, group, slot, key][column] += one

    everyone, metrics = [("", "")], experiment.definition.metrics
    enrolled, by_unit = list(enrolments(experiment, answers).values()), totals(experiment, answers, events)
    for answer in enrolled:
        add(segments_of(answer), Axis.USERS, EVERY_METRIC, *answer.cell, 1)
    for (answer, position), unit in by_unit.items():
        variables = dict(zip((Axis.TOTALS, Axis.PER, Axis.BEFORE, Axis.PER_BEFORE), unit, strict=True))
        for axis, one in variables.items():
            add(segments_of(answer), axis, position, *answer.cell, one != 0, one, one**2)
        for (first, second), axis in PRODUCTS.items():
            add(segments_of(answer), axis, position, *answer.cell, 0, variables[first] * variables[second])
        if answer.cell.group < 2 and unit.total and metrics[position].type != "conversion":
            place = position, 0, answer.cell.slot, 0
            add(everyone, Axis.AMOUNTS, *place, 1, unit.total, unit.total**2)
            if metrics[position].kind.is_ratio:
                add(everyone, Axis.AMOUNTS_PER, *place, 1, unit.per, unit.total * unit.per)
    for (answer, position, is_before, is_per), some in credited(experiment, answers, events).items():
        metric, slot = metrics[position], answer.cell.slot
        if is_before or is_per:
            continue
        times = [event.time for event in some if amount(metric, event, False)]
        if times and answer.cell.group < 2:
            bucket = max((min(times) - answer.time) // 1000, 0).bit_length()
            add(everyone, Axis.DELAYS, position, 0, slot, bucket, 1)
            for key in (0, 1) if position == 0 or metric.guardrail else ():
                add(everyone, Axis.FIRST_EVENTS, position, 0, 0, key, 1)
        if metric.type in ("count", "ratio", "mean") and answer.cell.group < 2:
            add(everyone, Axis.NEGATIVE, position, 0, 0, 0, sum((event.value or 0) < 0 for event in some))
        for event in some if metric.kind.reads_values and answer.cell.group < 2 else ():
            if event.value is None:
                add(segments_of(answer), Axis.UNVALUED, position, 0, slot, 0, 1, 1)
            elif event.currency:
                add(everyone, Axis.CURRENCIES, position, 0, 0, int.from_bytes(event.currency.encode()), 1)
                is_other = metric.currency not in (None, event.currency)
                add(segments_of(answer), Axis.UNVALUED, position, 0, slot, 0, is_other)
    if experiment.definition.users_repeat:
        for position, metric in enumerate(metrics):
            _add_by_user(add, position, metric.kind.is_ratio, enrolled, by_unit)
    return dict(found)


def _add_by_user(add, position, is_ratio, enrolled, by_unit):
    users = defaultdict(lambda: [0, 0])
    for answer in enrolled:
        unit, group = by_unit.get((answer, position), Totals()), answer.cell.group
        for slot, weight in ((answer.cell.slot, 1 / answer.propensity), (EVERY_SLOT, 1)):
            side = 0 if group == 1 else group, slot
            total, per = weight * unit.total, weight * (unit.per if is_ratio else 1)
            add(segments_of(answer), Axis.BY_ENROLMENT, position, *side, 0, per**2, total * per, total**2)
            for segment in segments_of(answer):
                users[answer.user, segment, side][0] += total
                users[answer.user, segment, side][1] += per
    for (user, segment, side), (total, per) in users.items():
        place = position, *side, 0
        control_total, control_per = users.get((user, segment, (0, 0)), (0, 0))
        add([segment], Axis.REPEATERS, *place, 1, total, per)
        add([segment], Axis.BY_USER, *place, per**2, total * per, total**2)
        add(
            [segment],
            Axis.WITH_CONTROL,
            *place,
            per * control_per,
            total * control_per,
            total * control_total,
        )
        add([segment], Axis.PER_WITH_CONTROL, *place, 0, per * control_total)


def matched(experiments, answers, events):
    enrolled = [(one, enrolments(one, answers)) for one in experiments]
    return [
        event
        for event in events
        if any(
            enrolment_for(one, its, event)
            and any(event.event in m.event_names for m in one.definition.metrics)
            for one, its in enrolled
        )
    ]
