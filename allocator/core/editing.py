"""Creating an experiment, editing it, and opening epochs. An edit that would spoil its data is refused."""

import json
from collections.abc import Iterable
from math import isclose
from typing import Any

from allocator.core import limits
from allocator.core.definition import Definition, Layer
from allocator.core.errors import Conflict
from allocator.core.experiment import CONTROL, Change, Epoch, Experiment, Slot
from allocator.core.fields import seconds
from allocator.core.ids import quoted
from allocator.core.lifecycle import open_shadow
from allocator.core.metric import Metric
from allocator.core.stored import check_understood
from allocator.core.unknown_fields import with_unknown_fields

_NEW_EXPERIMENT = "create a new experiment instead"


def create(key: str, definition: Definition, now: int, generation: str, secret: str) -> Change:
    blank = Experiment(
        key=key,
        generation=generation,
        secret=secret,
        created_at=now,
        updated_at=now,
        definition=definition,
        slots=[],
        epoch=Epoch(number=1, opened_at=now, weights=[], drawn=[]),
    )
    return Change(_laid_out(blank, now), "create", f"Created, as a {definition.strategy}.")


def changed_fields(before: Definition, after: Definition) -> list[str]:
    """A field that this release does not know is kept by any edit, so its absence is no change."""
    old, new = before.model_dump(), with_unknown_fields(after, before).model_dump()
    return [name for name in new if not same_json(old.get(name), new[name])]


def with_margin_kept(sent: Definition, stored: Definition, is_started: bool) -> Definition:
    """One that has started keeps its margin unless another is given, whatever the default is now."""
    if not is_started or "margin" in sent.analysis.model_fields_set:
        return sent
    analysis = sent.analysis.model_copy(update={"margin": stored.analysis.margin})
    return sent.model_copy(update={"analysis": analysis})


def same_json(one: Any, other: Any) -> bool:
    # Compared as text, for Python holds that a payload of true equals one of 1.
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def edit(before: Experiment, now: int, definition: Definition) -> Change | None:
    check_understood(before)
    changed = changed_fields(before.definition, definition)
    if not changed:
        return None
    detail = f"Changed {', '.join(changed)}."
    definition = with_unknown_fields(definition, before.definition)
    after = before.but(definition=definition, stepped_down=before.stepped_down and not definition.ramp.hold)
    if before.started or before.state == "stopped":
        return Change(_edit_started(before, after, now), "edit", detail)
    after = _laid_out(after, now)
    if "shadow" in before.phases and _design(before) != _design(after):
        return Change(open_shadow(after, now), "edit", f"{detail} The zero bucket starts counting afresh.")
    return Change(after, "edit", detail)


def apply_weights(experiment: Experiment, now: int) -> Experiment:
    """Open an epoch on the definition's weights, and retire the variants that it no longer lists."""
    before, epoch = experiment.epoch, _next_epoch(experiment, now)
    slots = list(experiment.slots)
    for at in _unlisted(experiment):
        slots[at] = slots[at].but(removed_by=epoch, payload=None)
    applied = experiment.but(epoch=epoch, slots=slots, weights_pending=False)
    if experiment.definition.strategy == "ramp":
        removed = sum(before.weight(at) for at, slot in enumerate(slots) if slot.removed_by)
        treated = max(experiment.earlier_band[1], 1 - before.weights[CONTROL])
        applied = applied.but(
            kept_gate=max(experiment.kept_gate, experiment.gate),
            earlier_band=(experiment.widest_gate, treated - removed * epoch.weights[CONTROL]),
        )
    return applied.with_gate_noted()


def withdraw(experiment: Experiment, now: int) -> Experiment:
    """Retire the variants that are no longer listed, though the weights must wait. Their users draw again on
    the weights to come, which are fixed for them here, so that they move only once."""
    unlisted = _unlisted(experiment)
    if not unlisted:
        return experiment
    slots, coming = list(experiment.slots), _next_epoch(experiment, now)
    for at in unlisted:
        slots[at] = slots[at].but(removed_by=coming, withdrawn_in=experiment.epoch.number, payload=None)
    return experiment.but(slots=slots)


