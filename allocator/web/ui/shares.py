"""How much of the targeted traffic each variant gets: the decision, in the aggregate."""

from allocator.core.experiment import CONTROL, Experiment


def tested(experiment: Experiment) -> list[float]:
    """By slot, the share of new users that a running experiment draws into it. The rest get the control."""
    definition, epoch = experiment.definition, experiment.epoch
    shares = [0.0] * len(experiment.slots)
    if experiment.state != "running":
        return shares
    start, end = definition.layer.range if definition.layer else (0, 100)
    width = (end - start) / 100
    compared = width * (1 - (definition.holdout + definition.random_bucket) / 100) * experiment.gate
    for slot in epoch.drawn:
        shares[slot] = compared * epoch.weight(slot)
        if definition.strategy != "ramp":
            shares[slot] += width * definition.random_bucket / 100 / len(epoch.drawn)
    return shares


def served(experiment: Experiment) -> dict[str, float]:
    """By variant, the share of new users who see it, enrolled or not."""
    shares = tested(experiment)
    for withdrawn in experiment.withdrawn:
        share, shares[withdrawn] = shares[withdrawn], 0.0
        _draw_again(experiment, shares, withdrawn, share)
    if experiment.state == "shipped" and experiment.shipment:
        wanted, eligible = experiment.shipment.holdback / 100, 1 - experiment.definition.holdout / 100
        shares[experiment.shipment.slot] = eligible - _held_back(experiment, wanted, eligible)
    shares[CONTROL] = max(1 - sum(shares[CONTROL + 1 :]), 0.0)
    return {slot.key: share for slot, share in zip(experiment.slots, shares, strict=True)}


def moved(before: dict[str, float], after: dict[str, float]) -> float:
    return sum(max(share - before.get(key, 0.0), 0.0) for key, share in after.items())


def sticky(experiment: Experiment) -> bool:
    """Whether returning users may be spread otherwise than new ones, having enrolled on earlier weights."""
    definition = experiment.definition
    return definition.unit == "user" and (experiment.reweighted or definition.strategy == "bandit")


def _draw_again(experiment: Experiment, shares: list[float], slot: int, share: float) -> None:
    """Add a share to a slot's, or, if it is removed, to those that its users draw."""
    epoch = experiment.slots[slot].removed_by
    if epoch is None:
        shares[slot] += share
        return
    for other in epoch.drawn:
        _draw_again(experiment, shares, other, share * epoch.weight(other))


def _held_back(experiment: Experiment, wanted: float, eligible: float) -> float:
    """A holdback takes at most half of the test's control, for the other half is its comparison."""
    definition = experiment.definition
    if sticky(experiment) or definition.unit == "request" or definition.reshuffle_every:
        return wanted * eligible
    live = tested(experiment.but(state="running"))
    return min(wanted * sum(live), live[CONTROL] / 2) + wanted * (eligible - sum(live))
