"""Changes of state and stage. Each returns None where it would change nothing: repeating is harmless."""

from allocator.core.errors import Conflict, Invalid
from allocator.core.experiment import CONTROL, Change, Experiment, Phase, PhaseName, Shipment
from allocator.core.ids import quoted


def shadow(experiment: Experiment, now: int) -> Change | None:
    if experiment.state == "shadow":
        return None
    if experiment.started or experiment.state == "stopped":
        raise _wrong_state(experiment, "enter the zero bucket", "only a draft can")
    opened = experiment if experiment.phases else open_shadow(experiment, now)
    return Change(opened.but(state="shadow"), "shadow", "Entered the zero bucket: everyone gets the control.")


def open_shadow(experiment: Experiment, now: int) -> Experiment:
    return _open(experiment, "shadow", now).but(shadow_weights=experiment.epoch.weights)


def start(experiment: Experiment, now: int) -> Change | None:
    match experiment.state:
        case "running":
            return None
        case "paused":
            # After harm, only new users can show that it is mended.
            users_since = None if experiment.paused_because else experiment.stage_began
            resumed = experiment.but(
                state=experiment.resumes, stage_since=now, stage_users_since=users_since, harm_since=None
            )
            return Change(resumed, "start", f"Resumed, as {experiment.resumes}.")
        case "shipped" | "stopped":
            raise _wrong_state(experiment, "start", "create a new experiment to test again")
    definition = experiment.definition
    started = _open(experiment, "live", now).but(
        state="running",
        epoch=experiment.epoch.but(opened_at=now),
        stage=definition.ramp.stages[0] if definition.strategy == "ramp" else 0.0,
        stage_since=now,
    )
    return Change(started.with_gate_noted(), "start", f"Started at {started.percent:g}%.")


def launch(experiment: Experiment, now: int) -> Change | None:
    """Start a draft or a shadow, and leave any other state alone: for a pipeline, which must not resume."""
    return start(experiment, now) if experiment.state in ("draft", "shadow") else None


def pause(experiment: Experiment, now: int) -> Change | None:
    if experiment.state == "paused":
        return None
    if experiment.state in ("draft", "stopped"):
        raise _wrong_state(experiment, "pause", "it already serves only the control")
    paused = experiment.with_interruption().but(state="paused", resumes=experiment.state, paused_because=None)
    return Change(paused, "pause", "Paused: everyone gets the control.")


def stop(experiment: Experiment, now: int, force: bool = False) -> Change | None:
    if experiment.state == "stopped":
        return None
    if experiment.shipment and not force:
        raise Conflict(
            f"{experiment.key} is shipped, and stopping it would put everyone back on the control: "
            'if you mean that, send {"force": true} or give --force.',
            "already_shipped",
        )
    stopped = _close(experiment, now).but(state="stopped", weights_pending=False)
    return Change(stopped, "stop", "Stopped: everyone gets the control.")


def ramp(experiment: Experiment, now: int, percent: float) -> Change | None:
    definition = experiment.definition
    if definition.strategy != "ramp":
        raise Conflict(f"{experiment.key} is a {definition.strategy}, not a ramp: edit its traffic instead.")
    definition.check_stage(percent, "percent")
    if not experiment.started or experiment.ended:
        raise _wrong_state(experiment, "ramp", "a ramp has a stage only from start until ship or stop")
    if percent == experiment.stage:
        return None
    moved = experiment.but(stage=percent, stage_since=now, stage_users_since=None, waits_noted=[])
    detail = f"Stage {experiment.stage:g}% to {percent:g}%."
    if percent < experiment.stage:
        by_hand = definition.model_copy(update={"ramp": definition.ramp.model_copy(update={"hold": None})})
        moved = moved.with_interruption().but(definition=by_hand, stepped_down=True, kept_gate=0.0)
        detail += " The step down turned hold off." if definition.ramp.hold else ""
    return Change(moved.with_gate_noted(), "ramp", detail)


def ship(experiment: Experiment, now: int, variant: str, holdback: float) -> Change | None:
    if variant not in experiment.definition.shares:
        raise Invalid(f"variant {quoted(variant)} is not one of this experiment's.")
    if not experiment.started or experiment.state == "stopped":
        raise _wrong_state(experiment, "ship", "a winner is shipped after start and before stop")
    slot = experiment.slot_of(variant)
    # Beside a shipped control there is nothing to measure.
    holdback = 0.0 if slot == CONTROL else holdback
    before = experiment.shipment
    shipment = before.but(slot=slot, holdback=holdback) if before else Shipment(slot=slot, holdback=holdback)
    if before == shipment:
        return None
    if before and (before.slot != slot or shipment.holdback):
        raise Conflict(
            f"{experiment.key} has shipped {quoted(experiment.slots[before.slot].key)} with a holdback of "
            f"{before.holdback:g}%: ship that again with holdback 0 to end the holdback, or stop with force.",
            "already_shipped",
        )
    if before:
        released = _close(experiment, now).but(shipment=shipment)
        return Change(released, "ship", f"Ended the holdback: its users get {variant}.")
    shipped = _open(experiment, "holdback", now) if shipment.holdback else _close(experiment, now)
    shipped = shipped.but(
        state="shipped", shipment=shipment, weights_pending=False, paused_for_harm={}, harm_since=None
    )
    detail = f"Shipped {variant}, with a holdback of {shipment.holdback:g}%."
    if shipment.holdback > (most := 50 * experiment.epoch.weights[CONTROL]):
        detail += (
            f" Of the users already enrolled it can take only {most:.3g}%, which is half of the control."
        )
    return Change(shipped, "ship", detail)


def _close(experiment: Experiment, now: int) -> Experiment:
    phases = {name: phase.but(closed_at=phase.closed_at or now) for name, phase in experiment.phases.items()}
    return experiment.but(phases=phases)


def _open(experiment: Experiment, name: PhaseName, now: int) -> Experiment:
    number = 1 + max((phase.id for phase in experiment.phases.values()), default=0)
    opened = Phase(id=number, opened_at=now)
    if earlier := experiment.phases.get(name):
        opened = earlier.but(**dict(opened))
    return experiment.but(phases={**_close(experiment, now).phases, name: opened})


def _wrong_state(experiment: Experiment, verb: str, advice: str) -> Conflict:
    state = "a draft" if experiment.state == "draft" else experiment.state.replace("shadow", "in shadow")
    return Conflict(f"{experiment.key} is {state} and cannot {verb}: {advice}.", "wrong_state")