def check_plan_is_early(name: str, share_met: float) -> None:
    """For an edit of `planned_users`: neither the old plan nor the new may be half met."""
    if share_met >= 0.5:
        raise _spoils(
            f"analysis.planned_users cannot change, for {name} is {min(share_met, 1):.0%} met, and a look at "
            "the data could then choose when the test ends: it can only while both plans are under half met."
        )


def check_layer_is_free(experiment: Experiment, others: Iterable[Experiment]) -> None:
    """A forecast, for a dry run. What keeps two that arrive at once apart is the store's own check."""
    wanted = experiment.layer_claim
    for other in others:
        held = other.layer_claim if other.key != experiment.key else None
        if wanted and held and wanted.overlaps(held):
            raise layer_overlap(wanted, other.key)


def layer_overlap(layer: Layer, holder: str) -> Conflict:
    return Conflict(
        f"layer.range {layer.range[0]:g} to {layer.range[1]:g} overlaps that of {holder} in "
        f"layer {layer.key}: choose a free range, or stop that experiment first.",
        "layer_overlap",
    )


def _next_epoch(experiment: Experiment, now: int) -> Epoch:
    weights, before = experiment.defined_weights(), experiment.epoch
    drawn = _positive(weights)
    if experiment.definition.strategy == "bandit" and all(before.weight(slot) for slot in drawn):
        # Dropping a variant does not undo what the bandit has learnt of the rest.
        learnt = _floored({slot: before.weight(slot) for slot in drawn}, experiment.definition.floor)
        weights = [learnt.get(slot, 0.0) for slot in range(len(weights))]
    return before.but(number=before.number + 1, opened_at=now, weights=weights, drawn=drawn)


def _unlisted(experiment: Experiment) -> list[int]:
    listed = experiment.definition.shares
    return [at for at, slot in enumerate(experiment.slots) if slot.key not in listed and not slot.removed_by]


def _floored(weights: dict[int, float], floor: float) -> dict[int, float]:
    """Shares of 1, none below the floor, which by default rises as variants go."""
    total = sum(weights.values())
    above = {slot: max(weight / total - floor, 0.0) for slot, weight in weights.items()}
    scale = (1 - floor * len(weights)) / (sum(above.values()) or 1.0)
    return {slot: floor + scale * part for slot, part in above.items()}


def _laid_out(experiment: Experiment, now: int) -> Experiment:
    """Before the start, the slots and the first epoch follow the definition."""
    definition, earlier = experiment.definition, {slot.key: slot for slot in experiment.slots}
    slots = [earlier.get(one.key, Slot(key=one.key)).but(payload=one.payload) for one in definition.variants]
    weights = list(definition.shares.values())
    epoch = experiment.epoch.but(opened_at=now, weights=weights, drawn=_positive(weights))
    return experiment.but(slots=slots, epoch=epoch)


def _edit_started(before: Experiment, after: Experiment, now: int) -> Experiment:
    _check_fixed(before, after)
    _check_layer(before, after.definition)
    added = {metric.key: now for metric in after.definition.metrics[len(before.definition.metrics) :]}
    after = after.but(
        slots=_merged_slots(before, after.definition), metrics_added_at=before.metrics_added_at | added
    )
    if _pushes_out(before, after.definition):
        after = after.with_interruption()
    if _same_shares(before.definition, after.definition):
        return after if before.ended else after.with_gate_noted()
    if before.ended:
        raise _spoils(f"variants and their weights are fixed once the test has ended: {_NEW_EXPERIMENT}.")
    if after.definition.strategy == "ramp":
        after.definition.check_stage(after.stage, "The ramp's present stage")
    if after.definition.unit == "request" or (before.reweighted and not before.weights_pending):
        return apply_weights(after.but(reweighted=True), now)
    return withdraw(after, now).but(reweighted=True, weights_pending=True).with_gate_noted()


