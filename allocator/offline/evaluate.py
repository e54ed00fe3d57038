"""Offline evaluation of a policy or a model, from a user's log."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.labels import BLANK, Labels, labels, without_point
from allocator.offline.numbers import numbers, refuse_cells, zero_filled
from allocator.offline.source import Source, usable_rows
from allocator.offline.tables import Column
from allocator.offline.totals import Grouping
from allocator.offline.variants import natural, one_spelling
from allocator.stats.arrays import Floats
from allocator.stats.evaluate import model_quality, policy_value

_MOST_GROUPS = 10_000
_LEAST_PROPENSITY = 1e-50
# How far outside 0 to 1 a probability may land that was computed in 32 bits.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Replay:
    action: str
    reward: str
    propensity: str
    target: str  # "uniform", or a column
    target_is: Literal["probability", "action"] | None = None
    actions: int | None = None  # how many a uniform target chooses among


def evaluate_policy(source: Source, replay: Replay) -> dict[str, Any]:
    uniform = replay.target == "uniform"
    names = [replay.action, replay.reward, replay.propensity, *([] if uniform else [replay.target])]
    columns = source.open(names)[0].read(names)
    actions = _actions(columns[replay.action])
    rewards = numbers(columns[replay.reward], source.decimal).astype(float)
    logged = _probabilities(source, columns[replay.propensity])
    blanks = {replay.action: actions.codes == BLANK, replay.propensity: np.isnan(logged)}
    if not uniform:
        target = _target(source, replay, columns[replay.target], actions)
        blanks[replay.target] = np.isnan(target)
    notes: list[str] = []
    keep = usable_rows(source, columns, blanks, {replay.reward: rewards}, Grouping(actions), notes)
    impossible = keep & ((logged < _LEAST_PROPENSITY) | (logged > 1))
    refuse_cells(columns[replay.propensity], impossible, "is not a propensity: above 0 and at most 1")

    taken = actions.take(keep)
    seen = len(taken.names)
    if len(one_spelling(taken, []).names) < seen:
        notes.append("Some actions differ only in case or spelling; ids are exact, so they were kept apart.")
    if replay.actions is not None and replay.actions < seen:
        raise Invalid(f"--actions is {replay.actions}, but the log has {seen} different actions.")
    count = replay.actions or seen
    chances = np.full(int(keep.sum()), 1 / count) if uniform else target[keep]
    value = policy_value(zero_filled(rewards[keep]), logged[keep], chances)
    return {"target": replay.target, "actions": count, **value, "notes": notes + value["notes"]}


def _actions(column: Column) -> Labels:
    found = labels(column)
    return found.renamed(list(map(without_point, found.names)))


def _probabilities(source: Source, column: Column) -> Floats:
    """Those that rounding took just past 0 or 1 are put back."""
    values = numbers(column, source.decimal).astype(float)
    nearest = np.clip(values, 0, 1)
    return np.where(np.abs(values - nearest) <= _ROUNDING, nearest, values)


def _target(source: Source, replay: Replay, column: Column, actions: Labels) -> Floats:
    """The target's chance of the logged action, from a column of such chances or of its own choices."""
    if replay.target_is != "action":
        try:
            chances = _probabilities(source, column)
            refuse_cells(column, (chances < 0) | (chances > 1), "is not a probability")
        except Invalid:
            if replay.target_is == "probability" or not set(_actions(column).names) & set(actions.names):
                raise
        else:
            certain = not (chances % 1 > 0).any()
            if replay.target_is is None and certain and set(_actions(column).names) <= set(actions.names):
                raise Invalid(
                    f"Column {column.name!r} could hold the target's actions or its probabilities: "
                    "add --target-is action or --target-is probability."
                )
            return chances
    chosen = _actions(column)
    logged = {name: code for code, name in enumerate(actions.names)}
    as_logged = np.array([*(logged.get(name, -2) for name in chosen.names), -2])
    return np.where(chosen.codes < 0, np.nan, as_logged[chosen.codes] == actions.codes)


def evaluate_model(source: Source, label: str, prediction: str, by: str | None = None) -> dict[str, Any]:
    names = [label, prediction, *([by] if by else [])]
    columns = source.open(names)[0].read(names)
    outcomes = numbers(columns[label], source.decimal).astype(float)
    predictions = _probabilities(source, columns[prediction])
    blanks = {prediction: np.isnan(predictions)}
    if by:
        groups = labels(columns[by])
        blanks.setdefault(by, groups.codes == BLANK)
    notes: list[str] = []
    keep = usable_rows(source, columns, blanks, {label: outcomes}, Grouping(), notes)
    refuse_cells(columns[label], keep & ~np.isin(np.nan_to_num(outcomes), (0, 1)), "is not a label: 0 or 1")
    refuse_cells(columns[prediction], keep & ((predictions < 0) | (predictions > 1)), "is not a probability")

    outcomes, predictions = zero_filled(outcomes[keep]), predictions[keep]
    if certain := int(np.sum(predictions == 1 - outcomes)):
        notes.append(f"Predictions of exactly 0 or 1 that proved wrong ({certain:,}) weigh heavily on rig.")
    if outcomes.min() == outcomes.max():
        notes.append(f"Every label is {outcomes[0]:.0f}, so rig and auc cannot be computed.")
    parts = _by_group(groups.take(keep), outcomes, predictions) if by else None
    return {**model_quality(outcomes, predictions), "by": parts, "notes": notes}


def _by_group(groups: Labels, outcomes: Floats, predictions: Floats) -> list[dict[str, Any]]:
    if len(groups.names) > _MOST_GROUPS:
        raise Invalid(f"--by has {len(groups.names):,} different values, and may have {_MOST_GROUPS:,}.")
    members = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(np.bincount(groups.codes))[:-1])
    rows = dict(zip(groups.names, members, strict=True))
    return [
        {"key": name, **model_quality(outcomes[rows[name]], predictions[rows[name]])}
        for name in sorted(rows, key=natural)
    ]