def _check_fixed(before: Experiment, after: Experiment) -> None:
    was, now = _fixed(before), _fixed(after)
    for name in was:
        if was[name] != now[name]:
            raise _spoils(
                f"{name} is fixed once an experiment has started, or users would move and the data would "
                f"mix: {_NEW_EXPERIMENT}."
            )
    metrics = after.definition.metrics
    for index, metric in enumerate(before.definition.metrics):
        if index >= len(metrics) or not _is_kept(metric, metrics[index]):
            raise _spoils(
                f"metrics[{index}], {quoted(metric.key)}, is fixed once an experiment has started: "
                "leave it in its place and add a new metric at the end."
            )
    if before.definition.analysis.alpha != after.definition.analysis.alpha:
        raise _spoils(
            "analysis.alpha is fixed once an experiment has started, or a look at the data could choose it: "
            "leave it be."
        )
    if before.plan_met_at and before.definition.analysis != after.definition.analysis:
        raise _spoils("analysis is fixed once planned_users is met, for that test is made once: leave it be.")


def _check_layer(before: Experiment, definition: Definition) -> None:
    was, now = before.definition.layer, definition.layer
    if was == now:
        return
    if before.ended:
        # The holdback is drawn from those whom the layer, as it was, shows to have seen no treatment.
        raise _spoils("layer is fixed once the test has ended, and its range is already free: leave it be.")
    if not (
        was and now and was.key == now.key and now.range[0] <= was.range[0] < was.range[1] <= now.range[1]
    ):
        raise _spoils(
            "layer may only widen its range once an experiment has started, or users would be pushed out of "
            "it or into two of the layer's experiments: lower traffic, or stop this one to free its range."
        )


def _pushes_out(before: Experiment, definition: Definition) -> bool:
    """Whether enrolled users may go back to the control."""
    was = before.definition
    narrower = any(
        name not in was.targeting or not set(was.targeting[name]) <= set(values)
        for name, values in definition.targeting.items()
    )
    return narrower or (definition.traffic < was.traffic and not before.ended)


def _merged_slots(before: Experiment, definition: Definition) -> list[Slot]:
    payloads = {variant.key: variant.payload for variant in definition.variants}
    slots = []
    for slot in before.slots:
        if slot.removed_by and slot.key in payloads:
            raise _spoils(f"variants: {quoted(slot.key)} was removed and keeps its row; use a new key.")
        slots.append(slot.but(payload=payloads.pop(slot.key, slot.payload)))
    slots += [Slot(key=key, payload=payload) for key, payload in payloads.items()]
    if len(slots) > limits.VARIANTS_EVER:
        raise _spoils(
            f"variants, removed ones included, may number {limits.VARIANTS_EVER}: {_NEW_EXPERIMENT}."
        )
    return slots


def _fixed(experiment: Experiment) -> dict[str, object]:
    definition = experiment.definition
    return {
        **definition.model_dump(include={"strategy", "unit", "holdout", "holdout_group", "random_bucket"}),
        "reshuffle_every": definition.reshuffle_every and seconds(definition.reshuffle_every),
        "salt": experiment.salt,
        "variants[0], the control,": definition.control,
    }


def _design(experiment: Experiment) -> object:
    """All that the zero bucket's counts depend on."""
    definition = experiment.definition
    return _fixed(experiment), list(definition.shares.items()), [_meaning(m) for m in definition.metrics]


def _is_kept(was: Metric, now: Metric) -> bool:
    """One that named no currency may be given one, or a single stray event would withhold it for good."""
    return _meaning(was) == _meaning(now if was.currency else now.model_copy(update={"currency": None}))


def _meaning(metric: Metric) -> object:
    """The same however it is spelt."""
    spelt_one_way = {"key", "type", "per", "cap", "currency", "goal", "guardrail", "tolerance"}
    times = metric.after_ms, metric.window_ms
    return metric.model_dump(include=spelt_one_way), metric.event_name, metric.where or None, times


def _same_shares(one: Definition, other: Definition) -> bool:
    ones, others = one.shares, other.shares
    return ones.keys() == others.keys() and all(isclose(ones[key], others[key]) for key in ones)


def _positive(weights: list[float]) -> list[int]:
    return [slot for slot, weight in enumerate(weights) if weight > 0]


def _spoils(detail: str) -> Conflict:
    return Conflict(detail, "would_spoil_experiment")
